"""Gradients of normalisation."""

from functools import cache
from typing import Any

from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, gradient
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.gradients.broadcasting import unbroadcast
from tapeflow.kernels.checks import Axes, broadcast_shape
from tapeflow.kernels.normalization import response_settings
from tapeflow.ops.arithmetic import add_n
from tapeflow.ops.normalization import standardize
from tapeflow.ops.slicing import pad
from tapeflow.ops.unary import rsqrt


@gradient("FusedBatchNorm", save=["x", "mean", "variance", "scale"])
def batch_norm_grad(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: TensorSpec | None = None,
    scale: Tensor | None = None,
    *,
    variance_epsilon: float = 0.001,
) -> Thunks:
    inverse = rsqrt(variance + variance_epsilon)
    gain = inverse if scale is None else inverse * scale
    # The sums come first, so that the rest is on one value per channel.
    shape = broadcast_shape("batch_norm", mean=mean.shape, gain=gain.shape)
    total = cache(lambda: unbroadcast(dy, shape))
    # Not x - mean, which a plan would keep in memory from the forward pass.
    moment = cache(lambda: unbroadcast(dy * (mean - x), shape))
    thunks = {
        "x": lambda: dy * gain,
        "mean": lambda: -unbroadcast(total() * gain, mean.shape),
        "variance": lambda: (
            unbroadcast(moment() * gain, variance.shape) * (0.5 * inverse * inverse)
        ),
    }
    if offset is not None:
        thunks["offset"] = lambda: unbroadcast(dy, offset.shape)
    if scale is not None:
        thunks["scale"] = lambda: -unbroadcast(moment() * inverse, scale.shape)
    return thunks


@standardize.gradient(save_output=True)
def standardize_grad(
    dy: Tensor, y: Tensor, x: TensorSpec, kept: list[Tensor], *, axes: Axes, epsilon: float
) -> Thunks:
    (gain,) = kept
    return {"x": lambda: (dy - dy.mean(axes, True) - y * (dy * y).mean(axes, True)) * gain}


@gradient("LRN", save=["x"], save_output=True)
def local_response_grad(dy: Tensor, y: Tensor, x: Tensor, **attrs: Any) -> Thunks:
    return {"x": lambda: run_kernel("LRNGrad", {"x": x, "y": y, "dy": dy}, attrs)}


@gradient("LRNGrad", save=["x", "y", "dy"])
def local_response_grad_grad(ddx: Tensor, x: Tensor, y: Tensor, dy: Tensor, **attrs: Any) -> Thunks:
    # The kernel gives dy * base**-beta - 2 * alpha * beta * x * nearby_sum(ratio), and nearby_sum
    # is its own transpose.
    radius, bias, alpha, beta = response_settings(**attrs)
    base = bias + alpha * _nearby_sum(x * x, radius)
    ratio, direct = dy * y / base, ddx * base**-beta
    d_ratio = -2 * alpha * beta * _nearby_sum(ddx * x, radius)

    def x_grad() -> Tensor:
        d_base = -(beta * direct * dy + d_ratio * ratio) / base
        return (
            2 * alpha * (x * _nearby_sum(d_base, radius) - beta * ddx * _nearby_sum(ratio, radius))
        )

    return {
        "x": x_grad,
        "y": lambda: d_ratio * dy / base,
        "dy": lambda: direct + d_ratio * y / base,
    }


def _nearby_sum(x: Tensor, radius: int) -> Tensor:
    radius, leading = min(radius, x.shape[-1]), x.ndim - 1
    padded = pad(x, [*[(0, 0)] * leading, (radius, radius)])
    return add_n([padded.slice((*[0] * leading, i), x.shape) for i in range(2 * radius + 1)])
