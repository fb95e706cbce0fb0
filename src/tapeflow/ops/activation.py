"""Activation functions."""

import math

import numpy as np

from tapeflow.core.composites import Composite
from tapeflow.core.engine import run_kernel
from tapeflow.core.sizes import is_empty
from tapeflow.core.tensor import Tensor, TensorLike
from tapeflow.core.user_warnings import warn_user
from tapeflow.kernels.activation import DEFAULT_LEAK
from tapeflow.kernels.checks import axis_index, choice, number
from tapeflow.ops.creation import clone, stop_gradient
from tapeflow.ops.operands import broadcast_pair, float_operand, numeric_operand

GELU_CUBIC = 0.044715
_NUMBER = int | float | np.integer | np.floating


def relu(x: TensorLike) -> Tensor:
    """Return `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0.

    Args:
        x: Real numbers, of any shape. Bools count as int32.

    Returns:
        A tensor of the shape and dtype of `x`.
    """
    return run_kernel("Relu", {"x": numeric_operand("relu", x)})


def relu6(x: TensorLike) -> Tensor:
    """Return `x` limited to [0, 6]. As in TF.js, the gradient is 0 at 0 and 1 at 6.

    Args:
        x: Real numbers, of any shape. Bools count as int32.

    Returns:
        A tensor of the shape and dtype of `x`.
    """
    return run_kernel("Relu6", {"x": numeric_operand("relu6", x)})


def leaky_relu(x: TensorLike, alpha: float = DEFAULT_LEAK) -> Tensor:
    """Return `x` where it is positive, and `alpha * x` elsewhere. The gradient at 0 is `alpha`.

    Args:
        x: Real numbers, of any shape.
        alpha: The slope below 0, one number for all of `x`.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    attrs = {"alpha": number("leaky_relu", "alpha", DEFAULT_LEAK if alpha is None else alpha)}
    return run_kernel("LeakyRelu", {"x": float_operand("leaky_relu", x)}, attrs)


def prelu(x: TensorLike, alpha: TensorLike) -> Tensor:
    """Like `leaky_relu`, with slopes in a tensor that gets a gradient.

    Args:
        x: Real numbers, of any shape.
        alpha: The slopes below 0, which broadcast with `x`: often one for each channel.

    Returns:
        Floats of the shape that `x` and `alpha` broadcast to.
    """
    x, alpha = broadcast_pair("prelu", float_operand("prelu", x), alpha).values()
    return run_kernel("Prelu", {"x": x, "alpha": alpha})


def elu(x: TensorLike) -> Tensor:
    """Return `x` where it is positive, and `exp(x) - 1` elsewhere.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    return run_kernel("Elu", {"x": float_operand("elu", x)})


def selu(x: TensorLike) -> Tensor:
    """Return about `1.0507 * x` where `x` is positive, and `1.7581 * (exp(x) - 1)` elsewhere.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    return run_kernel("Selu", {"x": float_operand("selu", x)})


def softplus(x: TensorLike) -> Tensor:
    """Return `log(1 + exp(x))`, without its overflow and underflow.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    return run_kernel("Softplus", {"x": float_operand("softplus", x)})


def sigmoid(x: TensorLike) -> Tensor:
    """Return `1 / (1 + exp(-x))`.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    return run_kernel("Sigmoid", {"x": float_operand("sigmoid", x)})


def log_sigmoid(x: TensorLike) -> Tensor:
    """Return `log(sigmoid(x))`, without its underflow.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    return -softplus(-float_operand("log_sigmoid", x))


