"""The kernel that rewrites a part of a tensor, at the cost of that part if it works in place."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import arguments, copy_unless_same
from tapeflow.backends.native.codegen.values import Int


class Axis(NamedTuple):
    """An axis's size, and its strides in the tensor and in the new values."""

    size: int
    stride: int
    new_stride: int


@dataclass(frozen=True)
class PatchKernel:
    """In one task, copies `base`, and writes or `adds` new values at some of its `places`.

    Each place has an offset into the values, which is negative if it stays as it is. The values
    then go to all of its elements, which lie along the axes `within`.
    """

    dtype: str
    adds: bool
    places: tuple[Axis, ...]
    within: tuple[Axis, ...]

    def emit(self, k: Builder) -> None:
        (base, offsets, values, out), _ = arguments(k, [self.dtype, "int32", *[self.dtype] * 2], 0)
        copy_unless_same(base, out, _count((*self.places, *self.within)))
        *rows, last = self.within or [Axis(1, 1, 1)]
        for place in k.loop(0, _count(self.places)):
            offset = (offsets + place).index()
            with k.when(k.test(offset, ">", -1)):
                first = _moved(out, values + offset, self.places, place)
                for row in k.loop(0, _count(tuple(rows))):
                    self._write_row(k, *_moved(*first, tuple(rows), row), last)

    def _write_row(self, k: Builder, target: Pointer, source: Pointer, axis: Axis) -> None:
        for column, mask in k.vectors(0, axis.size):
            at = target + column * axis.stride
            new = (source + column * axis.new_stride).load(axis.new_stride, mask)
            at.store(at.load(axis.stride, mask) + new if self.adds else new, axis.stride, mask)


def _count(axes: tuple[Axis, ...]) -> int:
    return math.prod(axis.size for axis in axes)


def _moved(
    target: Pointer, source: Pointer, axes: tuple[Axis, ...], position: Int
) -> tuple[Pointer, Pointer]:
    for size, stride, new_stride in reversed(axes):
        index, position = position % size, position // size
        target, source = target + index * stride, source + index * new_stride
    return target, source
