"""The kernels for eager matrix products. Every size is an argument, so no shape needs planning.

    out[part, *batch, row, column] = sum over that part of the depth of a[row, d] * b[d, column]

A task is a block of one matrix of `out`. How the blocks are cut does not change any sum's order.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import arguments, fill, get, put
from tapeflow.backends.native.codegen.shuffling import transposed
from tapeflow.backends.native.codegen.values import Int, Vector

BATCH_AXES = 3
TILE_ROWS = 6
DOT_ROWS = 4
# Strips of a transposed `a` that are packed together, so that each cache line is read once.
PACKED_STRIPS = 8
# Lines that are read side by side. More of them, at equal distances, crowd one set of the cache.
_TERMS_AT_ONCE = 8
# Likewise where they are long, and come from memory.
_ROWS_ADDED = 4
_PAGE_BYTES = 4096
Number = TypeVar("Number", int, Int)


class Sizes(NamedTuple, Generic[Number]):
    """A call's words after its arrays. Each batch axis follows, as its size and two strides."""

    rows: Number
    depth: Number
    columns: Number
    # Strides, in elements.
    a_row: Number
    a_depth: Number
    b_depth: Number
    b_column: Number
    # A task's share of each axis, and how much of the depth it keeps in cache at a time.
    row_block: Number
    column_block: Number
    part: Number
    depth_block: Number


class _Block(NamedTuple):
    """A task's corner of each matrix, and its sizes."""

    a: Pointer
    b: Pointer
    out: Pointer
    rows: Int
    depth: Int
    columns: Int
    # How many of the task's rows come after these.
    later_rows: Int = 0


class _Call:
    """The arrays are `a`, `b`, `out`, and the workspace of the thread that calls."""

    def __init__(self, k: Builder, dtype: str) -> None:
        count = len(Sizes._fields)
        self.k = k
        self._arrays, words = arguments(k, [dtype] * 4, count + 3 * BATCH_AXES)
        self.sizes = Sizes(*words[:count])
        self._batch = [words[start : start + 3] for start in range(count, len(words), 3)]

    def workspace(self) -> Pointer:
        k, spare = self.k, self._arrays[-1]
        address = k.select(k.test(k.workspace, "==", 0), k.address_of(spare.name), k.workspace)
        return Pointer(k, k.pointer_to(address), spare.dtype)

    def blocks(self) -> Iterator[_Block]:
        k, s = self.k, self.sizes
        down = (s.rows + s.row_block - 1) // s.row_block
        across = (s.columns + s.column_block - 1) // s.column_block
        for task in k.loop(k.begin, k.end):
            a, b, out, _ = self._arrays
            row, column = task // across % down * s.row_block, task % across * s.column_block
            matrix = task // (across * down)
            out += (matrix * s.rows + row) * s.columns + column
            for size, a_stride, b_stride in reversed(self._batch):
                a, b = a + matrix % size * a_stride, b + matrix % size * b_stride
                matrix //= size
            start = matrix * s.part
            yield _Block(
                a + (row * s.a_row + start * s.a_depth),
                b + (start * s.b_depth + column * s.b_column),
                out,
                k.minimum(s.rows - row, s.row_block),
                k.minimum(s.depth - start, s.part),
                k.minimum(s.columns - column, s.column_block),
            )


