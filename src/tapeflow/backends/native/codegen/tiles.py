"""A block of sums held in registers, which convolutions and matrix products share."""

from collections.abc import Callable, Sequence
from itertools import chain

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector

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
        masks: Sequence[Vector | None],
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

    def add_products(self, values: Sequence[Pointer], weights: Sequence[Vector]) -> None:
        """Add each row's one value times each column's vector."""
        for row, pointer in enumerate(values):
            value = pointer.load(stride=0)
            for vector, weight in enumerate(weights):
                self.add_product(row, vector, value, weight)

    def start_from(self, memory: Pointer) -> None:
        for index, total in enumerate(chain(*self._sums)):
            total.value = (memory + index * self._args.k.lanes).load()

    def store_to(self, memory: Pointer) -> None:
        for index, total in enumerate(chain(*self._sums)):
            (memory + index * self._args.k.lanes).store(total.value)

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


def edge_masks(k: Builder, columns: Int, most_vectors: int) -> list[Vector | None]:
    """Return a mask for each vector of a tile that has only so many columns."""
    if not isinstance(columns, int):
        return [k.first_lanes(columns - v * k.lanes) for v in range(most_vectors)]
    counts = range(columns, 0, -k.lanes)
    return [None if count >= k.lanes else k.first_lanes(count) for count in counts]


def stays_in_one_run(operand: Operand, rows: Size, tile_rows: int) -> bool:
    """Whether every tile's rows lie within the operand's innermost axis of rows."""
    sizes = (rows, operand.rows[-1][0])
    return all(isinstance(size, int) and size % tile_rows == 0 for size in sizes)