def silu(x: TensorLike) -> Tensor:
    """Return `x * sigmoid(x)`, which is also called swish.

    Args:
        x: Real numbers, of any shape.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    x = float_operand("silu", x)
    return x * sigmoid(x)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """Return `x` times the chance that a standard normal value is below it.

    Args:
        x: Real numbers, of any shape.
        approximate: Whether to use the formula with `tanh`, as GPT-2 does, and not `erf`.

    Returns:
        A tensor shaped like `x`: float32, or float64 if `x` is.
    """
    # PyTorch's "none" would count as true.
    choice("gelu", "approximate", approximate, (False, True))
    x = float_operand("gelu", x)
    return composite_gelu(x, approximate=bool(approximate))


@Composite
def composite_gelu(x: Tensor, *, approximate: bool) -> tuple[Tensor, Tensor]:
    half = x * 0.5
    if approximate:
        curve = ((x + x * x * x * GELU_CUBIC) * math.sqrt(2 / math.pi)).tanh()
    else:
        curve = (x * math.sqrt(0.5)).erf()
    return half * (curve + 1), curve


def clip_by_value(
    x: TensorLike,
    clip_value_min: TensorLike | None = None,
    clip_value_max: TensorLike | None = None,
) -> Tensor:
    """Limit `x` to a range. The gradient passes inside the range and at its ends.

    Args:
        x: Real numbers, of any shape. Bools count as int32.
        clip_value_min: What replaces smaller values: a number, a tensor that broadcasts with `x`,
            or None for no limit.
        clip_value_max: Likewise, for larger ones. Two numbers must be in order. Where tensors are
            not, this one wins.

    Returns:
        A tensor of the shape and dtype that `minimum(maximum(x, low), high)` has. But between two
        numbers, as in TF.js, int32 stays int32, and a bound that loses its fraction is warned of.

    >>> tf.clip_by_value([-1, 5], 0).tolist(), tf.clip_by_value([-1, 5], None, [-2, 9]).tolist()
    ([0.0, 5.0], [-2.0, 5.0])
    """
    op = "clip_by_value"
    x = numeric_operand(op, x)
    if not (isinstance(clip_value_min, _NUMBER) and isinstance(clip_value_max, _NUMBER)):
        for kernel, limit in (("Maximum", clip_value_min), ("Minimum", clip_value_max)):
            x = x if limit is None else run_kernel(kernel, broadcast_pair(op, x, limit))
        return x._current()
    low, high = float(clip_value_min), float(clip_value_max)
    if not low <= high:
        raise ValueError(f"{op}: the minimum, {low}, is not at most the maximum, {high}")
    if x.dtype == "int32" and (low % 1 > 0 or high % 1 > 0):
        warn_user(
            f"{op}: x is int32, so the bounds {low} and {high} lose their fractions. "
            "Cast x to float32 to keep them."
        )
    return run_kernel("ClipByValue", {"x": x}, {"clip_value_min": low, "clip_value_max": high})


def softmax(logits: TensorLike, dim: int = -1) -> Tensor:
    """Return `exp(logits)`, scaled to sum to 1 along axis `dim`.

    Args:
        logits: Real scores, with at least one axis. Minus infinity rules a class out.
        dim: The axis of the classes. A negative one counts from the end.

    Returns:
        A tensor shaped like `logits`: float32, or float64 if they are.

    >>> tf.softmax([[1000.0, 1000.0], [0.0, -float("inf")]]).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    logits = float_operand("softmax", logits)
    axis = axis_index("softmax", -1 if dim is None else dim, logits.shape)
    return run_kernel("Softmax", {"logits": logits}, {"dim": axis})


def log_softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """Return `log(softmax(logits))`, without its overflow and underflow.

    Args:
        logits: Real scores, with at least one axis. Minus infinity rules a class out.
        axis: The axis of the classes. A negative one counts from the end.

    Returns:
        A tensor shaped like `logits`: float32, or float64 if they are.
    """
    logits = float_operand("log_softmax", logits)
    axis = axis_index("log_softmax", -1 if axis is None else axis, logits.shape)
    if is_empty(logits.shape):
        return clone(logits)
    return composite_log_softmax(logits, axis=axis)


@Composite
def composite_log_softmax(x: Tensor, *, axis: int) -> tuple[Tensor]:
    shifted = x - stop_gradient(x.max(axis, keep_dims=True))
    return (shifted - shifted.exp().sum(axis, keep_dims=True).log(),)
