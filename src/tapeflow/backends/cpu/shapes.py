"""Kernels that rearrange or repeat values."""

from collections.abc import Sequence

import numpy as np

from tapeflow.core.dtypes import Array, Computed, Shape
from tapeflow.core.errors import DTypeError
from tapeflow.core.kernel_registry import kernel
from tapeflow.core.memoizing import memoized
from tapeflow.kernels.checks import broadcast_shape, integers
from tapeflow.kernels.shapes import tile_counts


@kernel("Reshape")
def reshape(x: Array, *, shape: Sequence[int]) -> Computed:
    return x.reshape(shape)


@kernel("ExpandDims")
def expand_dims(input: Array, *, dim: int | None = 0) -> Computed:
    return np.expand_dims(input, dim or 0)


@kernel("Transpose")
def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Computed:
    return x.transpose(perm)


@kernel("BroadcastTo")
def broadcast_to(x: Array, *, shape: Sequence[int]) -> Computed:
    if x.flags.c_contiguous and x.dtype.kind == "f" and x.size:
        # What the gradient of every sum needs, in a fifth of the time.
        return np.ndarray(shape, x.dtype, x, 0, _spread(x.shape, x.strides, shape))
    return np.broadcast_to(x, shape)


@memoized
def _spread(shape: Shape, strides: Shape, target: Sequence[int]) -> Shape:
    """Return the strides of a broadcast, or raise if there is none."""
    np.broadcast_to(np.ndarray(shape, "V0"), target)
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(own)


@kernel("Tile")
def tile(x: Array, *, reps: Sequence[int]) -> Computed:
    if x.dtype.kind == "c":
        raise DTypeError("tile: complex64 is not supported")
    # With too few or too many counts, np.tile would silently pad them or the shape.
    return np.tile(x, tile_counts(x.shape, reps))


@kernel("BroadcastArgs")
def broadcast_args(s0: Array, s1: Array) -> Computed:
    first = integers("broadcast_args", "s0", s0, minimum=0)
    second = integers("broadcast_args", "s1", s1, minimum=0)
    return np.array(broadcast_shape("broadcast_args", s0=first, s1=second), np.int32)
