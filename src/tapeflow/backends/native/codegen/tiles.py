"""A block of sums held in registers, which convolutions and matrix products share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector
from tapeflow.compiler.fusion.views import POSITION

# For each vector of a tile, the lanes that have a column, or None if all do.
Masks = Sequence[Vector | None]
LINE_ELEMENTS = 16
# A costlier epilogue runs in a loop over the rows: written out, it would mostly add compile time.
_LONGEST_UNROLLED_EPILOGUE = 14


class Tile:
    """`rows` rows from `first_row`, by one vector for each of `masks` from `column`.

    `is_even` says of an operand that it keeps the tile's rows at equal distances. Any rows
    after `last_row` repeat that one.
    """

    def __init__(
        self,
        args: Arguments,
        first_row: Int,
        rows: int,
        column: Int,
        masks: Masks,
        is_even: Callable[[Operand], bool],
        last_row: Int | None = None,
    ) -> None:
        self._last_row = last_row
        self._args, self._first_row, self._rows = args, first_row, rows
        self._column, self._masks, self._is_even = column, masks, is_even
        k = args.k
        self._sums = [[k.variable(k.constant(0)) for _ in masks] for _ in range(rows)]

    def add_product(self, row: int, vector: int, a: Vector, b: Vector) -> None:
        total = self._sums[row][vector]
        total.value = a.multiply_add(b, total.value)

    def row_pointers(self, operand: Operand) -> list[Pointer]:
        first = self._args.at_row(operand, self._first_row)
        return [self._pointer(operand, first, row) for row in range(self._rows)]

    def prefetch(self, epilogue: Epilogue, column: Int, count: int) -> None:
        """Ask for the lines of `count` columns that the epilogue will touch.

        Stores finish in order, so each would wait in turn for a line that another core holds.
        """
        stored = {operand for operand, _ in epilogue.stores}
        for operand in (x for x in epilogue.operands if x.rows and x.column == 1):
            if operand.dtype != POSITION:
                for row, last in product(
                    self.row_pointers(operand), range(count, 0, -LINE_ELEMENTS)
                ):
                    (row + column + (last - 1)).prefetch_now(is_store=operand in stored)

    def add_products(
        self, values: Sequence[Pointer], weights: Sequence[Vector], fold: int = 1
    ) -> None:
        """Add each row's one value, or its `fold` values over and over, times each vector."""
        for row, pointer in enumerate(values):
            value = pointer.load(stride=0) if fold == 1 else _repeated(pointer, fold)
            for vector, weight in enumerate(weights):
                self.add_product(row, vector, value, weight)

    def start_from(self, memory: Pointer) -> None:
        for index, total in enumerate(chain(*self._sums)):
            total.value = (memory + index * self._args.k.lanes).load()

    def store_to(self, memory: Pointer) -> None:
        for index, total in enumerate(chain(*self._sums)):
            (memory + index * self._args.k.lanes).store(total.value)

    def unfold(self, fold: int, column: Int, masks: Masks) -> None:
        """Add up each `fold` neighbouring lanes, which leaves the tile these columns."""
        for totals in self._sums:
            sums = _neighbours_added([total.value for total in totals], fold)
            totals[:] = [self._args.k.variable(value) for value in sums[: len(masks)]]
        self._column, self._masks = column, masks

    def add_to(self, memory: Pointer) -> None:
        for index, total in enumerate(chain(*self._sums)):
            place = memory + index * self._args.k.lanes
            place.store(place.load() + total.value)

    def finish(self, epilogue: Epilogue) -> None:
        """Run the epilogue while the sums are in registers, which saves a pass over the output."""
        k = self._args.k
        if epilogue.formula.cost <= _LONGEST_UNROLLED_EPILOGUE:
            first = epilogue.at_row(self._args, self._first_row)
            for row, totals in enumerate(self._sums):
                self._write(epilogue, first, row, [total.value for total in totals])
            return
        spilled = k.scratch(self._rows * len(self._masks))
        self.store_to(spilled)
        self.finish_from(spilled, epilogue)

    def finish_from(self, memory: Pointer, epilogue: Epilogue) -> None:
        """Run the epilogue on sums that lie in memory, row after row."""
        k, width = self._args.k, len(self._masks)
        first = epilogue.at_row(self._args, self._first_row)
        for row in k.loop(0, self._rows):
            sums = [(memory + (row * width + v) * k.lanes).load() for v in range(width)]
            self._write(epilogue, first, row, sums)

    def _write(
        self, epilogue: Epilogue, first: dict[Operand, Pointer], row: Int, sums: list[Vector]
    ) -> None:
        pointers = {operand: self._pointer(operand, at, row) for operand, at in first.items()}
        for vector, (total, mask) in enumerate(zip(sums, self._masks, strict=True)):
            column = self._column + vector * self._args.k.lanes
            epilogue.write(self._args, pointers, column, mask, total)

    def _pointer(self, operand: Operand, first: Pointer, row: Int) -> Pointer:
        if self._last_row is not None and row != 0:
            row = self._args.k.minimum(row, self._last_row)
        if row == 0 or len(operand.rows) <= 1 or self._is_even(operand):
            return first + row * self._args.row_step(operand)
        return self._args.at_row(operand, self._first_row + row)