@dataclass(frozen=True)
class TiledProductKernel:
    """A block of `b` stays in the second-level cache, and a strip of `a` in the first.

    `b` is copied into panels one tile wide, from its "rows" or its "columns", whichever are dense.
    For a few rows of `a` that would not pay, and it is read "in place".
    """

    dtype: str
    tile_vectors: int
    b_source: Literal["rows", "columns", "in place"]
    # Whether the rows of `a` lie side by side, so that a strip would touch a line for each term.
    packs_a: bool

    def emit(self, k: Builder) -> None:
        call = _Call(k, self.dtype)
        s, width, panels = call.sizes, self.tile_vectors * k.lanes, call.workspace()
        for whole in call.blocks():
            for turn in k.loop(0, (whole.depth + s.depth_block - 1) // s.depth_block):
                start = turn * s.depth_block
                block = whole._replace(
                    a=whole.a + start * s.a_depth,
                    b=whole.b + start * s.b_depth,
                    depth=k.minimum(whole.depth - start, s.depth_block),
                )
                if self.b_source == "rows":
                    self._pack_rows(s, block, panels)
                elif self.b_source == "columns":
                    self._pack_columns(s, block, panels)
                if self.b_source != "in place":
                    block = block._replace(b=panels)
                strips = panels + s.depth_block * (s.column_block + width)
                for first in k.loop(0, block.rows, PACKED_STRIPS * TILE_ROWS):
                    group = _rows_of(s, block, first, PACKED_STRIPS * TILE_ROWS)
                    if self.packs_a:
                        self._pack_strips(s, group, strips)
                    for row in k.loop(0, group.rows, TILE_ROWS):
                        strip = _rows_of(s, group, row, TILE_ROWS)
                        if self.packs_a:
                            strip = strip._replace(a=_packed_strip(s, strips, row))
                        self._multiply(s, strip, start)

    def _pack_rows(self, s: Sizes[Int], block: _Block, panels: Pointer) -> None:
        k = panels.k
        width = self.tile_vectors * k.lanes
        for first in k.loop(0, block.depth, _TERMS_AT_ONCE):
            for column, masks in self._panels(k, block.columns):
                for term in k.loop(first, k.minimum(first + _TERMS_AT_ONCE, block.depth)):
                    source = block.b + (term * s.b_depth + column)
                    target = panels + (column * s.depth_block + term * width)
                    for vector, mask in enumerate(masks):
                        value = (source + vector * k.lanes).load(mask=mask)
                        (target + vector * k.lanes).store(value)

    def _pack_columns(self, s: Sizes[Int], block: _Block, panels: Pointer) -> None:
        k = panels.k
        width = self.tile_vectors * k.lanes
        for column in k.loop(0, _rounded_up(block.columns, width), k.lanes):
            lines = _lines(block.b, s.b_column, column, k.lanes, block.columns)
            target = panels + (column // width * width * s.depth_block + column % width)
            for term, mask in k.vectors(0, block.depth):
                square = transposed([(line + term).load(mask=mask) for line in lines])
                for step, vector in enumerate(square):
                    (target + (term + step) * width).store(vector)

    def _pack_strips(self, s: Sizes[Int], group: _Block, strips: Pointer) -> None:
        k = strips.k
        pitch = _rounded_up(TILE_ROWS, k.lanes)
        for first in k.loop(0, group.depth, _TERMS_AT_ONCE):
            for row in k.loop(0, group.rows, TILE_ROWS):
                strip = _packed_strip(s, strips, row)
                for lane in range(0, TILE_ROWS, k.lanes):
                    mask = k.first_lanes(group.rows - row - lane)
                    for term in k.loop(first, k.minimum(first + _TERMS_AT_ONCE, group.depth)):
                        value = (group.a + (term * s.a_depth + row + lane)).load(mask=mask)
                        (strip + (term * pitch + lane)).store(value)

    def _multiply(self, s: Sizes[Int], block: _Block, start: Int) -> None:
        k = block.a.k
        a_depth = _rounded_up(TILE_ROWS, k.lanes) if self.packs_a else 1
        # A last strip gets a lower tile, which repeats a row if it must.
        for height in range(2, TILE_ROWS + 1, 2):
            with k.when(k.test(_rounded_up(block.rows, 2), "==", height)):
                if self.packs_a:
                    lines = [block.a + row for row in range(height)]
                else:
                    lines = _lines(block.a, s.a_row, 0, height, block.rows)
                for column, edge in self._panels(k, block.columns):
                    sums = self._sums(s, block, lines, a_depth, column, edge)
                    self._store(s, block, sums, column, edge, start)

    def _sums(
        self,
        s: Sizes[Int],
        block: _Block,
        lines: Sequence[Pointer],
        a_depth: Int,
        column: Int,
        masks: Sequence[Vector | None],
    ) -> list[list[Vector]]:
        k = block.b.k
        if self.b_source == "in place":
            panel, b_depth = block.b + column, s.b_depth
        else:
            panel, b_depth = block.b + column * s.depth_block, self.tile_vectors * k.lanes
            masks = [None] * len(masks)
            for row in range(len(lines)):
                (block.out + (row * s.columns + column + b_depth - 1)).prefetch()
        sums = [[k.variable(k.constant(0, self.dtype)) for _ in masks] for _ in lines]
        for term in k.loop(0, block.depth):
            at = panel + term * b_depth
            weights = [(at + v * k.lanes).load(mask=mask) for v, mask in enumerate(masks)]
            for line, totals in zip(lines, sums, strict=True):
                value = get(line + term * a_depth)
                for weight, total in zip(weights, totals, strict=True):
                    total.value = value.multiply_add(weight, total.value)
        return [[total.value for total in totals] for totals in sums]

    def _store(
        self,
        s: Sizes[Int],
        block: _Block,
        sums: list[list[Vector]],
        column: Int,
        masks: Sequence[Vector | None],
        start: Int,
    ) -> None:
        """Store the first sums of the depth, and add the later ones."""
        k = block.out.k
        is_first = k.test(start, "==", 0)
        ways = [(is_first, masks, False), (k.test(start, "!=", 0), masks, True)]
        if masks[0] is not None:
            # AVX2's masked store is very slow on AMD's CPUs. So a ragged panel runs over into the
            # next rows, if this task writes all of those afterwards.
            room = k.select(k.test(block.columns, "==", s.columns), block.later_rows * s.columns, 0)
            lacking = k.select(k.test(room, "<", len(masks) * k.lanes), 1, 0)
            ways[:1] = [
                (k.test(start + lacking, "==", 0), [None] * len(masks), False),
                (k.emit(f"and i1 {is_first}, {k.test(lacking, '!=', 0)}"), masks, False),
            ]
        for condition, edge, adds in ways:
            with k.when(condition):
                for row, totals in enumerate(sums):
                    is_real = k.test(block.rows, ">", row) if row == len(sums) - 1 else "true"
                    with k.when(is_real):
                        for vector, (total, mask) in enumerate(zip(totals, edge, strict=True)):
                            at = block.out + (row * s.columns + column + vector * k.lanes)
                            at.store(at.load(mask=mask) + total if adds else total, mask=mask)

    def _panels(self, k: Builder, columns: Int) -> Iterator[tuple[Int, list[Vector | None]]]:
        """Yield each panel's first column. A ragged last one comes first, with its masks."""
        width = self.tile_vectors * k.lanes
        rest = columns % width
        with k.when(k.test(rest, "!=", 0)):
            yield columns - rest, [k.first_lanes(rest - n) for n in range(0, width, k.lanes)]
        for column in k.loop(0, columns - rest, width):
            yield column, [None] * self.tile_vectors


@dataclass(frozen=True)
class DotProductKernel:
    """For few columns. Both operands are dense along the depth, and the lanes run along it."""

    dtype: str

    def emit(self, k: Builder) -> None:
        call = _Call(k, self.dtype)
        s, zero = call.sizes, k.constant(0, self.dtype)
        for block in call.blocks():
            # From as many parts of the block, so that each is one long stream for the prefetcher.
            apart = (block.rows + DOT_ROWS - 1) // DOT_ROWS
            for first in k.loop(0, apart):
                rows = [k.minimum(first + n * apart, block.rows - 1) for n in range(DOT_ROWS)]
                lines = [block.a + row * s.a_row for row in rows]
                for column in k.loop(0, block.columns):
                    sums = [k.variable(zero) for _ in lines]
                    for term, mask in k.vectors(0, block.depth):
                        weights = (block.b + (column * s.b_column + term)).load(mask=mask)
                        for line, total in zip(lines, sums, strict=True):
                            new = (line + term).load(mask=mask).multiply_add(weights, total.value)
                            total.value = new if mask is None else mask.select(new, total.value)
                    for row, total in zip(rows, sums, strict=True):
                        place = block.out + (row * s.columns + column)
                        put(place, total.value.across_lanes(operator.add))


@dataclass(frozen=True)
class RowProductKernel:
    """For few rows. Each is a sum of the rows of `b`, which are read from end to end."""

    dtype: str

    def emit(self, k: Builder) -> None:
        call = _Call(k, self.dtype)
        s = call.sizes
        for block in call.blocks():
            # In the workspace until they are done, as threads would share the lines at the ends.
            sums = call.workspace()
            # Half a page from `b`: a load waits for a store that has the same place in its page.
            distance = k.address_of(block.b.name) - k.address_of(sums.name) + _PAGE_BYTES // 2
            skipped = distance % _PAGE_BYTES // 64 * 64
            sums = Pointer(k, k.pointer_to(k.address_of(sums.name) + skipped), self.dtype)
            fill(sums, block.rows * s.column_block, 0)
            whole = block.depth - block.depth % _ROWS_ADDED
            for first, end, count in ((0, whole, _ROWS_ADDED), (whole, block.depth, 1)):
                for term in k.loop(first, end, count):
                    self._add_terms(s, block, [term + n for n in range(count)], sums)
            for row in k.loop(0, block.rows):
                for column, mask in k.vectors(0, block.columns):
                    total = (sums + (row * s.column_block + column)).load()
                    (block.out + (row * s.columns + column)).store(total, mask=mask)

    def _add_terms(self, s: Sizes[Int], block: _Block, terms: list[Int], sums: Pointer) -> None:
        k, lines = sums.k, [block.b + term * s.b_depth for term in terms]
        for row in k.loop(0, block.rows):
            values = [get(block.a + (row * s.a_row + term * s.a_depth)) for term in terms]
            for column, mask in k.vectors(0, block.columns):
                total = (lines[0] + column).load(mask=mask) * values[0]
                for line, value in zip(lines[1:], values[1:], strict=True):
                    total = (line + column).load(mask=mask).multiply_add(value, total)
                at = sums + (row * s.column_block + column)
                at.store(at.load() + total)


def _rows_of(s: Sizes[Int], block: _Block, first: Int, most: int) -> _Block:
    rows = block.a.k.minimum(block.rows - first, most)
    return block._replace(
        a=block.a + first * s.a_row,
        out=block.out + first * s.columns,
        rows=rows,
        later_rows=block.later_rows + block.rows - first - rows,
    )


def _packed_strip(s: Sizes[Int], strips: Pointer, row: Int) -> Pointer:
    return strips + row // TILE_ROWS * s.depth_block * _rounded_up(TILE_ROWS, strips.k.lanes)


def _lines(corner: Pointer, stride: Int, first: Int, count: int, end: Int) -> list[Pointer]:
    """Return the starts of `count` lines. The last line before `end` stands in for any after it."""
    return [corner + corner.k.minimum(first + n, end - 1) * stride for n in range(count)]


def _rounded_up(number: Int, step: int) -> Int:
    return (number + step - 1) // step * step
