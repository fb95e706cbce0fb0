"""Finding a thread's elements in strided views."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Int, Value
from tapeflow.compiler.fusion.views import POSITION, Buffer, View, merged_axes
from tapeflow.core.dtypes import Shape


class Computed(Buffer, ABC):
    """A buffer with no memory behind it."""

    @abstractmethod
    def load(self, offset: Value, width: int) -> Value: ...


class Cursor(NamedTuple):
    """A place in a buffer: one element, or the first of a vector's, which are `spacing` apart."""

    shader: Shader
    buffer: Buffer
    offset: Int
    # Whether the offset is sure to be a multiple of a vector's lanes.
    is_aligned: bool
    spacing: int = 0

    def moved(self, count: Int, stride: int) -> Cursor:
        if not stride or (isinstance(count, int) and not count):
            return self
        offset = self.offset + count * self.shader.stride(stride)
        return self._replace(offset=offset, is_aligned=self.is_aligned and stride % LANES == 0)

    def load(self, width: int = 1) -> Value:
        if width == 1 or not self.spacing:
            return self._read(self.offset).splat(width)
        if self._is_vector:
            return self._read(self.offset, width)
        lanes = [self._read(offset) for offset in self._lane_offsets()]
        return self.shader.let(f"vec4({', '.join(map(str, lanes))})", lanes[0].dtype, width)

    def store(self, value: Value) -> None:
        memory = self.shader.memory(self.buffer)
        if value.width == 1 or self._is_vector:
            memory.store(self.offset, value)
        else:
            for lane, offset in enumerate(self._lane_offsets()):
                memory.store(offset, value.lane(lane))

    @property
    def _is_vector(self) -> bool:
        return self.is_aligned and self.spacing == 1 and self.buffer.dtype != POSITION

    def _read(self, offset: Int, width: int = 1) -> Value:
        if self.buffer.dtype == POSITION:
            return self.shader.let(f"i32({offset})")
        if isinstance(self.buffer, Computed):
            return self.buffer.load(self.shader.let(f"i32({offset})"), width)
        return self.shader.memory(self.buffer).load(offset, width)

    def _lane_offsets(self) -> list[Int]:
        spacing = self.shader.stride(self.spacing)
        return [self.offset, *(self.offset + spacing * lane for lane in range(1, LANES))]


Cursors: TypeAlias = Mapping[View, Cursor]


def starts(shader: Shader, views: Iterable[View]) -> Cursors:
    """Return a cursor at the first element of each view."""
    return {
        view: Cursor(
            shader, view.buffer, view.offset and shader.word(view.offset), view.offset % LANES == 0
        )
        for view in views
    }


class Walk:
    """The axes `first` to `last` of several views, as a row of `count` items.

    An item is a vector if the walk `may_widen` and no vector would run over the end of an axis.
    """

    def __init__(
        self,
        shape: Shape,
        views: Iterable[View],
        first: int = 0,
        last: int | None = None,
        *,
        may_widen: bool = False,
    ) -> None:
        self._views, axes = (
            list(dict.fromkeys(views)),
            slice(first, len(shape) if last is None else last),
        )
        runs = merged_axes(shape[axes], [view.strides[axes] for view in self._views])
        # From each view's element to the next.
        self.steps = runs[-1][1] if runs else (0,) * len(self._views)
        self.width = LANES if may_widen and runs and runs[-1][0] % LANES == 0 else 1
        if self.width > 1:
            runs[-1] = runs[-1][0] // LANES, tuple(step * LANES for step in self.steps)
        self._runs = runs
        self.count = math.prod(size for size, _ in runs)

    def to(self, index: Value, cursors: Cursors) -> Cursors:
        """Return the cursors, moved on to an item."""
        moved = dict(cursors)
        for number, (size, strides) in reversed(list(enumerate(self._runs))):
            position = index
            if number:
                extent = index.shader.size(size)
                position, index = index % extent, index // extent
            for view, stride in zip(self._views, strides, strict=True):
                moved[view] = moved[view].moved(position, stride)
        if self.width > 1:
            for view, step in zip(self._views, self.steps, strict=True):
                moved[view] = moved[view]._replace(spacing=step)
        return moved
