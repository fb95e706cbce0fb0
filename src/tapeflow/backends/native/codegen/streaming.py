"""Products that pass once over a matrix which is too large for the cache, and which changes.

A training step on a small batch has three: with the weights, with their transpose, and the gradient
whose epilogue updates them. Packing the weights would cost half as much as the product. So they are
walked along their rows where they lie, and the part that comes next is fetched meanwhile.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.tiles import edge_masks
from tapeflow.backends.native.codegen.values import Int, Vector

_LINE_ELEMENTS = 16
# Steps of the depth between two prefetches.
_RUN = 8

Masks = Sequence[Vector | None]


def tile_vectors(columns: int, target: Target) -> int:
    """Return a tile's width: what suits the registers, or one more if that leaves no edge."""
    vectors, best = math.ceil(columns / target.lanes), target.registers // 8
    return min(vectors, best + 1 if vectors % best and not vectors % (best + 1) else best)


class _Prefetcher:
    """Asks for some arrays' next rows, `length` elements of each, and `pace` elements at a time."""

    def __init__(
        self, k: Builder, starts: Sequence[Pointer], length: int, stride: Int, pace: float
    ) -> None:
        self._k, self._starts, self._length, self._stride = k, starts, length, stride
        self._pace = math.ceil(pace)
        self._row, self._column = k.index_variable(0), k.index_variable(0)

    def advance(self) -> None:
        k, row, column = self._k, self._row.value, self._column.value
        for start in self._starts:
            for ahead in range(0, self._pace, _LINE_ELEMENTS):
                (start + (row + column) + ahead).prefetch()
        is_inside = k.test(column + self._pace, "<", self._length)
        self._column.value = k.select(is_inside, column + self._pace, 0)
        self._row.value = k.select(is_inside, row, row + self._stride)


