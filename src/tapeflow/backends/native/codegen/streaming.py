"""Products that pass once over a matrix which is too large for the cache, and which changes.

A training step on a small batch has three: with the weights, with their transpose, and the gradient
whose epilogue updates them. Packing the weights would cost half as much as the product. So they are
walked along their rows where they lie, and the part that comes next is fetched meanwhile.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import fill
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.tiles import LINE_ELEMENTS, Masks, edge_masks
from tapeflow.backends.native.codegen.values import Int, Vector

# Steps of the depth between two prefetches. Twice as many are no faster.
_RUN = 4
# Rows of a large `b` that a strip takes at once. On Adam steps, 32 beat both 24 and 64.
_BAND = 32


def tile_vectors(columns: int, target: Target) -> int:
    """Return a tile's width: what suits the registers, or one more if that leaves no edge."""
    vectors, best = math.ceil(columns / target.lanes), target.tile_vectors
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
            for ahead in range(0, self._pace, LINE_ELEMENTS):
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
        b: Callable[[Int], list[Vector]],
        count: Int,
        sums: Sequence[Pointer],
        ahead: _Prefetcher,
        *,
        resumes: bool,
    ) -> None:
        """Sum one tile over `count` steps of the depth, for each of which `b` gives a row.

        `a` is its first row and the distance to the next, and `sums` are its first row's vectors.
        """
        k, run = a[0].k, min(_RUN, self.depth)
        width = self.tile_vectors * k.lanes
        places = [[x + row * width for x in sums] for row in range(self.tile_rows)]
        totals = [[k.variable(x.load() if resumes else k.constant(0)) for x in r] for r in places]

        def add(step: Int) -> None:
            vectors = b(step)
            for row, own in enumerate(totals):
                value = (a[0] + step + row * a[1]).load(stride=0)
                for total, vector in zip(own, vectors, strict=True):
                    total.value = value.multiply_add(vector, total.value)

        for start in k.loop(0, count // run * run, run):
            ahead.advance()
            for step in range(run):
                add(start + step)
        if self.depth % run:
            for rest in k.loop(count // run * run, count):
                add(rest)
        for place, total in zip(chain(*places), chain(*totals), strict=True):
            place.store(total.value)

    def _finish(self, args: Arguments, row: Int, strip: Int, sums: Pointer, height: int) -> None:
        """Run the epilogue on one row of `sums`, which has the axes (panels, height, width)."""
        pointers, lanes = self.epilogue.at_row(args, row), args.k.lanes
        for column, masks in self._panels(args, strip):
            for v, mask in enumerate(masks):
                total = (sums + column * height + v * lanes).load()
                place = strip * self.columns.block + column + v * lanes
                self.epilogue.write(args, pointers, place, mask, total)


def _vectors(start: Pointer, masks: Masks) -> list[Pointer]:
    return [start + v * start.k.lanes for v in range(len(masks))]


def _row_of(
    matrix: Pointer, stride: Int, masks: Masks, copy: tuple[Pointer, int] | None, step: Int
) -> list[Vector]:
    """Load a row of a panel, and store it in the panel's `copy` if there is one."""
    places = _vectors(matrix + step * stride, masks)
    vectors = [place.load(mask=mask) for place, mask in zip(places, masks, strict=True)]
    if copy is not None:
        for place, vector in zip(_vectors(copy[0] + step * copy[1], masks), vectors, strict=True):
            place.store(vector)
    return vectors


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
                panel = args.pointer(self.b) + (strip * block + column) * self.depth
                b = partial(_row_of, panel, width, masks, None)
                totals = _vectors(sums + column * self.tile_rows, masks)
                self._add_products(a, b, self.depth, totals, ahead, resumes=False)
            for row in k.loop(wanted - first, self.tile_rows):
                self._finish(args, first + row, strip, sums + row * width, self.tile_rows)


@dataclass(frozen=True)
class WideKernel(_StreamingKernel):
    """A few rows meet a large `b`. A task is one strip, which goes down `b` a band at a time.

    Rows that lie far apart may share a set of the cache, so tiles read copies on the stack.
    """

    def emit(self, k: Builder) -> None:
        args, block, band = Arguments(k), self.columns.block, _BAND
        tiles, width = math.ceil(self.rows / self.tile_rows), self.tile_vectors * k.lanes
        height, stride = tiles * self.tile_rows, args.size(self.b.depth[0])
        sums = k.scratch(height * block // k.lanes)
        a, panel = k.scratch(height * band // k.lanes), k.scratch(band * self.tile_vectors)
        for strip in k.loop(k.begin, k.end):
            fill(sums, height * block, 0)
            for start in k.loop(0, self.depth, band):
                count = k.minimum(self.depth - start, band)
                for row in k.loop(0, height):
                    line = args.at_row(self.a, k.minimum(row, self.rows - 1)) + start
                    for at, mask in k.vectors(0, count, is_whole=self.depth % k.lanes == 0):
                        (a + (row * band + at)).store((line + at).load(mask=mask))
                b = args.pointer(self.b) + (start * stride + strip * block)
                ahead = _Prefetcher(k, [b + band * stride], block, stride, _RUN * width / tiles)
                for column, masks in self._panels(args, strip):
                    # The first tile makes the copy, while it has loads and stores to spare.
                    copying = partial(_row_of, b + column, stride, masks, (panel, width))
                    copied = partial(_row_of, panel, width, [None] * len(masks), None)
                    others = (
                        (row, copied) for row in k.loop(self.tile_rows, height, self.tile_rows)
                    )
                    for row, source in chain([(0, copying)], others):
                        totals = _vectors(sums + (column * height + row * width), masks)
                        rows = a + row * band, band
                        self._add_products(rows, source, count, totals, ahead, resumes=True)
            for row in k.loop(0, self.rows):
                self._finish(args, row, strip, sums + row * width, height)
