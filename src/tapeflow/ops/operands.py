"""Converting an op's tensor arguments to the dtypes that its kernel takes."""

from collections.abc import Sequence

import numpy as np

from tapeflow.core.arrays import is_modest_number
from tapeflow.core.dtypes import FLOAT32, FLOATS, NUMBERS, REALS, Shape, upcast
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import DTypeError
from tapeflow.core.memoizing import memoized
from tapeflow.core.sizes import Real, Size, Symbolic, holds_symbol, same_shape
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.kernels.checks import broadcast_shape

_Number = int | float | Symbolic


def operand(op: str, x: TensorLike, allowed: Sequence[str] = REALS) -> Tensor:
    """Return `x` as a tensor, which must have one of the `allowed` dtypes."""
    tensor = x if isinstance(x, Tensor) else as_tensor(op, x)
    if tensor._dtype not in allowed:
        raise DTypeError(f"{op}: got {tensor.dtype}, but takes only {', '.join(allowed)}")
    return tensor


def numeric_operand(op: str, x: TensorLike, allowed: Sequence[str] = REALS) -> Tensor:
    """Like `operand`, with bools counted as int32."""
    if type(x) is Tensor and x._dtype == "float32" in allowed:
        return x
    tensor = operand(op, x, allowed)
    return with_dtype(tensor, "int32") if tensor._dtype == "bool" else tensor


def float_operand(op: str, x: TensorLike) -> Tensor:
    """Like `operand`, with bools and integers cast to float32."""
    if isinstance(x, Tensor) and x._dtype in FLOATS:
        return x
    tensor = operand(op, x)
    return tensor if tensor._dtype in FLOATS else with_dtype(tensor, "float32")


def index_operand(op: str, indices: TensorLike) -> Tensor:
    """Return `indices` as int32. Unlike elsewhere, a list of integers does not become float32."""
    if not isinstance(indices, Tensor):
        array = np.asarray(indices)
        has_own_dtype = array.size and not holds_symbol(indices)
        indices = as_tensor(op, array, None if has_own_dtype else "int32")
    if indices.dtype != "int32":
        raise DTypeError(f"{op}: indices must be int32, got {indices.dtype}")
    return indices


def with_dtype(x: Tensor, dtype: str) -> Tensor:
    return x if x._dtype == dtype else run_kernel("Cast", {"x": x}, {"dtype": dtype})


def common_dtype(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Cast tensors to the narrowest dtype that holds them all."""
    dtype = tensors[0].dtype
    for tensor in tensors:
        dtype = upcast(op, dtype, tensor.dtype)
    return [with_dtype(tensor, dtype) for tensor in tensors]


def promote(
    op: str, a: TensorLike, b: TensorLike, allowed: Sequence[str] = REALS
) -> tuple[Tensor, Tensor]:
    """Return two tensors of one dtype. A scalar takes the other's dtype if it is of that kind."""
    # The usual pairs come first: two tensors alike, and float32 with a number.
    if isinstance(a, Tensor) and a._dtype in allowed:
        if isinstance(b, Tensor):
            if b._dtype == a._dtype:
                return a, b
        elif a._dtype == "float32" and is_modest_number(b):
            return a, Tensor(np.array(b, FLOAT32), "float32")
    elif isinstance(b, Tensor) and b._dtype == "float32" in allowed and is_modest_number(a):
        return Tensor(np.array(a, FLOAT32), "float32"), b
    if isinstance(a, _Number) and not isinstance(b, _Number):
        b = as_tensor(op, b)
        a = _meeting(op, a, b.dtype)
    elif isinstance(b, Tensor):
        a = _meeting(op, a, b.dtype)
    else:
        a = as_tensor(op, a)
        b = _meeting(op, b, a.dtype)
    if a.dtype != b.dtype:
        a, b = common_dtype(op, (a, b))
    return operand(op, a, allowed), b


def broadcast_pair(
    op: str, a: TensorLike, b: TensorLike, allowed: Sequence[str] = REALS
) -> dict[str, Tensor]:
    """Return the inputs of a binary kernel: of one dtype, and of shapes that broadcast."""
    a, b = promote(op, a, b, allowed)
    if a._shape and b._shape and not same_shape(a._shape, b._shape):
        check_broadcast(op, a._shape, b._shape)
    return {"a": a, "b": b}


@memoized
def check_broadcast(op: str, a: Shape, b: Shape) -> None:
    broadcast_shape(op, a=a, b=b)


def _meeting(op: str, value: TensorLike, dtype: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, int | Size) and not isinstance(value, bool) and dtype in NUMBERS:
        return as_tensor(op, value, "int32" if dtype == "bool" else dtype)
    if dtype == "float64" and isinstance(value, float | Real | list | tuple | np.ndarray):
        # Going through float32 would lose digits on the way.
        return as_tensor(op, value, dtype)
    return as_tensor(op, value)