@dataclass(frozen=True)
class _StreamingKernel:
    """A task sums a strip of the columns on its stack, and then runs the epilogue row by row.

    That runs once for each element, so it may update in place. The depth of `a` is dense.
    """

    a: Operand
    b: Operand
    rows: int
    columns: Columns
    depth: int
    tile_rows: int
    tile_vectors: int
    epilogue: Epilogue

    def _panels(self, args: Arguments, strip: Int) -> Iterator[tuple[Int, Masks]]:
        """Yield the first column of each panel within a strip, and its vectors' masks."""
        k, (total, block) = args.k, self.columns
        assert isinstance(total, int)
        width = self.tile_vectors * k.lanes
        whole = k.minimum(total // width * width - strip * block, block)
        for column in k.loop(0, whole, width):
            yield column, [None] * self.tile_vectors
        if total % width:
            with k.when(k.test(whole, "<", block)):
                yield whole, edge_masks(k, total % width, self.tile_vectors)

    def _add_products(
        self,
        a: tuple[Pointer, Int],
        b: Pointer,
        masks: Masks,
        count: Int,
        sums: Pointer,
        ahead: _Prefetcher,
        *,
        resumes: bool,
    ) -> None:
        """Sum one tile over `count` steps. `a` is its first row and the distance to the next."""
        k = b.k
        places = [
            [sums + (row * self.columns.block + v * k.lanes) for v in range(len(masks))]
            for row in range(self.tile_rows)
        ]
        totals = [[k.variable(x.load() if resumes else k.constant(0)) for x in r] for r in places]

        def add(a_at: Pointer, b_at: Pointer) -> None:
            vectors = [(b_at + v * k.lanes).load(mask=mask) for v, mask in enumerate(masks)]
            for row, own in enumerate(totals):
                value = (a_at + row * a[1]).load(stride=0)
                for total, vector in zip(own, vectors, strict=True):
                    total.value = value.multiply_add(vector, total.value)

        run, width = min(_RUN, self.depth), self.tile_vectors * k.lanes
        for start in k.loop(0, count // run * run, run):
            ahead.advance()
            a_run, b_run = a[0] + start, b + start * width
            for step in range(run):
                add(a_run + step, b_run + step * width)
        if self.depth % run:
            for step in k.loop(count // run * run, count):
                add(a[0] + step, b + step * width)
        for row, own in zip(places, totals, strict=True):
            for place, total in zip(row, own, strict=True):
                place.store(total.value)

    def _finish(self, args: Arguments, row: Int, strip: Int, sums: Pointer) -> None:
        pointers = self.epilogue.at_row(args, row)
        for column, mask in args.block_vectors(self.columns, strip):
            total = (sums + (column - strip * self.columns.block)).load()
            self.epilogue.write(args, pointers, column, mask, total)


@dataclass(frozen=True)
class TallKernel(_StreamingKernel):
    """Many rows meet a small `b`, which is packed in panels. A task is one tile of rows."""

    # The large matrices: `a`, or what the epilogue reads. They have equal strides.
    streamed: tuple[Operand, ...]

    def emit(self, k: Builder) -> None:
        args, block = Arguments(k), self.columns.block
        tiles, width = math.ceil(self.rows / self.tile_rows), self.tile_vectors * k.lanes
        sums = k.scratch(self.tile_rows * block // k.lanes)
        is_a = self.streamed == (self.a,)
        length, runs = self.depth if is_a else block, block // width * max(self.depth // _RUN, 1)
        stride = args.row_step(self.streamed[0]) if self.streamed else 0
        for task in k.loop(k.begin, k.end):
            strip, wanted = task // tiles, task % tiles * self.tile_rows
            # The last tile moves up to overlap its neighbour, but finishes only its own rows.
            first = k.minimum(wanted, self.rows - self.tile_rows)
            following = [
                args.at_row(x, first + self.tile_rows) + (0 if is_a else strip * block)
                for x in self.streamed
            ]
            ahead = _Prefetcher(k, following, length, stride, self.tile_rows * length / runs)
            a = args.at_row(self.a, first), args.row_step(self.a)
            for column, masks in self._panels(args, strip):
                b = args.pointer(self.b) + (strip * block + column) * self.depth
                self._add_products(a, b, masks, self.depth, sums + column, ahead, resumes=False)
            for row in k.loop(wanted - first, self.tile_rows):
                self._finish(args, first + row, strip, sums + row * block)


@dataclass(frozen=True)
class WideKernel(_StreamingKernel):
    """A few rows meet a large `b`. A task is one strip, which goes down `b` a `band` at a time.

    Rows that lie far apart may share a set of the cache, so tiles read copies on the stack.
    """

    band: int

    def emit(self, k: Builder) -> None:
        args, block, band = Arguments(k), self.columns.block, self.band
        tiles, width = math.ceil(self.rows / self.tile_rows), self.tile_vectors * k.lanes
        height, stride = tiles * self.tile_rows, args.size(self.b.depth[0])
        sums = k.scratch(height * block // k.lanes)
        a, panel = k.scratch(height * band // k.lanes), k.scratch(band * self.tile_vectors)
        for strip in k.loop(k.begin, k.end):
            for position in k.loop(0, height * block, k.lanes):
                (sums + position).store(k.constant(0))
            for start in k.loop(0, self.depth, band):
                count = k.minimum(self.depth - start, band)
                for row in k.loop(0, height):
                    source = args.at_row(self.a, k.minimum(row, self.rows - 1)) + start
                    for at, mask in k.vectors(0, count, is_whole=self.depth % k.lanes == 0):
                        (a + (row * band + at)).store((source + at).load(mask=mask))
                b = args.pointer(self.b) + (start * stride + strip * block)
                ahead = _Prefetcher(k, [b + band * stride], block, stride, _RUN * width / tiles)
                for column, masks in self._panels(args, strip):
                    for step in k.loop(0, count):
                        for v, mask in enumerate(masks):
                            vector = (b + (step * stride + column) + v * k.lanes).load(mask=mask)
                            (panel + (step * width + v * k.lanes)).store(vector)
                    whole = [None] * len(masks)
                    for row in k.loop(0, height, self.tile_rows):
                        rows, totals = (a + row * band, band), sums + (row * block + column)
                        self._add_products(rows, panel, whole, count, totals, ahead, resumes=True)
            for row in k.loop(0, self.rows):
                self._finish(args, row, strip, sums + row * block)
