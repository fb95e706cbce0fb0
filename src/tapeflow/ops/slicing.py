"""Cutting tensors apart and putting them together."""

import itertools
from collections.abc import Sequence
from typing import Any

from tapeflow.core.arrays import to_array
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import NUMBERS, Shape, joined_dtype
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import ShapeError
from tapeflow.core.memoizing import memoized, memoized_if_plain
from tapeflow.core.sizes import assume_same_shape, is_empty, maximum, surely
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.core.user_warnings import warn_user
from tapeflow.kernels.checks import (
    Axes,
    axis_index,
    axis_indices,
    check_rank,
    integers,
)
from tapeflow.kernels.slicing import margins, mirror_margins, slice_bounds, split_sizes
from tapeflow.ops.creation import zeros
from tapeflow.ops.gathering import gather
from tapeflow.ops.logic import where
from tapeflow.ops.operands import operand, with_dtype
from tapeflow.ops.positions import Window, varies
from tapeflow.ops.results import kernel_results

_slice_bounds = memoized_if_plain(slice_bounds)


def slice(
    x: TensorLike,
    begin: int | Tensor | Sequence[int | Tensor],
    size: int | Sequence[int] | None = None,
) -> Tensor:
    """Take `size[i]` values from `begin[i]` along each axis `i`.

    Args:
        x: A tensor of any shape and dtype.
        begin: The first index along each axis, 0 or more. Axes that are left out start at 0.
            It may be an int32 tensor, or hold int32 scalars, which `jit` leaves free to change
            along the axes that `size` gives a length.
        size: The length along each axis. -1, None or an axis left out means "to the end".

    Returns:
        A tensor of the rank and dtype of `x`, with those lengths.

    >>> tf.slice([[1, 2, 3], [4, 5, 6]], (1, 1), (1, -1)).tolist()
    [[5.0, 6.0]]
    """
    x = as_tensor("slice", x)
    if listeners.trace is not None and (moved := _moving_slice(x, begin, size)) is not None:
        return moved
    starts, sizes = _slice_bounds(x._shape, begin, size)
    return run_kernel("Slice", {"x": x}, {"begin": starts, "size": sizes})


def _moving_slice(x: Tensor, begin: Any, size: Any) -> Tensor | None:
    """Slice without reading the starts that vary, unless a length depends on one."""
    entries = unstack(begin) if varies(begin) and begin.ndim == 1 else begin
    entries = entries if isinstance(entries, list | tuple) else [entries]
    moving = {axis: at for axis, at in enumerate(entries) if varies(at) and not at.shape}
    lengths = integers("slice", "size", size) if moving and size is not None else ()
    if not moving or not all(axis < len(lengths) and surely(lengths[axis] >= 0) for axis in moving):
        return None
    fixed = [0 if axis in moving else at for axis, at in enumerate(entries)]
    starts, sizes = slice_bounds(x.shape, fixed, lengths)
    x = slice(x, starts, [-1 if axis in moving else n for axis, n in enumerate(sizes)])
    for axis, start in moving.items():
        # The gather raises past the end. An exported one would count a negative start from there.
        start = where(start < 0, x.shape[axis], start)
        x = gather(x, Window(start, sizes[axis]).positions(), axis)
    return x


def pad(x: TensorLike, paddings: Sequence[Sequence[int]], constant_value: float = 0) -> Tensor:
    """Surround `x` with a constant.

    Args:
        x: Numbers or bools, of any shape.
        paddings: A (before, after) pair of counts for each axis, 0 or more.
        constant_value: The number to add, which is converted to the dtype of `x`. It warns if that
            drops a fraction.

    Returns:
        A tensor of the dtype of `x`, with each axis longer by the sum of its pair.
    """
    x = operand("pad", x, NUMBERS)
    pairs = margins("pad", "paddings", paddings, x.shape)
    filler = to_array("pad", 0 if constant_value is None else constant_value, x.dtype)
    check_rank("pad", "constant_value", filler.shape, 0)
    if x.dtype in ("int32", "bool") and to_array("pad", constant_value or 0, "float64") % 1:
        warn_user(
            f"pad: x is {x.dtype}, so constant_value {constant_value} becomes {filler}. "
            "Cast x to float32 to keep it."
        )
    return run_kernel("PadV2", {"x": x}, {"paddings": pairs, "constant_value": filler.item()})


def mirror_pad(x: TensorLike, paddings: Sequence[Sequence[int]], mode: str) -> Tensor:
    """Pad each axis with its mirror image.

    Args:
        x: A tensor of any shape and dtype.
        paddings: A (before, after) pair for each axis, each at most its size, less 1 for "reflect".
        mode: "symmetric" repeats the edge, and "reflect" does not.

    Returns:
        A tensor of the dtype of `x`, with each axis longer by the sum of its pair.

    >>> tf.mirror_pad([1, 2, 3], [(2, 1)], "reflect").tolist()
    [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]
    """
    x = as_tensor("mirror_pad", x)
    pairs = mirror_margins(x.shape, paddings, mode)
    return run_kernel("MirrorPad", {"x": x}, {"paddings": pairs, "mode": mode})


