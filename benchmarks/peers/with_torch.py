"""The workloads in PyTorch: channels last, batch norms folded, and its fused kernels.

`compile` is given the part that `torch.compile` can take.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import workloads
from benchmarks.workloads import Array

NAME = f"PyTorch {torch.__version__.partition('+')[0]}"


def _eager(function: Callable) -> Callable:
    return function


def mobilenet(threads: int, compile: Callable = _eager) -> Callable[[], Array]:
    return _image_inference(threads, workloads.mobilenet(), compile)


def resnet18(threads: int, compile: Callable = _eager) -> Callable[[], Array]:
    return _image_inference(threads, workloads.resnet18(), compile)


def encoder(threads: int, compile: Callable = _eager) -> Callable[[], Array]:
    net = workloads.encoder()
    count = len(net.blocks[0])

    def forward(weights: list[Tensor], x: Tensor) -> Tensor:
        for start in range(0, len(weights), count):
            x = _transformer_block(weights[start : start + count], x)
        return x

    weights = [_parameter(weight) for block in net.blocks for weight in block]
    return _inference(threads, compile(_Net(forward, weights)), torch.from_numpy(net.tokens))


def adam_step(threads: int, compile: Callable = _eager) -> Callable[[], float]:
    return _perceptron_training(threads, workloads.adam_step(), compile)


def wide_adam_step(threads: int, compile: Callable = _eager) -> Callable[[], float]:
    return _perceptron_training(threads, workloads.wide_adam_step(), compile)


def _perceptron_training(
    threads: int, net: workloads.Training, compile: Callable
) -> Callable[[], float]:
    weights = [torch.tensor(w, requires_grad=True) for w in net.weights]
    *hidden, last = workloads.pairs(weights)

    def logits(x: Tensor) -> Tensor:
        for kernel, bias in hidden:
            x = torch.addmm(bias, x, kernel).relu_()
        return torch.addmm(last[1], x, last[0])

    return _training(threads, net, weights, logits, compile)


def cnn_step(threads: int, compile: Callable = _eager) -> Callable[[], float]:
    net = workloads.cnn_step()
    weights = list(map(_parameter, net.weights))
    return _training(threads, net, weights, partial(_small_cnn, weights), compile)


def example_gradients(threads: int, compile: Callable = _eager) -> Callable[[], Tensor]:
    torch.set_num_threads(threads)
    net = workloads.cnn_step()
    weights = [_parameter(w).detach() for w in net.weights]
    x, labels = torch.from_numpy(net.inputs[0]), torch.from_numpy(net.labels[0]).long()

    def loss(weights: list[Tensor], x: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(_small_cnn(weights, x[None]), label[None])

    per_example = compile(torch.func.vmap(torch.func.grad(loss), (None, 0, 0)))
    return lambda: per_example(weights, x, labels)[0].permute(0, 3, 4, 2, 1)


def _small_cnn(weights: list[Tensor], x: Tensor) -> Tensor:
    x = x.permute(0, 3, 1, 2)
    for kernel, bias in (weights[0:2], weights[2:4]):
        x = functional.max_pool2d(functional.conv2d(x, kernel, bias, padding=1).relu_(), 2)
    x = functional.linear(x.permute(0, 2, 3, 1).flatten(1), *weights[4:6]).relu_()
    return functional.linear(x, *weights[6:8])


def lstm_step(threads: int) -> Callable[[], float]:
    net = workloads.lstm_step()
    lstm = torch.nn.LSTM(len(net.weights[0]), len(net.weights[1]), batch_first=True)
    weights = [torch.nn.Parameter(_parameter(w)) for w in net.weights]
    lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0 = weights[:3]
    # Keras's LSTM has one bias, where PyTorch's has two.
    lstm.bias_hh_l0.requires_grad_(False).zero_()
    return _training(
        threads, net, weights, lambda x: functional.linear(lstm(x)[1][0][0], *weights[3:])
    )


def transformer_step(threads: int, compile: Callable = _eager) -> Callable[[], float]:
    net = workloads.transformer_step()
    weights = list(map(_parameter, net.weights))

    def logits(x: Tensor) -> Tensor:
        return functional.linear(_transformer_block(weights[:-2], x).mean(1), *weights[-2:])

    return _training(threads, net, weights, logits, compile)


def _transformer_block(weights: list[Tensor], x: Tensor) -> Tensor:
    norm1, *projections, output, norm2, widen, narrow = workloads.pairs(weights)
    y = functional.layer_norm(x, x.shape[-1:], *norm1, workloads.NORM_EPSILON)
    by_head = [
        functional.linear(y, *projection).unflatten(2, (workloads.HEADS, -1)).transpose(1, 2)
        for projection in projections
    ]
    y = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
    x = x + functional.linear(y, *output)
    y = functional.layer_norm(x, x.shape[-1:], *norm2, workloads.NORM_EPSILON)
    return x + functional.linear(functional.gelu(functional.linear(y, *widen)), *narrow)


def mobilenet_step(threads: int) -> Callable[[], float]:
    net, layers = workloads.mobilenet(), {}
    for step in (step for block in net.blocks for step in block.convolutions):
        kernel = step.kernel.swapaxes(2, 3) if step.is_depthwise else step.kernel
        layers[id(step)] = list(map(_parameter, (kernel, step.gamma, step.beta)))
    last = [_parameter(net.kernel), _parameter(net.bias)]

    def logits(x: Tensor) -> Tensor:
        x = x.permute(0, 3, 1, 2)
        for block in net.blocks:
            y = x
            for step in block.convolutions:
                kernel, gamma, beta = layers[id(step)]
                y = functional.conv2d(y, kernel, None, step.stride, step.padding, 1, step.groups)
                moving = map(torch.from_numpy, (step.mean, step.variance))
                y = functional.batch_norm(y, *moving, gamma, beta, True, eps=workloads.NORM_EPSILON)
                y = functional.relu6(y, inplace=True) if step.has_relu else y
            x = y if block.shortcut is None else x + y
        return functional.linear(x.mean((2, 3)), *last)

    weights = [weight for layer in (*layers.values(), last) for weight in layer]
    return _training(threads, workloads.mobilenet_step(), weights, logits)


def tile_gradient(threads: int, compile: Callable = _eager) -> Callable[[], Tensor]:
    torch.set_num_threads(threads)
    x, y = map(torch.from_numpy, workloads.tile_gradient())
    x.requires_grad_()
    total = compile(lambda x, y: x.tile(workloads.TILE_REPS).sin().minimum(y).sum())
    return lambda: torch.autograd.grad(total(x, y), x)[0]


def eager_chain(threads: int) -> Callable[[], Tensor]:
    torch.set_num_threads(threads)
    x, a, b = map(torch.from_numpy, workloads.eager_chain())
    x.requires_grad_()

    def gradient() -> Tensor:
        y = x
        for _ in range(workloads.CHAIN_LINKS):
            y = torch.tanh(y * a + b)
        return torch.autograd.grad(y.sum(), x)[0]

    return gradient


def eager_arrays(threads: int) -> Callable[[], Tensor]:
    torch.set_num_threads(threads)
    x, gamma, beta, y = map(torch.from_numpy, workloads.eager_arrays())
    x.requires_grad_()

    def gradient() -> Tensor:
        z = functional.gelu(x)
        z = functional.layer_norm(z, gamma.shape, gamma, beta, workloads.NORM_EPSILON)
        return torch.autograd.grad((z.softmax(-1) * y).sum(), x)[0]

    return gradient


class _Net(torch.nn.Module):
    """A function of weights and an input. Only a module's own weights can be frozen."""

    def __init__(self, function: Callable, weights: list[Tensor]) -> None:
        super().__init__()
        self.function, self.weights = function, torch.nn.ParameterList(weights)
        self.listed = list(self.weights)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self.listed, x)


