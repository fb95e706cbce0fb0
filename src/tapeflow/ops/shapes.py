"""Ops that rearrange or repeat a tensor's values."""

from collections.abc import Sequence

import numpy as np

from tapeflow.core.dtypes import REALS
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import ShapeError
from tapeflow.core.memoizing import memoized_if_plain
from tapeflow.core.sizes import assume, assume_same_shape
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.kernels.checks import (
    Axes,
    axis_index,
    axis_indices,
    broadcast_shape,
    check_rank,
    integers,
)
from tapeflow.kernels.shapes import permutation, resolved_shape, tile_counts
from tapeflow.ops.gathering import gather
from tapeflow.ops.operands import index_operand, operand

_resolved_shape = memoized_if_plain(resolved_shape)
_permutation = memoized_if_plain(permutation)


def reshape(x: TensorLike, shape: Sequence[int]) -> Tensor:
    """Give the values of `x` another shape, in the same row-major order.

    Args:
        x: A tensor of any shape and dtype.
        shape: Sizes whose product is `x.size`. One may be -1, for "the rest".

    Returns:
        A tensor of `shape`, in the dtype of `x`.
    """
    x = as_tensor("reshape", x)
    return run_kernel("Reshape", {"x": x}, {"shape": _resolved_shape("reshape", x._shape, shape)})


def expand_dims(x: TensorLike, axis: int = 0) -> Tensor:
    """Insert an axis of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: Its place in the result, from `-x.ndim - 1` to `x.ndim`. -1 puts it last.

    Returns:
        The values of `x`, with one axis more.
    """
    x = as_tensor("expand_dims", x)
    axis = axis_index("expand_dims", axis or 0, x.shape, extra=1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """Remove axes of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: One axis or several, which must have size 1. None removes all of that size.

    Returns:
        The values of `x`, without those axes.
    """
    x = as_tensor("squeeze", x)
    named = () if axis is None else axis_indices("squeeze", axis, x.shape)
    axes = named or [index for index, size in enumerate(x.shape) if size == 1]
    if not all(assume(x.shape[index] == 1) for index in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, [size for index, size in enumerate(x.shape) if index not in axes])


def transpose(x: TensorLike, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    """Reorder the axes.

    Args:
        x: A tensor of any shape and dtype.
        perm: For each axis of the result, the axis of `x` that it is. None reverses them.
        conjugate: Whether complex values are conjugated too.

    Returns:
        A tensor of the dtype of `x`, whose axis `i` has the size `x.shape[perm[i]]`.
    """
    x = as_tensor("transpose", x)
    if conjugate and x.dtype == "complex64":
        x = run_kernel("Conj", {"input": x})
    return run_kernel("Transpose", {"x": x}, {"perm": _permutation(x._shape, perm)})


def tile(x: TensorLike, reps: Sequence[int]) -> Tensor:
    """Repeat the whole of `x` along each axis.

    Args:
        x: Real numbers, bools or strings, of any shape.
        reps: The number of copies along each axis of `x`.

    Returns:
        A tensor of the dtype of `x`, whose axis `i` has the size `x.shape[i] * reps[i]`.

    >>> tf.tile([[1, 2]], (2, 2)).tolist()
    [[1.0, 2.0, 1.0, 2.0], [1.0, 2.0, 1.0, 2.0]]
    """
    x = operand("tile", x, (*REALS, "string"))
    return run_kernel("Tile", {"x": x}, {"reps": tile_counts(x.shape, reps)})


def repeat(x: TensorLike, repeats: int | Sequence[int] | Tensor, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis, with its copies side by side. `tile` repeats the whole.

    Args:
        x: A tensor of any shape and dtype.
        repeats: How many times, 0 or more: one count for all, or one for each slice.
        axis: The axis that grows. None flattens `x` first.

    Returns:
        A tensor of the dtype of `x`, whose `axis` is as long as the counts add up to.

    >>> tf.repeat([1, 2], 2).tolist(), tf.repeat([[1], [2]], [0, 2], axis=0).tolist()
    ([1.0, 1.0, 2.0, 2.0], [[2.0], [2.0]])
    """
    x, counts = as_tensor("repeat", x), integers("repeat", "repeats", repeats, minimum=0)
    if axis is None:
        x = reshape(x, (x.size,))
    axis = axis_index("repeat", axis or 0, x.shape)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, *counts, *after))
        return reshape(copies, (*before, size * counts[0], *after))
    if not assume(size == len(counts)):
        raise ShapeError(f"repeat: got {len(counts)} counts for axis {axis} of shape {x.shape}")
    return gather(x, np.repeat(np.arange(len(counts)), np.array(counts, int)), axis)


def broadcast_to(x: TensorLike, shape: Sequence[int]) -> Tensor:
    """Repeat `x` to fill `shape`, by NumPy's rules.

    Args:
        x: A tensor of any dtype. Each of its sizes is 1, or that of `shape`, matched from the end.
        shape: The result's sizes, with at least as many axes as `x`.

    Returns:
        A tensor of `shape`, in the dtype of `x`.
    """
    x, sizes = as_tensor("broadcast_to", x), integers("broadcast_to", "shape", shape, minimum=0)
    if not assume_same_shape(broadcast_shape("broadcast_to", x=x.shape, target=sizes), sizes):
        raise ShapeError(f"broadcast_to: cannot broadcast shape {x.shape} to {sizes}")
    return run_kernel("BroadcastTo", {"x": x}, {"shape": sizes})


def broadcast_args(s0: TensorLike, s1: TensorLike) -> Tensor:
    """Return the shape that two shapes broadcast to, or raise if they do not.

    Args:
        s0: A shape, as a vector of integers.
        s1: Another, which may differ in length.

    Returns:
        An int32 vector, as long as the longer of the two.
    """
    inputs = {"s0": index_operand("broadcast_args", s0), "s1": index_operand("broadcast_args", s1)}
    for name, shape in inputs.items():
        check_rank("broadcast_args", name, shape.shape, 1)
    return run_kernel("BroadcastArgs", inputs)


def ensure_shape(x: TensorLike, shape: Sequence[int | None]) -> Tensor:
    """Raise `ShapeError` unless `x` has `shape`.

    Args:
        x: A tensor of any shape and dtype.
        shape: A size for each axis, or None where any will do.

    Returns:
        `x` itself, as a tensor.
    """
    x = as_tensor("ensure_shape", x)
    pairs = zip(shape, x.shape, strict=False)
    if len(shape) != x.ndim or not all(
        wanted is None or assume(wanted == size) for wanted, size in pairs
    ):
        raise ShapeError(f"ensure_shape: expected shape {tuple(shape)}, got {x.shape}")
    return x
