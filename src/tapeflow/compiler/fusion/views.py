"""Strided views of a plan's buffers. Most changes of shape are only a new view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tapeflow.compiler.fusion.constants import Constant, Strided
from tapeflow.core.dtypes import STORED_DTYPES, Shape
from tapeflow.core.varying import typical
from tapeflow.kernels.striding import Run, run_of

# The dtype of an operand that reads as its own offset.
POSITION = "position"


@dataclass(eq=False)
class Buffer:
    """A dense array. It lives in the arena, unless it is `is_external` or a `constant`."""

    shape: Shape
    dtype: str
    # An array of its own in each call: an input, an output, or what a NumPy kernel reads or makes.
    is_external: bool = False
    # For a buffer that only changes with the weights: how its values are made from theirs.
    constant: Constant | None = None
    # A loop or a branch knows it by its address, so it stays dense and where it is.
    is_pinned: bool = False
    # It has no memory of its own: control steps say where it is.
    is_pointer: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * STORED_DTYPES[self.dtype].itemsize

    @property
    def is_in_arena(self) -> bool:
        return not (self.is_external or self.is_pointer or self.constant)

    def whole(self) -> View:
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return View.of(self, list(zip(self.shape, strides, strict=True)), 0)


class View(NamedTuple):
    """Strides and offset count elements. An axis of size 1 has stride 0, so views compare."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, buffer: Buffer, axes: Sequence[tuple[int, int]], offset: int) -> View:
        strides = tuple(0 if size == 1 else stride for size, stride in axes)
        return cls(buffer, tuple(size for size, _ in axes), strides, offset)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * STORED_DTYPES[self.buffer.dtype].itemsize

    @property
    def start(self) -> int:
        """The offset as code takes it: in bytes, or for positions the first one."""
        dtype = self.buffer.dtype
        return self.offset * (1 if dtype == POSITION else STORED_DTYPES[dtype].itemsize)

    def with_axes(self, axes: Sequence[tuple[int, int]], skip: int = 0) -> View:
        return View.of(self.buffer, axes, self.offset + skip)

    def as_constant(self) -> Strided:
        """Describe the values of a view of a constant buffer."""
        assert self.buffer.constant is not None
        return Strided(self.buffer.constant, self.shape, self.strides, self.offset)

    def permuted(self, order: Sequence[int]) -> View:
        axes = self.axes
        return self.with_axes([axes[axis] for axis in order])

    def transposed(self) -> View:
        """Swap the last two axes."""
        *outer, rows, columns = self.axes
        return self.with_axes([*outer, columns, rows])

    def memory_order(self) -> list[int]:
        """Return the axes, from the one with the longest stride to the one with the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -typical(self.strides[axis]))

    def broadcast(self, shape: Shape) -> View:
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return self.with_axes(list(zip(shape, strides, strict=True)))

    def sliced(self, *slices: slice) -> View:
        """Slice the leading axes, as NumPy does."""
        axes, skip = self.axes, 0
        for axis, cut in enumerate(slices):
            (start, length, step), stride = taken_by(cut, self.shape[axis]), self.strides[axis]
            axes[axis] = (length, stride * step)
            skip += start * stride if length else 0
        return self.with_axes(axes, skip)

    def reshaped(self, shape: Shape) -> View | None:
        """Return the same elements in another shape, or None if strides cannot express that."""
        runs = [(size, stride) for size, (stride,) in merged_axes(self.shape, [self.strides])]
        axes, left, stride = [], 1, 0
        for size in reversed(shape):
            if size != 1 and left == 1 and runs:
                left, stride = runs.pop()
            # Giving up is right at any size, so only going on needs a guard.
            if size == 0 or typical(left) % typical(size) or left % size:
                return None
            axes.append((size, stride))
            left, stride = left // size, stride * size
        return self.with_axes(axes[::-1])


def taken_by(cut: slice, size: int) -> Run:
    return run_of(size, cut.start, cut.stop, cut.step or 1)


def positions(shape: Shape) -> View:
    """Return a view whose elements are their own flat indices, with no memory behind it."""
    return Buffer(shape, POSITION).whole()


def are_nested(axes: Sequence[tuple[int, int]]) -> bool:
    """Whether each axis steps forwards over all that those with shorter strides reach."""
    reach = 0
    for stride, size in sorted((stride, size) for size, stride in axes if size > 1):
        if stride <= reach:
            return False
        reach += (size - 1) * stride
    return True


def merged_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> list[tuple[int, tuple[int, ...]]]:
    """Return the fewest axes that walk several views alike, as (size, stride in each view)."""
    result: list[tuple[int, tuple[int, ...]]] = []
    for axis, size in enumerate(shape):
        steps = tuple(view_strides[axis] for view_strides in strides)
        if result and result[-1][1] == tuple(step * size for step in steps) and size != 1:
            result[-1] = (result[-1][0] * size, steps)
        elif size != 1:
            result.append((size, steps))
    return result