class TiledRows:
    """What the kernels share that cut each batch's `rows` into tiles of `tile_rows`."""

    rows: Size
    tile_rows: int

    def _tiles(self, args: Arguments) -> Int:
        return (args.size(self.rows) + self.tile_rows - 1) // self.tile_rows

    def _first_row(self, args: Arguments, batch: Int, number: Int) -> Int:
        # The last tile moves up to overlap its neighbour, so that no code for fewer rows is
        # needed. Both write the same values there.
        rows = args.size(self.rows)
        return batch * rows + args.k.minimum(number * self.tile_rows, rows - self._height(args))

    def _tile(self, args: Arguments, first_row: Int, column: Int, masks: Masks) -> Tile:
        last_row = self._height(args) - 1 if self._may_be_short() else None
        return Tile(args, first_row, self.tile_rows, column, masks, self._is_even, last_row)

    def _may_be_short(self) -> bool:
        """Whether the rows may be fewer than a tile's, which then repeats the last of them."""
        return not isinstance(self.rows, int)

    def _height(self, args: Arguments) -> Int:
        if self._may_be_short():
            return args.k.minimum(args.size(self.rows), self.tile_rows)
        return self.tile_rows

    def _is_even(self, operand: Operand) -> bool:
        """Whether every tile's rows lie within the operand's innermost axis of rows."""
        sizes = (self.rows, operand.rows[-1][0])
        return all(isinstance(size, int) and size % self.tile_rows == 0 for size in sizes)


def _neighbours_added(vectors: list[Vector], count: int) -> list[Vector]:
    """Return the sums of each `count` lanes, in order. Lanes after the last sum are arbitrary."""
    lanes = vectors[0].k.lanes

    def halved(vectors: list[Vector], evens: Sequence[int]) -> list[Vector]:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        return [a.shuffled(b, evens) + a.shuffled(b, [n + 1 for n in evens]) for a, b in pairs]

    # A shuffle within groups of four lanes is cheaper, so the order is put right only afterwards.
    within = [start + n for start in range(0, lanes, 4) for n in (0, 2, lanes, lanes + 2)]
    places = list(range(lanes))
    for _ in range(min(count, 4).bit_length() - 1):
        vectors, both = halved(vectors, within), [*places, *(lanes + n for n in places)]
        places = [both[n] // 2 for n in within]
    vectors = [x.shuffled(x, [places.index(n) for n in range(lanes)]) for x in vectors]
    for _ in range((count // 4).bit_length() - 1):
        vectors = halved(vectors, range(0, 2 * lanes, 2))
    return vectors


def _repeated(pointer: Pointer, count: int) -> Vector:
    """Load a few values into every part of a vector, which takes one instruction."""
    k, few = pointer.k, f"<{count} x float>"
    values = k.emit(f"load {few}, ptr {pointer.name}, align 4")
    order = ", ".join(f"i32 {lane % count}" for lane in range(k.lanes))
    spread = f"shufflevector {few} {values}, {few} poison, <{k.lanes} x i32> <{order}>"
    return Vector(k, k.emit(spread), "float32")


def edge_masks(k: Builder, columns: Int, most_vectors: int) -> list[Vector | None]:
    """Return a mask for each vector of a tile that has only so many columns."""
    if not isinstance(columns, int):
        return [k.first_lanes(columns - v * k.lanes) for v in range(most_vectors)]
    counts = range(columns, 0, -k.lanes)
    return [None if count >= k.lanes else k.first_lanes(count) for count in counts]


def panel_cases(k: Builder, panel: Int, columns: Int, vectors: int) -> Iterator[Masks]:
    """Yield the masks of a whole panel and those of a ragged last one, each in its own branch."""
    whole, rest = columns // (vectors * k.lanes), columns % (vectors * k.lanes)
    if whole != 0:
        with k.when(k.test(panel, "<", whole)):
            yield [None] * vectors
    if rest != 0:
        with k.when(k.test(panel, "==", whole)):
            yield edge_masks(k, rest, vectors)