def _image_inference(
    threads: int, net: workloads.ImageNet, compile: Callable
) -> Callable[[], Array]:
    weights = []
    for block in net.blocks:
        for step in block.convolutions + (block.shortcut or []):
            kernel, bias = map(torch.from_numpy, step.folded())
            weights += [kernel.contiguous(memory_format=torch.channels_last), bias]
    weights += map(_parameter, (net.kernel, net.bias))
    relu = functional.relu if net.relu_limit is None else {6: functional.relu6}[net.relu_limit]

    def forward(weights: list[Tensor], x: Tensor) -> Tensor:
        layers = iter(workloads.pairs(weights))

        def convolve(x: Tensor, steps: list[workloads.Convolution]) -> Tensor:
            for step in steps:
                x = functional.conv2d(x, *next(layers), step.stride, step.padding, 1, step.groups)
                x = relu(x, inplace=True) if step.has_relu else x
            return x

        for block in net.blocks:
            y = convolve(x, block.convolutions)
            x = y if block.shortcut is None else y.add_(convolve(x, block.shortcut))
            x = relu(x, inplace=True) if block.has_relu else x
            x = functional.max_pool2d(x, 3, 2, 1) if block.has_pool else x
        return functional.linear(x.mean((2, 3)), *next(layers))

    image = torch.from_numpy(net.image).permute(0, 3, 1, 2)
    return _inference(threads, compile(_Net(forward, weights)), image)


def _inference(threads: int, model: Callable, x: Tensor) -> Callable[[], Array]:
    torch.set_num_threads(threads)
    return torch.inference_mode()(lambda: model(x).numpy())


def _parameter(array: Array) -> Tensor:
    """Turn a weight from Keras's layout to PyTorch's, which has the outputs first."""
    weight = torch.tensor(array)
    if weight.ndim == 4:
        return weight.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last).requires_grad_()
    return weight.t().contiguous().requires_grad_()


def _training(
    threads: int,
    net: workloads.Training,
    weights: list[Tensor],
    logits: Callable[[Tensor], Tensor],
    compile: Callable = _eager,
) -> Callable[[], float]:
    # Without this, the averages of dead units turn subnormal and slow every step down.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    optimizer = torch.optim.Adam(
        weights, workloads.LEARNING_RATE, eps=workloads.ADAM_EPSILON, fused=True
    )
    batches = net.endless_batches(torch.from_numpy, lambda y: torch.from_numpy(y).long())
    cross_entropy = compile(lambda x, labels: functional.cross_entropy(logits(x), labels))

    def step() -> float:
        x, labels = next(batches)
        optimizer.zero_grad()
        loss = cross_entropy(x, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
