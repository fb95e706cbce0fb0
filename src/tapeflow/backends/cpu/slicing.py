"""Kernels that cut and join tensors."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tapeflow.backends.cpu.conversion import convert
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Computed, Shape, joined_dtype
from tapeflow.core.kernel_registry import kernel
from tapeflow.core.memoizing import memoized
from tapeflow.kernels.checks import Axes, axis_indices
from tapeflow.kernels.slicing import (
    CutShortError,
    margins,
    mirror_margins,
    slice_bounds,
    split_sizes,
)


@kernel("Slice")
def take_slice(x: Array, *, begin: Sequence[int], size: Sequence[int] | None = None) -> Computed:
    slices = _slices(x.shape, begin, size)
    return x[slices] if x.ndim else x


@memoized
def _slices(shape: Shape, begin: Sequence[int], size: Sequence[int] | None) -> tuple[slice, ...]:
    bounds = zip(*slice_bounds(shape, begin, size), strict=True)
    return tuple(slice(start, start + taken) for start, taken in bounds)


@kernel("SliceStart")
def slice_start(start: Array, *, span: int, size: int) -> Computed:
    """Count `start` from the front, if `[start:start + span]` takes as many of `size` values."""
    firsts = list(map(int, start.flat))
    for first in firsts:
        # A slice that starts from the end must stop before 0, which would mean the front.
        if not (0 <= first <= size - span or -size <= first < -span):
            raise CutShortError(
                f"a slice {first}:{first + span} that does not fit in an axis of size {size}"
            )
    return np.array([n + size if n < 0 else n for n in firsts], np.int32).reshape(start.shape)


@kernel("PadV2")
def pad(x: Array, *, paddings: Sequence[Sequence[int]], constant_value: float = 0) -> Computed:
    shape, inside = _padded(x.shape, paddings)
    padded = np.full(shape, constant_value, x.dtype) if constant_value else np.zeros(shape, x.dtype)
    padded[inside] = x
    return padded


@memoized
def _padded(shape: Shape, paddings: Sequence[Sequence[int]]) -> tuple[Shape, tuple[slice, ...]]:
    axes = list(zip(shape, margins("pad", "paddings", paddings, shape), strict=True))
    inside = tuple(slice(before, before + size) for size, (before, _) in axes)
    return tuple(size + sum(pair) for size, pair in axes), inside


@kernel("MirrorPad")
def mirror_pad(x: Array, *, paddings: Sequence[Sequence[int]], mode: str) -> Computed:
    pairs = mirror_margins(x.shape, paddings, mode)
    if not x.ndim:
        return x
    return np.pad(x, np.array(pairs), "reflect" if mode == "reflect" else "symmetric")


@kernel("Reverse")
def reverse(x: Array, *, dims: Axes = None) -> Computed:
    return np.flip(x, axis_indices("reverse", dims, x.shape)) if x.ndim else x


@kernel("Concat")
def concat(tensors: list[Array], *, axis: int = 0) -> Computed:
    return np.concatenate(_alike("concat", tensors), axis or 0)


@kernel("SplitV")
def split(x: Array, *, num_or_size_splits: int | Sequence[int], axis: int = 0) -> list[Array]:
    axis, sizes = split_sizes(x.shape, num_or_size_splits, axis)
    return np.split(x, list(accumulate(sizes[:-1])), axis)


@kernel("Pack")
def pack(tensors: list[Array], *, axis: int = 0) -> Computed:
    return np.stack(_alike("stack", tensors), axis or 0)


@kernel("Unpack")
def unpack(value: Array, *, axis: int = 0) -> list[Array]:
    parts = np.moveaxis(value, axis or 0, 0)
    return [parts[index, ...] for index in range(len(parts))]


def _alike(op: str, parts: list[Array]) -> list[Array]:
    if len({x.dtype for x in parts}) == 1:
        return parts
    deciding = [x for x in parts if x.size] or parts
    dtype = joined_dtype(op, [DTYPE_NAMES[x.dtype] for x in deciding])
    return [convert(x, dtype) for x in parts]
