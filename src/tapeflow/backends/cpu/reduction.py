"""Kernels for reductions."""

import math
from collections.abc import Callable

import numpy as np

from tapeflow.backends.cpu.conversion import as_float, as_number
from tapeflow.core.dtypes import Array, Computed
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.checks import Axes, axis_indices

# Along any axis but the last, NumPy adds in plain order, and float32 would lose digits.
WIDE = {"f": np.float64, "c": np.complex128, "i": np.int32}
# What `ndarray.sum` calls, by way of a function in Python.
_add_up: Callable[..., Array] = np.add.reduce


@kernel("Sum")
def total(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    x, axes = as_number(x), axis_indices("sum", axis, x.shape)
    return np.asarray(_add_up(x, axes, WIDE[x.dtype.kind], None, bool(keep_dims)), x.dtype)


@kernel("Mean")
def mean(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    x, axes = as_float(x), axis_indices("mean", axis, x.shape)
    count = math.prod(map(x.shape.__getitem__, axes))
    return np.asarray(_add_up(x, axes, WIDE[x.dtype.kind], None, bool(keep_dims)) / count, x.dtype)


@kernel("Max")
def largest(x: Array, *, reduction_indices: Axes = None, keep_dims: bool = False) -> Computed:
    return x.max(axis_indices("max", reduction_indices, x.shape), keepdims=bool(keep_dims))


@kernel("Min")
def smallest(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    return x.min(axis_indices("min", axis, x.shape), keepdims=bool(keep_dims))


@kernel("ArgMax")
def argmax(x: Array, *, axis: int | None = None) -> Computed:
    return x.argmax(axis or 0).astype(np.int32)


@kernel("ArgMin")
def argmin(x: Array, *, axis: int | None = None) -> Computed:
    return x.argmin(axis or 0).astype(np.int32)


@kernel("Prod")
def product(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    x, axes = as_number(x), axis_indices("prod", axis, x.shape)
    return x.prod(axes, WIDE[x.dtype.kind], keepdims=bool(keep_dims)).astype(x.dtype)


@kernel("All")
def every(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    return x.all(axis_indices("all", axis, x.shape), keepdims=bool(keep_dims))


@kernel("Any")
def some(x: Array, *, axis: Axes = None, keep_dims: bool = False) -> Computed:
    return x.any(axis_indices("any", axis, x.shape), keepdims=bool(keep_dims))
