"""Gradients of reductions."""

import math

from tapeflow.core.dtypes import Shape
from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, declare_constant, gradient
from tapeflow.core.memoizing import memoized
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.gradients.shapes import untranspose
from tapeflow.kernels.checks import Axes, axis_indices
from tapeflow.ops.logic import where
from tapeflow.ops.operands import with_dtype
from tapeflow.ops.scans import cumprod

declare_constant("ArgMax", "ArgMin", "All", "Any")


@gradient("Sum")
def sum_grad(dy: Tensor, x: TensorSpec, *, axis: Axes = None, keep_dims: bool = False) -> Thunks:
    # Nearly every gradient starts here, and these shapes need none of the op's checks.
    kept = with_kept_axes(dy, x.shape, axis)
    return {"x": lambda: run_kernel("BroadcastTo", {"x": kept}, {"shape": x.shape})}


@gradient("Mean")
def mean_grad(dy: Tensor, x: TensorSpec, *, axis: Axes = None, keep_dims: bool = False) -> Thunks:
    count = math.prod(map(x.shape.__getitem__, axis_indices("mean", axis, x.shape)))
    share = with_kept_axes(dy, x.shape, axis) / count
    return {"x": lambda: run_kernel("BroadcastTo", {"x": share}, {"shape": x.shape})}


@gradient("Prod", save=["x"])
def prod_grad(dy: Tensor, x: Tensor, *, axis: Axes = None, keep_dims: bool = False) -> Thunks:
    return {"x": lambda: with_kept_axes(dy, x.shape, axis) * _product_of_the_others(x, axis)}


@gradient("Max", save=["x"], save_output=True)
def max_grad(
    dy: Tensor, y: Tensor, x: Tensor, *, reduction_indices: Axes = None, keep_dims: bool = False
) -> Thunks:
    return {"x": lambda: _share_among_ties(dy, y, x, reduction_indices)}


@gradient("Min", save=["x"], save_output=True)
def min_grad(
    dy: Tensor, y: Tensor, x: Tensor, *, axis: Axes = None, keep_dims: bool = False
) -> Thunks:
    return {"x": lambda: _share_among_ties(dy, y, x, axis)}


def with_kept_axes(reduced: Tensor, shape: Shape, axis: Axes) -> Tensor:
    """Put the reduced axes back with size 1, so that the tensor broadcasts to `shape`."""
    if len(reduced._shape) in (0, len(shape)):
        return reduced
    return run_kernel("Reshape", {"x": reduced}, {"shape": _kept_shape(shape, axis)})


@memoized
def _kept_shape(shape: Shape, axis: Axes) -> Shape:
    axes = axis_indices("gradient", axis, shape)
    return tuple(1 if index in axes else size for index, size in enumerate(shape))


def _share_among_ties(dy: Tensor, y: Tensor, x: Tensor, axis: Axes) -> Tensor:
    # A NaN is the result of any reduction that meets it, but equals nothing.
    is_chosen = (x == with_kept_axes(y, x.shape, axis)) | (x != x)
    share = with_kept_axes(dy, x.shape, axis) / is_chosen.sum(axis, keep_dims=True)
    return where(is_chosen, share, 0)


def _product_of_the_others(x: Tensor, axis: Axes) -> Tensor:
    """Multiply what comes before each value by what comes after it. Dividing would fail at 0."""
    axes = axis_indices("prod", axis, x.shape)
    kept = [index for index in range(x.ndim) if index not in axes]
    order = [*kept, *axes]
    # In double precision, like the kernel: a part can overflow where the whole does not.
    moved = with_dtype(x, "float64").transpose(order)
    rows = moved.reshape((*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :])))
    others = cumprod(rows, -1, exclusive=True) * cumprod(rows, -1, exclusive=True, reverse=True)
    return untranspose(others.reshape(moved.shape), order)
