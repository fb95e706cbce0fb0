"""Arithmetic on two tensors, which broadcast."""

from collections.abc import Sequence

import numpy as np

from tapeflow.core.arrays import is_modest_number
from tapeflow.core.dtypes import FLOAT32, FLOATS, NUMBERS, REALS, float_dtype
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import DTypeError, ShapeError
from tapeflow.core.sizes import FreeSizeError, Size, assume_same_shape
from tapeflow.core.tensor import Tensor, TensorLike
from tapeflow.ops.logic import where
from tapeflow.ops.operands import broadcast_pair, check_broadcast, numeric_operand, with_dtype


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a + b`. int32 wraps round.

    Args:
        a: Real or complex numbers, of any shape. Bools count as int32.
        b: Numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("Add", _numbers("add", a, b, NUMBERS))


def sub(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a - b`.

    Args:
        a: Real or complex numbers, of any shape. Bools count as int32.
        b: Numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("Sub", _numbers("sub", a, b, NUMBERS))


def mul(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a * b`.

    Args:
        a: Real or complex numbers, of any shape. Bools count as int32.
        b: Numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("Multiply", _numbers("mul", a, b, NUMBERS))


def div(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a / b`, floored if both are integer tensors. The `/` operator never floors.

    Args:
        a: The dividends: real or complex numbers, of any shape.
        b: The divisors, which broadcast with `a`.

    Returns:
        A tensor of the broadcast shape: int32 if it is floored, and otherwise float or complex.

    >>> seven = tf.tensor(7, dtype="int32")
    >>> tf.div(seven, tf.tensor(2, dtype="int32")).item(), tf.div(seven, 2).item()
    (3, 3.5)
    """
    return _quotient(**_numbers("div", a, b, NUMBERS), floors=_may_floor(a, b))


def div_no_nan(a: TensorLike, b: TensorLike) -> Tensor:
    """Like `div`, but where `b` is 0, the result and its gradients are 0.

    Args:
        a: The dividends: real or complex numbers, of any shape.
        b: The divisors, which broadcast with `a`.

    Returns:
        A tensor of the broadcast shape: int32 if it is floored, and otherwise float or complex.
    """
    inputs = _numbers("div_no_nan", a, b, NUMBERS)
    is_zero = inputs["b"] == 0
    # Dividing by the zero and then dropping the result would still put NaN in the gradients.
    divisor = where(is_zero, 1, inputs["b"])
    return where(is_zero, 0, _quotient(inputs["a"], divisor, floors=_may_floor(a, b)))


def true_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """The `/` operator."""
    return run_kernel("RealDiv", _fractional("div", a, b, NUMBERS))


def floor_div(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a / b` rounded down. The `//` operator does too, but keeps floats as floats.

    Args:
        a: The dividends: real numbers, of any shape.
        b: The divisors, which broadcast with `a`. Among integers, 0 gives 0.

    Returns:
        An int32 tensor of the broadcast shape.
    """
    return run_kernel("FloorDiv", _numbers("floor_div", a, b))


def floor_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """The `//` operator."""
    inputs = _numbers("floor_div", a, b)
    if inputs["a"].dtype == "int32":
        return run_kernel("FloorDiv", inputs)
    return run_kernel("Floor", {"x": run_kernel("RealDiv", inputs)})


def mod(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the remainder of floored division, which has the sign of `b`, as Python's `%` does.

    Args:
        a: The dividends: real numbers, of any shape.
        b: The divisors, which broadcast with `a`. 0 gives 0 for integers, and NaN for floats.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.

    >>> tf.mod([7, -7], 3).tolist()
    [1.0, 2.0]
    """
    return run_kernel("Mod", _numbers("mod", a, b))


def pow(base: TensorLike, exp: TensorLike) -> Tensor:
    """Return `base ** exp`.

    Args:
        base: Real numbers, of any shape. A negative one to a fractional power gives NaN.
        exp: The powers, which broadcast with `base`. Among integers, a negative one drops the
            result's fraction.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("Pow", _numbers("pow", base, exp))


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the smaller of `a` and `b` at each position.

    NaN in either input gives NaN. On a tie, the whole gradient goes to `a`.

    Args:
        a: Real numbers, of any shape. Bools count as int32.
        b: Real numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.

    >>> tf.minimum([[1.0, 8.0], [6.0, 2.0]], [5.0, 3.0]).tolist()
    [[1.0, 3.0], [5.0, 2.0]]
    """
    return run_kernel("Minimum", _numbers("minimum", a, b))


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the larger of `a` and `b` at each position. NaN and ties are as in `minimum`.

    Args:
        a: Real numbers, of any shape. Bools count as int32.
        b: Real numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("Maximum", _numbers("maximum", a, b))


def squared_difference(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `(a - b) ** 2`.

    Args:
        a: Real numbers, of any shape. Bools count as int32.
        b: Real numbers that broadcast with `a`.

    Returns:
        A tensor of the broadcast shape, in the wider of the two dtypes.
    """
    return run_kernel("SquaredDifference", _numbers("squared_difference", a, b))


def atan2(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the angle from the positive x axis to each point.

    Args:
        a: The points' y coordinates, of any shape.
        b: Their x coordinates, which broadcast with `a`.

    Returns:
        Radians from -pi to pi, as floats of the broadcast shape.
    """
    return run_kernel("Atan2", _fractional("atan2", a, b))


def add_n(tensors: Sequence[TensorLike]) -> Tensor:
    """Add up a list of tensors.

    Args:
        tensors: One or more, of one shape and one dtype. They do not broadcast.

    Returns:
        A tensor of that shape and dtype. Bools give int32.
    """
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"add_n: expected a list of tensors, got a {type(tensors).__name__}")
    terms = [numeric_operand("add_n", x, NUMBERS) for x in tensors]
    if not terms:
        raise ShapeError("add_n: got no tensors")
    if not all(assume_same_shape(x.shape, terms[0].shape) for x in terms):
        raise ShapeError(f"add_n: the shapes must be equal, but are {[x.shape for x in terms]}")
    if len({x.dtype for x in terms}) > 1:
        raise DTypeError(f"add_n: the dtypes must be equal, but are {[x.dtype for x in terms]}")
    return run_kernel("AddN", terms)


def _may_floor(a: TensorLike, b: TensorLike) -> bool:
    # TF.js reads a plain number as float32, so dividing by one never floors.
    return not (isinstance(a, int | Size) or isinstance(b, int | Size))


def _quotient(a: Tensor, b: Tensor, *, floors: bool) -> Tensor:
    if floors and a.dtype == "int32":
        return run_kernel("FloorDiv", {"a": a, "b": b})
    return true_divide(a, b)


def _fractional(
    op: str, a: TensorLike, b: TensorLike, allowed: Sequence[str] = REALS
) -> dict[str, Tensor]:
    inputs = broadcast_pair(op, a, b, allowed)
    if inputs["a"]._dtype in FLOATS:
        return inputs
    dtype = float_dtype(inputs["a"].dtype)
    return {name: with_dtype(x, dtype) for name, x in inputs.items()}


def _numbers(
    op: str, a: TensorLike, b: TensorLike, allowed: Sequence[str] = REALS
) -> dict[str, Tensor]:
    # The usual cases come first: float32 with its like, and with a number.
    if type(a) is Tensor and a._dtype == "float32":
        if isinstance(b, Tensor) and b._dtype == "float32":
            try:
                if a._shape == b._shape:
                    return {"a": a, "b": b}
            except FreeSizeError:
                pass
            check_broadcast(op, a._shape, b._shape)
            return {"a": a, "b": b}
        if is_modest_number(b):
            return {"a": a, "b": Tensor(np.array(b, FLOAT32), "float32")}
    inputs = broadcast_pair(op, a, b, allowed)
    if inputs["a"]._dtype == "bool":
        return {name: with_dtype(x, "int32") for name, x in inputs.items()}
    return inputs
