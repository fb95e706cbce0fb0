"""The workloads as plain data, so that every library builds the same net with the same weights."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

Array = np.ndarray

IMAGE_SIZE = 224
CLASSES = 10
NORM_EPSILON = 1e-3
LEARNING_RATE = 1e-3
ADAM_EPSILON = 1e-7
HEADS = 4
MOBILENET_BATCH = 8
TILE_REPS = (4, 2)
CHAIN_LINKS = 10
PRODUCT_SIZE = 4096
GPT2_LAYERS, GPT2_HEADS, GPT2_WIDTH, GPT2_EPSILON = 6, 12, 768, 1e-5

# MobileNetV2's stages: expansion, output channels, blocks, and the first block's stride.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class Convolution(NamedTuple):
    """A convolution padded by half its size on each side, a batch norm, and perhaps a ReLU."""

    # As (height, width, in, out), with one output per channel if it is depthwise.
    kernel: Array
    stride: int
    is_depthwise: bool
    has_relu: bool
    gamma: Array
    beta: Array
    mean: Array
    variance: Array

    @property
    def padding(self) -> int:
        return len(self.kernel) // 2

    @property
    def groups(self) -> int:
        return self.kernel.shape[2] if self.is_depthwise else 1

    def folded(self) -> tuple[Array, Array]:
        """Return a kernel, as (out, in, height, width), and a bias that include the batch norm."""
        gain = self.gamma / np.sqrt(self.variance + NORM_EPSILON)
        kernel = self.kernel.transpose((2, 3, 0, 1) if self.is_depthwise else (3, 2, 0, 1))
        scaled = np.ascontiguousarray(kernel * gain[:, None, None, None])
        return scaled, self.beta - self.mean * gain


class Block(NamedTuple):
    """Convolutions in a row, then each of the optional steps, in the order of these fields."""

    convolutions: list[Convolution]
    # The block's input is added after these convolutions of its own, which may be none at all.
    shortcut: list[Convolution] | None = None
    has_relu: bool = False
    # A 3×3 maximum, with a stride of 2 and a padding of 1.
    has_pool: bool = False


class ImageNet(NamedTuple):
    """The blocks are followed by a global average and a dense layer."""

    image: Array
    blocks: list[Block]
    relu_limit: float | None
    kernel: Array
    bias: Array


class Training(NamedTuple):
    """Weights in Keras's layout and order, for Adam on the mean cross-entropy of a net's logits."""

    weights: list[Array]
    inputs: Array
    # There are more batches of labels than of inputs, which repeat.
    labels: Array

    def endless_batches(self, as_inputs: Callable, as_labels: Callable) -> Iterator[tuple]:
        """Convert every batch to a library's own tensors now, so that no step pays for it."""
        inputs, labels = list(map(as_inputs, self.inputs)), list(map(as_labels, self.labels))
        return zip(cycle(inputs), cycle(labels))


class Encoder(NamedTuple):
    """Pre-norm blocks with an exact GELU.

    In a block, each of these has two weights: a layer norm; the query, key, value and output
    projections, as matrices; a layer norm; and the widening and the narrowing layer.
    """

    tokens: Array
    blocks: list[list[Array]]


def pairs(weights: list) -> list[tuple]:
    """Group weights by layer, of which each has two."""
    return list(zip(weights[::2], weights[1::2], strict=True))


def mobilenet() -> ImageNet:
    rng = np.random.default_rng(0)
    blocks, channels = [Block([_convolution(rng, 3, 3, 32, stride=2)])], 32
    for expansion, outputs, count, first_stride in _MOBILENET_STAGES:
        for stride in (first_stride, *[1] * (count - 1)):
            wide = channels * expansion
            steps = [_convolution(rng, 1, channels, wide)] if expansion > 1 else []
            steps.append(_convolution(rng, 3, wide, None, stride))
            steps.append(_convolution(rng, 1, wide, outputs, has_relu=False))
            blocks.append(Block(steps, [] if stride == 1 and channels == outputs else None))
            channels = outputs
    blocks.append(Block([_convolution(rng, 1, channels, 1280)]))
    return _image_net(rng, blocks, relu_limit=6.0)


def resnet18() -> ImageNet:
    rng = np.random.default_rng(0)
    blocks, channels = [Block([_convolution(rng, 7, 3, 64, stride=2)], has_pool=True)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // channels
        steps = [_convolution(rng, 3, channels, outputs, stride)]
        steps.append(_convolution(rng, 3, outputs, outputs, has_relu=False))
        shortcut = [_convolution(rng, 1, channels, outputs, stride, False)] if stride > 1 else []
        blocks.append(Block(steps, shortcut, has_relu=True))
        channels = outputs
    return _image_net(rng, blocks, relu_limit=None)


def encoder() -> Encoder:
    rng = np.random.default_rng(0)
    return Encoder(_normal(rng, 1, 1, 512, 256), [_transformer_block(rng) for _ in range(4)])


def token_ids(count: int) -> Array:
    return np.random.default_rng(0).integers(1000, 20000, (1, count), np.int64)


def bert_inputs(ids: Array) -> list[Array]:
    """The ids of one sentence, its attention mask and its token types."""
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def adam_step() -> Training:
    """A 784-128-10 net with a ReLU."""
    rng = np.random.default_rng(0)
    weights = [_normal(rng, 0.05, *shape) for shape in [(784, 128), (128,), (128, 10), (10,)]]
    return _training(rng, weights, 64, 784)


def wide_adam_step() -> Training:
    """A net with ReLUs and 14M weights, where a step mostly updates them."""
    rng, widths = np.random.default_rng(0), [784, *[2048] * 4, CLASSES]
    weights = [weight for shape in pairwise(widths) for weight in _kernel_and_bias(rng, *shape)]
    return _training(rng, weights, 48, 784)


def cnn_step(batch: int = 64) -> Training:
    """The net of examples/fashion_mnist.py: two convolutions with pools, and two dense layers."""
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 1, 32), (3, 3, 32, 64), (7 * 7 * 64, 128), (128, CLASSES)]
    weights = [weight for shape in shapes for weight in _kernel_and_bias(rng, *shape)]
    return _training(rng, weights, batch, 28, 28, 1)


