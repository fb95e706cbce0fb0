"""Kernels that write rows at given positions, and that find the first index out of range."""

from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import (
    arguments,
    copy_unless_same,
    fill,
    get,
    get_wide,
    holds,
    put,
)
from tapeflow.backends.native.codegen.values import Int


@dataclass(frozen=True)
class ScatterKernel:
    """In one task, copies `base`, and writes or `adds` each row to it in turn.

    A row whose position is negative is left out. A row that `is_narrow` goes element by element.
    """

    dtype: str
    adds: bool
    is_narrow: bool

    def emit(self, k: Builder) -> None:
        dtypes = [self.dtype, "int32", self.dtype, self.dtype]
        (base, positions, rows, out), (size, count, width) = arguments(k, dtypes, 3)
        copy_unless_same(base, out, size)
        for row in k.loop(0, count):
            position = (positions + row).index()
            with k.when(k.test(position, ">", -1)):
                self._write(k, rows + row * width, out + position * width, width)

    def _write(self, k: Builder, row: Pointer, target: Pointer, width: Int) -> None:
        if self.is_narrow:
            for column in k.loop(0, width):
                new = get(row + column)
                put(target + column, new + get(target + column) if self.adds else new)
            return
        for column, mask in k.vectors(0, width):
            new, place = (row + column).load(mask=mask), target + column
            place.store(new + place.load(mask=mask) if self.adds else new, mask=mask)


@dataclass(frozen=True)
class WideSumKernel:
    """In one task, adds narrow rows in double precision. The totals lie after the result."""

    def emit(self, k: Builder) -> None:
        dtypes = ["int32", "float32", "float32"]
        (positions, rows, out), (size, count, width) = arguments(k, dtypes, 3)
        totals = out + size
        fill(totals, size * 2, 0)
        for row in k.loop(0, count):
            position = (positions + row).index()
            with k.when(k.test(position, ">", -1)):
                for column in k.loop(0, width):
                    total = totals + (position * width + column) * 2
                    put(total, get_wide(total) + get(rows + row * width + column).to("float64"))
        for place in k.loop(0, size):
            put(out + place, get_wide(totals + place * 2).to("float32"))


@dataclass(frozen=True)
class FirstWrongKernel:
    """In one task, reports 1 and the first row of `values` that is flagged, or else 0."""

    def emit(self, k: Builder) -> None:
        (flags, values, report), (count, depth) = arguments(k, ["int32"] * 3, 2)
        report.store_index(0)
        start, done = k.index_variable(0), k.label()
        search = k.label()
        for position in k.loop(0, count - (k.lanes - 1), k.lanes):
            k.jump_if(k.any_lane((flags + position).load().to("bool")), search)
            start.value = start.value + k.lanes
        k.place(search)
        for row in k.loop(start.value, count):
            with k.when(holds(get(flags + row).to("bool")), rare=True):
                report.store_index(1)
                for place in k.loop(0, depth):
                    (report + place + 1).store_index((values + row * depth + place).index())
                k.jump_if("true", done)
        k.place(done)
