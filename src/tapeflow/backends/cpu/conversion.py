"""Dtype conversions for kernels, which `run_kernel` may call with mixed dtypes."""

import numpy as np

from tapeflow.core.dtypes import (
    DTYPE_NAMES,
    FLOAT32,
    INT32_MAX,
    INT32_MIN,
    NUMPY_DTYPES,
    Array,
    upcast,
)


def convert(x: Array, dtype: str) -> Array:
    if x.dtype.kind == "c" and dtype not in ("complex64", "bool"):
        x = x.real
    if dtype == "int32" and x.dtype.kind == "f":
        # A plain cast of NaN, or of a value out of range, differs from one CPU to another.
        x = np.clip(np.nan_to_num(x.astype(np.float64)), INT32_MIN, INT32_MAX)
    return x.astype(NUMPY_DTYPES[dtype], copy=False)


def as_float(x: Array) -> Array:
    return x if x.dtype is FLOAT32 or x.dtype.kind in "fc" else x.astype(np.float32)


def as_number(x: Array) -> Array:
    return x if x.dtype is FLOAT32 or x.dtype.kind != "b" else x.astype(np.int32)


def alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Give two arrays one dtype. NumPy alone would make float64 of int32 and float32."""
    if a.dtype is b.dtype or a.dtype == b.dtype:
        return a, b
    dtype = upcast("run_kernel", DTYPE_NAMES[a.dtype], DTYPE_NAMES[b.dtype])
    return convert(a, dtype), convert(b, dtype)


def numbers_alike(a: Array, b: Array) -> tuple[Array, Array]:
    if a.dtype is b.dtype is FLOAT32:
        return a, b
    return alike(as_number(a), as_number(b))
