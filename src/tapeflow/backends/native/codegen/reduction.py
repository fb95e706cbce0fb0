"""Kernels that reduce a formula over the depth: sums, extremes and pooling."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue, Formula
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector
from tapeflow.compiler.fusion.maths.operations import maximum, minimum

_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": maximum,
    "min": minimum,
}
_IGNORING_NAN = _COMBINE | {"max": Vector.at_least, "min": Vector.at_most}
# Pooling windows are this narrow, and a loop over so few taps is mostly overhead.
_UNROLLED_DEPTH = 3


class Fold(NamedTuple):
    """The "sum", "product", "max" or "min" of the last term of `source`, over `divisor`."""

    kind: str
    source: Formula
    depth: tuple[Size, ...]
    divisor: Size = 1

    def identity(self, k: Builder) -> Vector:
        dtype = self.source.terms[-1].dtype
        if self.kind in ("sum", "product"):
            # In double precision, so that millions of terms lose no digits.
            return k.constant(self.kind == "product", "float64" if dtype == "float32" else dtype)
        low, high = (-(2**31), 2**31 - 1) if dtype == "int32" else (-math.inf, math.inf)
        return k.constant(low if self.kind == "max" else high, dtype)

    def term(self, k: Builder, load: Callable[[Operand], Vector]) -> Vector:
        return self.source.evaluate(k, load)[-1].to(self.identity(k).dtype)

    def combine(self, a: Vector, b: Vector) -> Vector:
        return _COMBINE[self.kind](a, b)

    def result(self, args: Arguments, total: Vector) -> Vector:
        if self.divisor != 1:
            count = args.k.emit(f"uitofp {args.k.index_type} {args.size(self.divisor)} to double")
            total /= Vector(args.k, args.k.splat("double", count), "float64")
        return total.to(self.source.terms[-1].dtype)


@dataclass(frozen=True)
class ColumnReductionKernel:
    """Lanes run across the outputs, each with its own total. A task is one block of one row.

    If `is_abreast`, every block is whole, and its vectors go down the depth side by side.
    """

    fold: Fold
    columns: Columns
    epilogue: Epilogue
    is_abreast: bool = False

    def emit(self, k: Builder) -> None:
        args, fold = Arguments(k), self.fold
        blocks = args.blocks(self.columns)
        for task in k.loop(k.begin, k.end):
            row = task // blocks
            sources = {operand: args.at_row(operand, row) for operand in fold.source.operands}
            outputs = self.epilogue.at_row(args, row)
            for columns, mask in self._passes(args, task % blocks):
                totals = [k.variable(fold.identity(k)) for _ in columns]
                for indices in args.nest(fold.depth, unroll=_UNROLLED_DEPTH):
                    for column, total in zip(columns, totals, strict=True):
                        load = partial(_load_across, args, sources, indices, column, mask)
                        total.value = fold.combine(total.value, fold.term(k, load))
                for column, total in zip(columns, totals, strict=True):
                    self.epilogue.write(args, outputs, column, mask, fold.result(args, total.value))

    def _passes(self, args: Arguments, block: Int) -> Iterator[tuple[list[Int], Vector | None]]:
        """Yield the columns of each pass down the depth, and their mask."""
        if self.is_abreast:
            start = block * self.columns.block
            yield [start + offset for offset in range(0, self.columns.block, args.k.lanes)], None
            return
        for column, mask in args.block_vectors(self.columns, block):
            yield [column], mask


@dataclass(frozen=True)
class RowReductionKernel:
    """Lanes run along the innermost depth axis, and are combined last.

    A task is one block of outputs, at most a vector of them, which share one run of the epilogue.
    """

    fold: Fold
    columns: Columns
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args, fold = Arguments(k), self.fold
        blocks, width = args.blocks(self.columns), self.columns.block
        columns, lanes = args.size(self.columns.total), Vector(k, k.lane_numbers("i32"), "int32")
        is_even = isinstance(columns, int) and columns % width == 0
        for task in k.loop(k.begin, k.end):
            row, first = task // blocks, task % blocks * width
            count = width if is_even else k.minimum(columns - first, width)
            rows = {operand: args.at_row(operand, row) for operand in fold.source.operands}
            results = k.variable(fold.identity(k))
            for lane in k.loop(0, count):
                starts = {x: at + (first + lane) * args.size(x.column) for x, at in rows.items()}
                is_here = lanes.compare("==", k.spread(lane))
                results.value = is_here.select(self._total(args, starts), results.value)
            mask = None if count == k.lanes else k.first_lanes(count)
            outputs = self.epilogue.at_row(args, row)
            self.epilogue.write(args, outputs, first, mask, fold.result(args, results.value))

    def _total(self, args: Arguments, starts: dict[Operand, Pointer]) -> Vector:
        """Return one output, in every lane."""
        k, fold = args.k, self.fold
        # An extreme that ignores NaN is one instruction, so NaN is looked for on the side.
        combine, total = _IGNORING_NAN[fold.kind], k.variable(fold.identity(k))
        watches_nan = fold.kind in ("max", "min") and fold.identity(k).is_float
        saw_nan = k.variable(k.constant(False, "bool"))
        for outer in args.nest(fold.depth[:-1]):
            for inner, mask in k.vectors(0, args.size(fold.depth[-1])):
                term = fold.term(k, partial(_load_along, args, starts, (*outer, inner), mask))
                term = term if mask is None else mask.select(term, fold.identity(k))
                total.value = combine(total.value, term)
                if watches_nan:
                    saw_nan.value = saw_nan.value | term.is_nan()
        combined = total.value.across_lanes(combine)
        if not watches_nan:
            return combined
        return Vector(k, k.splat("i1", k.any_lane(saw_nan.value)), "bool").select(
            math.nan, combined
        )


def _load_across(
    args: Arguments,
    rows: dict[Operand, Pointer],
    indices: tuple[Int, ...],
    column: Int,
    mask: Vector | None,
    operand: Operand,
) -> Vector:
    return args.load(operand, args.at_depth(operand, rows[operand], indices), column, mask)


def _load_along(
    args: Arguments,
    rows: dict[Operand, Pointer],
    indices: tuple[Int, ...],
    mask: Vector | None,
    operand: Operand,
) -> Vector:
    return args.at_depth(operand, rows[operand], indices).load(args.size(operand.depth[-1]), mask)
