"""The kernel for attention and its gradient, whose scores exist for a few queries at a time.

Lanes run across a *panel* of queries. A *band* holds a value for each key and each of those
queries. So a softmax combines no lanes, and keys and values are read one number at a time, as they
lie. The kernel is a list of phases, which each panel goes through. Plain attention has these:

    Score    band = keys @ queries.T
    Sweep    band = band * scale + mask, and its maximum
    Sweep    band = exp(band - maximum), and its sum
    Sweep    band = band * (1 / sum)
    MixKeys  out = band.T @ values
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder, Variable
from tapeflow.backends.native.codegen.formula import Formula
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import fill
from tapeflow.backends.native.codegen.shuffling import transposed
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.values import Int, Vector
from tapeflow.compiler.fusion.maths.operations import maximum

# The dtypes of operands whose `word` is the number of a band, or of an earlier sweep's total.
BAND, TOTAL = "band", "total"
_FOLDS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": operator.add,
    "1 / sum": operator.add,
    "max": maximum,
    "max of numbers": Vector.at_least,
}
# So many keys' values stay in the first-level cache for all their tiles. Summing in blocks also
# keeps rounding errors from building up.
_KEY_BLOCK = 64
_MOST_TILE_ROWS = 8


class Panel(NamedTuple):
    """A register tile, whose vectors span a panel."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def panel_for(target: Target, queries: float) -> Panel:
    most = 4 if target.registers >= 8 * target.lanes else 2
    vectors = math.ceil(min(queries / target.lanes, most))
    rows = min((target.registers - 1) // vectors - 1, _MOST_TILE_ROWS)
    return Panel(rows, vectors, target.lanes)


class Matrix(NamedTuple):
    """For each batch, a row of `head` numbers per query or key. `depth` has the rows' stride."""

    operand: Operand
    head: int


@dataclass(frozen=True)
class Score:
    """band[key, query] = keys[key] · queries[query]"""

    band: int
    queries: Matrix
    keys: Matrix

    def run(self, at: _Place) -> None:
        k, panel, columns = at.k, at.panel, at.stack
        for query, column, mask in at.squares(self.queries.head):
            rows = [at.query_row(self.queries, query + lane) + column for lane in range(k.lanes)]
            for lane, vector in enumerate(transposed([row.load(mask=mask) for row in rows])):
                (columns + (column + lane) * panel.width + query).store(vector)
        step = at.args.size(self.keys.operand.column)
        for first in k.loop(0, at.keys, panel.rows):
            # A band has room for the last tile, which repeats the last key.
            rows = [at.row(self.keys, k.minimum(first + r, at.keys - 1)) for r in range(panel.rows)]
            sums = _tile(k, rows, step, columns, panel.width, panel.vectors, self.keys.head)
            for place, total in _places(k, sums, at.band(self.band, first), panel.width):
                place.store(total)


@dataclass(frozen=True)
class Sweep:
    """Stores terms of a formula in bands, and may fold one over the keys into a new total."""

    formula: Formula
    stores: tuple[tuple[int, int], ...]
    fold: tuple[str, int] | None

    def run(self, at: _Place) -> None:
        k, (kind, folded) = at.k, self.fold or ("sum", 0)
        identity = k.constant(0 if "sum" in kind else -math.inf)
        totals = [k.variable(identity) for _ in range(at.panel.vectors)]
        for first in k.loop(0, at.keys, _KEY_BLOCK):
            parts = [k.variable(identity) for _ in totals]
            for key in k.loop(first, k.minimum(first + _KEY_BLOCK, at.keys)):
                for vector, part in enumerate(parts):
                    terms = self.formula.evaluate(k, partial(at.load, key, vector))
                    for band, term in self.stores:
                        (at.band(band, key) + vector * k.lanes).store(terms[term])
                    if self.fold:
                        part.value = _FOLDS[kind](part.value, terms[folded])
            for total, part in zip(totals, parts, strict=True):
                total.value = _FOLDS[kind](total.value, part.value)
        if self.fold:
            values = [total.value for total in totals]
            at.totals.append([1 / x for x in values] if kind == "1 / sum" else values)


@dataclass(frozen=True)
class MixKeys:
    """out[query] = the sum over the keys of band[key, query] * values[key]"""

    band: int
    values: Matrix
    out: Matrix

    def run(self, at: _Place) -> None:
        k, width, head = at.k, at.panel.width, self.values.head
        columns, operand = at.stack, self.values.operand
        across, down = at.args.size(operand.column), at.args.size(operand.depth[0])
        fill(columns, (head + -head % k.lanes) * width, 0)
        for first in k.loop(0, at.keys, _KEY_BLOCK):
            count, weights = k.minimum(at.keys - first, _KEY_BLOCK), at.band(self.band, first)
            for column, height in _even_parts(k, head, at.panel.rows):
                corner = at.row(self.values, first) + column * across
                rows = [corner + r * across for r in range(height)]
                sums = _tile(k, rows, down, weights, width, at.panel.vectors, count)
                _add(k, sums, columns + column * width, width)
        for query, column, mask in at.squares(head):
            square = [(columns + (column + lane) * width + query).load() for lane in range(k.lanes)]
            # Lanes past the last query go to its row, and so before its own.
            with k.when(k.test(query, "<", at.count)):
                for lane, vector in reversed(list(enumerate(transposed(square)))):
                    (at.query_row(self.out, query + lane) + column).store(vector, mask=mask)


@dataclass(frozen=True)
class MixQueries:
    """out[key] = the sum over a task's queries of band[key, query] * values[query]

    Each task has its own `out`, which is filled up to whole tiles and vectors.
    """

    band: int
    values: Matrix
    out: Matrix

    def run(self, at: _Place) -> None:
        k, panel, head = at.k, at.panel, self.values.head
        length, rows = head + -head % k.lanes, at.stack
        out = at.args.at_row(self.out.operand, at.task)
        with k.when(at.is_first):
            fill(out, (at.keys + panel.rows - 1) // panel.rows * panel.rows * length, 0)
        for query in k.loop(0, at.count):
            row = at.query_row(self.values, query)
            for column, mask in k.vectors(0, head):
                (rows + query * length + column).store((row + column).load(mask=mask))
        for first in k.loop(0, at.keys, panel.rows):
            weights = [at.band(self.band, first) + r * panel.width for r in range(panel.rows)]
            for vector, vectors in _even_parts(k, length // k.lanes, panel.vectors):
                column = vector * k.lanes
                sums = _tile(k, weights, 1, rows + column, length, vectors, at.count)
                _add(k, sums, out + first * length + column, length)


Phase = Score | Sweep | MixKeys | MixQueries


@dataclass(frozen=True)
class AttentionKernel:
    """A task is one of `shares` runs of a batch's panels. `scratch` has a row of bands for each."""

    panel: Panel
    queries: Size
    keys: Size
    shares: Size
    scratch: Operand
    phases: tuple[Phase, ...]

    def emit(self, k: Builder) -> None:
        args, width = Arguments(k), self.panel.width
        queries, shares = args.size(self.queries), args.size(self.shares)
        panels = (queries + width - 1) // width
        for task in k.loop(k.begin, k.end):
            start, stop = ((task % shares + side) * panels // shares * width for side in (0, 1))
            for first in k.loop(start, stop, width):
                place = _Place(self, args, task, first, k.test(first, "==", start))
                for phase in self.phases:
                    phase.run(place)


class _Place:
    """One panel of one task: `count` queries from `first`."""

    def __init__(
        self, kernel: AttentionKernel, args: Arguments, task: Int, first: Int, is_first: str
    ) -> None:
        self.k, self.args, self.panel = args.k, args, kernel.panel
        self.task, self.first, self.is_first = task, first, is_first
        self.keys = args.size(kernel.keys)
        self.count = self.k.minimum(args.size(kernel.queries) - first, self.panel.width)
        self.totals: list[list[Vector]] = []
        self._batch = task // args.size(kernel.shares)
        # Tasks that a thread runs in a row use the same bands, which are then in its cache.
        self._bands = args.at_row(kernel.scratch, self.k.begin)
        self._starts = {x: args.at_row(x, self._batch) for x in _operands(kernel.phases)}
        # Room for a row of any matrix for each query, in whole vectors.
        head = max(matrix.head for matrix in _matrices(kernel.phases))
        self.stack = self.k.scratch((head + -head % self.k.lanes) * self.panel.vectors)

    def band(self, number: int, key: Int) -> Pointer:
        return self._bands + ((self.keys + self.panel.rows) * number + key) * self.panel.width

    def row(self, matrix: Matrix, row: Int) -> Pointer:
        return self.args.at_depth(matrix.operand, self._starts[matrix.operand], [row])

    def query_row(self, matrix: Matrix, query: Int) -> Pointer:
        """Return the row of one of the panel's queries, or of the last if it has fewer."""
        return self.row(matrix, self.first + self.k.minimum(query, self.count - 1))

    def squares(self, head: int) -> Iterator[tuple[Int, Int, Vector | None]]:
        """Cover the panel's rows with squares. Yield each one's corner, and its columns' mask."""
        for query in self.k.loop(0, self.panel.width, self.k.lanes):
            for column, mask in self.k.vectors(0, head):
                yield query, column, mask

    def load(self, key: Int, vector: int, operand: Operand) -> Vector:
        query = vector * self.k.lanes
        if operand.dtype == TOTAL:
            return self.totals[operand.word][vector]
        if operand.dtype == BAND:
            return (self.band(operand.word, key) + query).load()
        row = self.args.at_depth(operand, self._starts[operand], [key])
        return self.args.load(operand, row, self.first + query, None)


def _matrices(phases: Sequence[Phase]) -> list[Matrix]:
    return [x for phase in phases for x in vars(phase).values() if isinstance(x, Matrix)]


def _operands(phases: Sequence[Phase]) -> list[Operand]:
    loaded = (x for phase in phases if isinstance(phase, Sweep) for x in phase.formula.operands)
    outer = [x for x in loaded if x.dtype not in (BAND, TOTAL)]
    return [*outer, *(matrix.operand for matrix in _matrices(phases))]


def _tile(
    k: Builder, a: Sequence[Pointer], a_step: Int, b: Pointer, b_step: int, vectors: int, depth: Int
) -> list[list[Variable[Vector]]]:
    """Return the products of each of the rows `a` with that many vectors of the columns `b`."""
    sums = [[k.variable(k.constant(0)) for _ in range(vectors)] for _ in a]
    for term in k.loop(0, depth):
        columns = [(b + term * b_step + vector * k.lanes).load() for vector in range(vectors)]
        for row, totals in zip(a, sums, strict=True):
            value = (row + term * a_step).load(stride=0)
            for total, column in zip(totals, columns, strict=True):
                total.value = value.multiply_add(column, total.value)
    return sums


def _places(
    k: Builder, sums: list[list[Variable[Vector]]], corner: Pointer, stride: int
) -> Iterator[tuple[Pointer, Vector]]:
    for row, totals in enumerate(sums):
        for vector, total in enumerate(totals):
            yield corner + (row * stride + vector * k.lanes), total.value


def _add(k: Builder, sums: list[list[Variable[Vector]]], corner: Pointer, stride: int) -> None:
    for place, total in _places(k, sums, corner, stride):
        place.store(place.load() + total)


def _even_parts(k: Builder, total: int, most: int) -> Iterator[tuple[Int, int]]:
    """Loop over the fewest parts of at most `most`, of like sizes. Yield their starts and sizes."""
    size, larger = divmod(total, math.ceil(total / most))
    edge = larger * (size + 1)
    yield from ((start, size + 1) for start in k.loop(0, edge, size + 1))
    yield from ((start, size) for start in k.loop(edge, total, size))
