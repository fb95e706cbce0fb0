"""Normalising a tensor by its statistics."""

from typing import NamedTuple

from tapeflow.core.composites import Composite
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import assume_same_shape
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.kernels.checks import Axes, axis_indices, broadcast_shape, check_rank, number
from tapeflow.kernels.normalization import response_settings
from tapeflow.ops.operands import common_dtype, float_operand
from tapeflow.ops.unary import rsqrt
from tapeflow.pickles import pickled


@pickled
class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


def moments(
    x: TensorLike, axis: Axes = None, keep_dims: bool = False, *, keepdims: bool = False
) -> Moments:
    """Return the mean and the variance, which divides by the count and not by one less.

    Args:
        x: Real numbers, of any shape.
        axis: One axis, several, or None for all. Negative ones count from the end.
        keep_dims: Whether the reduced axes stay, with size 1.
        keepdims: The same, as NumPy spells it.

    Returns:
        `mean` and `variance`, both floats without the reduced axes.
    """
    x = float_operand("moments", x)
    axes = axis_indices("moments", axis, x.shape)
    mean = x.mean(axes, keep_dims=True)
    # As one op, whose gradient needs only `x`, so that no tape has to keep the differences too.
    variance = x.squared_difference(mean).mean(axes, keep_dims or keepdims)
    return Moments(mean.reshape(variance.shape), variance)


@Composite
def standardize(x: Tensor, *, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor]:
    """Give `x` a mean of 0 and a variance of 1 over `axes`."""
    mean, variance = moments(x, axes, keep_dims=True)
    gain = rsqrt(variance + epsilon)
    return (x - mean) * gain, gain


def batch_norm(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike | None = None,
    scale: TensorLike | None = None,
    variance_epsilon: float = 0.001,
) -> Tensor:
    """Return `(x - mean) * scale / sqrt(variance + variance_epsilon) + offset`.

    The other tensors broadcast to the shape of `x`.

    Args:
        x: Real numbers, of any shape.
        mean: What is subtracted, most often of shape (channels,).
        variance: The square of the spread, 0 or more.
        offset: What is added last. None adds nothing.
        scale: What multiplies the normalised values. None is 1.
        variance_epsilon: Keeps the divisor above 0.

    Returns:
        Floats shaped like `x`.
    """
    op = "batch_norm"
    given = {"x": x, "mean": mean, "variance": variance, "offset": offset, "scale": scale}
    tensors = {name: float_operand(op, value) for name, value in given.items() if value is not None}
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if not assume_same_shape(broadcast_shape(op, **shapes), shapes["x"]):
        raise ShapeError(f"{op}: every shape must broadcast to that of x, but they are {shapes}")
    inputs = dict(zip(tensors, common_dtype(op, list(tensors.values())), strict=True))
    epsilon = 0.001 if variance_epsilon is None else number(op, "the epsilon", variance_epsilon)
    return run_kernel("FusedBatchNorm", inputs, {"variance_epsilon": epsilon})


def local_response_normalization(
    x: TensorLike, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    """Return `x / (bias + alpha * total) ** beta`, where `total` sums nearby channels' squares.

    Args:
        x: Images of shape (batch, height, width, channels), or one without the batch axis.
        depth_radius: How many channels on each side count, besides the channel itself.
        bias: Keeps the divisor above 0.
        alpha: The weight of the sum. It is not divided by the number of channels.
        beta: The divisor's power: 0.5 takes its square root.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    op = "local_response_normalization"
    x = float_operand(op, x)
    check_rank(op, "x", x.shape, 3, 4)
    settings = response_settings(depth_radius, bias, alpha, beta)
    return run_kernel("LRN", {"x": x}, settings._asdict())


def moving_average(
    v: TensorLike,
    x: TensorLike,
    decay: TensorLike,
    step: TensorLike | None = None,
    zero_debias: bool = True,
) -> Tensor:
    """Return the average `v` after a new value `x`, which is `v + (x - v) * (1 - decay)`.

    Args:
        v: The average so far, of any shape. A variable is not changed.
        x: The latest value, of the same shape.
        decay: The share of the average that is kept, from 0 to 1.
        step: The number of this update, from 1. `zero_debias` needs it.
        zero_debias: Whether to divide the change by `1 - decay ** step`, so that the value at which
            `v` started has no weight.

    Returns:
        Floats shaped like `v`.

    >>> tf.moving_average(0.0, 8.0, 0.5, step=1).item()
    8.0
    """
    op = "moving_average"
    v, x = common_dtype(op, [float_operand(op, v), float_operand(op, x)])
    if v.shape != x.shape:
        raise ShapeError(f"{op}: v has shape {v.shape} and x has shape {x.shape}, which differ")
    decay = float_operand(op, as_tensor(op, decay, v.dtype))
    change = (x - v) * (1 - decay)
    if zero_debias is not None and not zero_debias:
        return v + change
    if step is None:
        raise ValueError(f"{op}: zero_debias needs a step; pass one, or zero_debias=False")
    return v + change / (1 - decay ** float_operand(op, step))
