"""The work in one call of each workload.

Only matrix products and convolutions count as arithmetic, at two operations a multiply-add. A
convolution counts as the direct one, whatever a library does instead. Training costs three times
the forward pass, less the gradient of the input, which nobody needs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tapeflow as tf
from benchmarks import files, generation, workloads
from benchmarks.machine import Limits

_GPT2_WORDS = 50257


class Work(NamedTuple):
    """Operations, or else the bytes that must be read and written."""

    flops: int = 0
    bytes: int = 0

    def share(self, seconds: float, limits: Limits) -> str:
        if self.flops:
            return f"{self.flops / seconds / limits.flops:.0%} of peak"
        return f"{self.bytes / seconds / limits.bytes:.0%} of bandwidth"


def mobilenet() -> Work:
    return _inference(workloads.mobilenet())


def resnet18() -> Work:
    return _inference(workloads.resnet18())


def encoder() -> Work:
    net = workloads.encoder()
    _, tokens, width = net.tokens.shape
    per_token = sum(weight.size for weight in net.blocks[0] if weight.ndim == 2)
    return _encoder(len(net.blocks), tokens, width, per_token)


def minilm() -> Work:
    return _encoder(6, files.MINILM_TOKENS, 384, 12 * 384**2)


def gpt2_file() -> Work:
    """Each token reads every matrix once."""
    width = workloads.GPT2_WIDTH
    weights = workloads.GPT2_LAYERS * 12 * width**2 + _GPT2_WORDS * width
    return Work(bytes=4 * weights * generation.NEW_TOKENS)


mobilenet_int8, minilm_int8, gpt2_jit = mobilenet, minilm, gpt2_file


def adam_step() -> Work:
    return _perceptron(workloads.adam_step())


def wide_adam_step() -> Work:
    return _perceptron(workloads.wide_adam_step())


def cnn_step() -> Work:
    net = workloads.cnn_step()
    batch, height, width, _ = net.inputs[0].shape
    first, second, hidden, last = (batch * kernel.size for kernel in net.weights[::2])
    return _training(first * height * width, second * height * width // 4 + hidden + last)


def example_gradients() -> Work:
    return cnn_step()


def lstm_step() -> Work:
    net = workloads.lstm_step()
    batch, steps, _ = net.inputs[0].shape
    kernel, recurrent, _, last, _ = (batch * weight.size for weight in net.weights)
    return _training(steps * kernel, steps * recurrent + last)


def transformer_step() -> Work:
    net = workloads.transformer_step()
    batch, tokens, width = net.inputs[0].shape
    *per_token, last = (weight.size for weight in net.weights if weight.ndim == 2)
    return _training(0, batch * (tokens * sum(per_token) + 2 * tokens * tokens * width + last))


def tile_gradient() -> Work:
    x, y = workloads.tile_gradient()
    return Work(bytes=2 * x.nbytes + y.nbytes)


def eager_chain() -> Work:
    x, a, b = workloads.eager_chain()
    return Work(bytes=2 * x.nbytes + a.nbytes + b.nbytes)


def eager_arrays() -> Work:
    x, *_, y = workloads.eager_arrays()
    return Work(bytes=2 * x.nbytes + y.nbytes)


def observed(run: Callable[[], object]) -> Work:
    """Count from the shapes that an uncompiled forward pass gives its kernels."""
    mode, multiply_adds = tf.get_jit_mode(), 0
    tf.set_jit_mode("never")
    try:
        kernels = tf.profile(run).kernels
    finally:
        tf.set_jit_mode(mode)
    for kernel in kernels:
        inputs, outputs = kernel.input_shapes, kernel.output_shapes
        match kernel.name:
            case "Conv2D":
                multiply_adds += math.prod(outputs[0]) * math.prod(inputs[1][:3])
            case "Conv2DBackpropInput":
                multiply_adds += math.prod(inputs[0]) * math.prod(inputs[1][:3])
            case "DepthwiseConv2dNative":
                multiply_adds += math.prod(outputs[0]) * math.prod(inputs[1][:2])
            case "BatchMatMul":
                # Rows times depth, whether or not the first matrix is transposed.
                *batch, _, columns = outputs[0]
                multiply_adds += math.prod((*batch, *inputs[0][-2:], columns))
    return Work(2 * multiply_adds)


def _inference(net: workloads.ImageNet) -> Work:
    size, multiply_adds = workloads.IMAGE_SIZE, net.kernel.size
    for block in net.blocks:
        for step in block.convolutions:
            size //= step.stride
            multiply_adds += size * size * step.kernel.size
        multiply_adds += sum(size * size * step.kernel.size for step in block.shortcut or ())
        size //= 2 if block.has_pool else 1
    return Work(2 * multiply_adds)


def _encoder(blocks: int, tokens: int, width: int, weights_a_block: int) -> Work:
    return Work(2 * blocks * tokens * (weights_a_block + 2 * tokens * width))


def _perceptron(net: workloads.Training) -> Work:
    first, *others = (len(net.labels[0]) * kernel.size for kernel in net.weights[::2])
    return _training(first, sum(others))


def _training(first_layer: int, other_layers: int) -> Work:
    return Work(2 * (2 * first_layer + 3 * other_layers))