def lstm_step() -> Training:
    """An LSTM with sigmoid gates, whose last output feeds a dense layer."""
    rng, features, units = np.random.default_rng(0), 64, 128
    kernel, bias = _kernel_and_bias(rng, features, 4 * units)
    weights = [kernel, _normal(rng, units**-0.5, units, 4 * units), bias]
    return _training(rng, weights + _kernel_and_bias(rng, units, CLASSES), 32, 50, features)


def transformer_step() -> Training:
    """One block of an `Encoder`, whose average token feeds a dense layer."""
    rng = np.random.default_rng(0)
    weights = _transformer_block(rng) + _kernel_and_bias(rng, 256, CLASSES)
    return _training(rng, weights, 8, 128, 256)


def mobilenet_step() -> Training:
    """Batches for the net of `mobilenet`, which has the weights."""
    return _training(np.random.default_rng(0), [], MOBILENET_BATCH, IMAGE_SIZE, IMAGE_SIZE, 3)


def product(size: int) -> tuple[Array, Array]:
    a, b = _normal(np.random.default_rng(0), 1, 2, size, size)
    return a, b


def tile_gradient() -> tuple[Array, Array]:
    """`x` and `y`, for the gradient in `x` of `sum(minimum(sin(tile(x, TILE_REPS)), y))`."""
    rng = np.random.default_rng(0)
    x = _normal(rng, 1, 512, 512)
    sines = np.sin(np.tile(x, TILE_REPS))
    y = _normal(rng, 0.5, *sines.shape)
    # The gradient jumps at a tie, so the last bit of a library's sine must not decide one.
    return x, np.where(np.abs(y - sines) < 1e-5, y + 1e-3, y)


def eager_chain() -> tuple[Array, Array, Array]:
    """`x`, `a` and `b`, for the gradient in `x` of a sum after CHAIN_LINKS of `tanh(x * a + b)`."""
    rng = np.random.default_rng(0)
    return _normal(rng, 1, 8, 8), 1 + _normal(rng, 0.1, 8, 8), _normal(rng, 0.1, 8, 8)


def eager_arrays() -> tuple[Array, Array, Array, Array]:
    """`x`, `gamma`, `beta` and `y`, to differentiate `sum(softmax(norm(gelu(x))) * y)` in `x`."""
    rng = np.random.default_rng(0)
    x, y = _normal(rng, 1, 2, 800, 768)
    return x, 1 + _normal(rng, 0.1, 768), _normal(rng, 0.1, 768), y


def _transformer_block(rng: np.random.Generator, width: int = 256, wide: int = 1024) -> list[Array]:
    weights = []
    for shapes in ([(width, width)] * 4, [(width, wide), (wide, width)]):
        weights += [1 + _normal(rng, 0.1, width), _normal(rng, 0.1, width)]
        weights += [weight for shape in shapes for weight in _kernel_and_bias(rng, *shape)]
    return weights


def _convolution(
    rng: np.random.Generator,
    size: int,
    inputs: int,
    outputs: int | None,
    stride: int = 1,
    has_relu: bool = True,
) -> Convolution:
    spread = math.sqrt((2 if has_relu else 1) / (size * size * (inputs if outputs else 1)))
    kernel = _normal(rng, spread, size, size, inputs, outputs or 1)
    gamma, variance = rng.uniform(0.8, 1.2, (2, outputs or inputs)).astype(np.float32)
    beta, mean = _normal(rng, 0.1, 2, outputs or inputs)
    return Convolution(kernel, stride, outputs is None, has_relu, gamma, beta, mean, variance)


def _image_net(rng: np.random.Generator, blocks: list[Block], relu_limit: float | None) -> ImageNet:
    image = _normal(rng, 1, 1, IMAGE_SIZE, IMAGE_SIZE, 3)
    kernel = _normal(rng, 0.03, len(blocks[-1].convolutions[-1].beta), 1000)
    return ImageNet(image, blocks, relu_limit, kernel, _normal(rng, 0.1, 1000))


def _training(rng: np.random.Generator, weights: list[Array], *shape: int) -> Training:
    # Enough random labels that the net cannot learn them by heart and run out of gradient.
    labels = rng.integers(CLASSES, size=(256, shape[0]), dtype=np.int32)
    return Training(weights, _normal(rng, 1, 4, *shape), labels)


def _kernel_and_bias(rng: np.random.Generator, *shape: int) -> list[Array]:
    return [_normal(rng, math.prod(shape[:-1]) ** -0.5, *shape), _normal(rng, 0.01, shape[-1])]


def _normal(rng: np.random.Generator, spread: float, *shape: int) -> Array:
    return rng.normal(0, spread, shape).astype(np.float32)