def reverse(x: TensorLike, axis: Axes = None) -> Tensor:
    """Reverse the order of the values along some axes.

    Args:
        x: A tensor of any shape and dtype.
        axis: One axis, several, or None for all. Negative ones count from the end.

    Returns:
        A tensor of the shape and dtype of `x`.
    """
    x = as_tensor("reverse", x)
    return run_kernel("Reverse", {"x": x}, {"dims": axis_indices("reverse", axis, x.shape)})


def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Move the values along an axis. Those that leave at one end come back in at the other.

    Args:
        x: A tensor of any shape and dtype.
        shift: How far, towards the end if it is positive: one integer, or one for each axis given.
        axis: One axis or several. None rolls the values in row-major order, as if `x` were flat.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> tf.roll([1, 2, 3, 4], 1).tolist()
    [4.0, 1.0, 2.0, 3.0]
    """
    x = as_tensor("roll", x)._current()
    if axis is None:
        return roll(x.reshape((x.size,)), shift, 0).reshape(x.shape)
    shifts, axes = integers("roll", "shift", shift), integers("roll", "axis", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: shift {shift} and axis {axis} differ in length")
    shifts *= len(axes) if len(shifts) == 1 else 1
    for steps, given in zip(shifts, itertools.cycle(axes)):
        index = axis_index("roll", given, x.shape)
        wrapped = steps % maximum(x.shape[index], 1)
        x = concat(split(x, (x.shape[index] - wrapped, wrapped), index)[::-1], index)
    return x


def concat(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have.

    Args:
        tensors: A list of one or more, whose shapes differ only along `axis`.
        axis: The axis along which their sizes add up. A negative one counts from the end.

    Returns:
        A tensor of the same rank, in the widest dtype of those that are not empty.
    """
    parts = _parts("concat", tensors)
    axis = axis_index("concat", axis or 0, parts[0].shape)
    _check_joinable(axis, *[x._shape for x in parts])
    return run_kernel("Concat", parts, {"axis": axis})


@memoized
def _check_joinable(axis: int, *shapes: Shape) -> None:
    first, *others = ((len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes)
    if not all(assume_same_shape(first, other) for other in others):
        raise ShapeError(f"concat: shapes {list(shapes)} may differ only along axis {axis}")


def split(x: TensorLike, num_or_size_splits: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into parts along an axis.

    Args:
        x: A tensor of any shape and dtype.
        num_or_size_splits: A number of equal parts, or the size of each, of which one may be -1.
        axis: The axis to cut, which the parts must use up exactly.

    Returns:
        A list of tensors of the rank and dtype of `x`.

    >>> [part.tolist() for part in tf.split([1, 2, 3], (1, -1))]
    [[1.0], [2.0, 3.0]]
    """
    x = as_tensor("split", x)
    axis, sizes = split_sizes(x.shape, num_or_size_splits, axis)
    return kernel_results("SplitV", {"x": x}, {"num_or_size_splits": sizes, "axis": axis})


def stack(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along a new axis.

    Args:
        tensors: A list of one or more, all of one shape.
        axis: The place of that axis in the result. -1 puts it last.

    Returns:
        A tensor with an added axis of size `len(tensors)`, in the widest of their dtypes.
    """
    parts = _parts("stack", tensors)
    if not all(assume_same_shape(x.shape, parts[0].shape) for x in parts):
        raise ShapeError(f"stack: the shapes must be equal, but are {[x.shape for x in parts]}")
    axis = axis_index("stack", axis or 0, parts[0].shape, extra=1)
    return run_kernel("Pack", parts, {"axis": axis})


def unstack(x: TensorLike, axis: int = 0) -> list[Tensor]:
    """Take `x` apart along an axis.

    Args:
        x: A tensor of any dtype, with at least one axis.
        axis: The axis to remove. A negative one counts from the end.

    Returns:
        A list of `x.shape[axis]` tensors, each shaped like `x` without that axis.
    """
    x = as_tensor("unstack", x)
    attrs = {"axis": axis_index("unstack", axis or 0, x.shape)}
    return kernel_results("Unpack", {"value": x}, attrs)


def _parts(op: str, tensors: Sequence[TensorLike]) -> list[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{op}: expected a list of tensors, got a {type(tensors).__name__}")
    if not tensors:
        raise ShapeError(f"{op}: got no tensors")
    parts = [as_tensor(op, x) for x in tensors]
    if len({x._dtype for x in parts}) == 1:
        return parts
    dtype = joined_dtype(
        op, [x.dtype for x in parts if not is_empty(x.shape)] or [x.dtype for x in parts]
    )
    return [
        zeros(x.shape, dtype) if x.dtype != dtype and is_empty(x.shape) else with_dtype(x, dtype)
        for x in parts
    ]
