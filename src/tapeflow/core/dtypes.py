"""The dtypes, which are plain strings, and how they combine."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tapeflow.core.errors import DTypeError

Array: TypeAlias = NDArray[Any]
# What a kernel returns: an array, or the scalar that NumPy gives in place of one with no axes.
Computed: TypeAlias = Array | Any
Shape: TypeAlias = tuple[int, ...]

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "int32": np.dtype(np.int32),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
    "complex64": np.dtype(np.complex64),
    "string": np.dtype(object),
}
DTYPE_NAMES = {numpy_dtype: name for name, numpy_dtype in NUMPY_DTYPES.items()}
FLOAT32 = NUMPY_DTYPES["float32"]
# What a weight may be stored as. NumPy lacks bfloat16, so it is two opaque bytes, as in HDF5.
NARROW_DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in ("float16", "int8", "uint8", "int16", "uint16")},
    "bfloat16": np.dtype("V2"),
}
STORED_DTYPES = NUMPY_DTYPES | NARROW_DTYPES

FLOATS = ("float32", "float64")
REALS = ("bool", "int32", *FLOATS)
NUMBERS = (*REALS, "complex64")
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def dtype_name(op: str, dtype: Any) -> str:
    """Return the name of a dtype that is given by name or as a NumPy type."""
    if isinstance(dtype, str):
        name = dtype if dtype in NUMPY_DTYPES else None
    else:
        is_numpy_type = isinstance(dtype, type) and dtype.__module__ == "numpy"
        known = is_numpy_type or isinstance(dtype, np.dtype)
        name = DTYPE_NAMES.get(np.dtype(dtype)) if known else None
    if name is None:
        raise DTypeError(f"{op}: dtype is {dtype!r}, but must be one of {', '.join(NUMPY_DTYPES)}")
    return name


def upcast(op: str, a: str, b: str) -> str:
    """Return the dtype in which tensors of dtypes `a` and `b` are combined."""
    if a == b:
        return a
    if "string" in (a, b):
        raise DTypeError(f"{op}: cannot combine {a} with {b}")
    return max(a, b, key=NUMBERS.index)


def joined_dtype(op: str, dtypes: Iterable[str]) -> str:
    """`upcast` for one or more dtypes."""
    return reduce(partial(upcast, op), dtypes)


def float_dtype(dtype: str) -> str:
    """Return the dtype of a gradient, or of a fractional result, for a tensor of `dtype`."""
    return dtype if dtype in ("float64", "complex64") else "float32"
