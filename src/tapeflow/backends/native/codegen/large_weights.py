"""The kernels for contractions with large constant weights, which come from main memory.

Both compute what `ContractionKernel` does, from packed panels of float32 or of narrow numbers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue, Formula
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import fill
from tapeflow.backends.native.codegen.tiles import Masks, Tile, TiledRows, panel_cases
from tapeflow.backends.native.codegen.values import Int, Vector


class PackedWeights(NamedTuple):
    """Panels of `vectors` vectors, which lie `stride` apart, and what gives their values."""

    panels: Operand
    vectors: int
    stride: int
    widening: Formula


class _Strip:
    """The weights of some columns from the start of a panel on: a vector for each of `masks`."""

    def __init__(
        self, args: Arguments, b: PackedWeights, batch: Int, panel: Int, masks: Masks
    ) -> None:
        self._args, self._b, self._masks = args, b, masks
        self._column = panel * b.vectors * args.k.lanes
        self._rows = {x: args.at_row(x, batch) for x in b.widening.operands}
        self._first = args.at_row(b.panels, batch) + panel * b.stride
        steady = [x for x in b.widening.operands if all(stride == 0 for stride in x.depth)]
        self._steady = {x: self._load(x, ()) for x in steady}

    def stored_at(self, indices: Sequence[Int]) -> Pointer:
        return self._args.at_depth(self._b.panels, self._first, indices)

    def at(self, indices: Sequence[Int]) -> list[Vector]:
        """Return the values at one step of the depth."""
        k, b, first, values = self._args.k, self._b, self.stored_at(indices), []
        operands = {x: self._steady.get(x) or self._load(x, indices) for x in self._rows}
        for vector in range(len(self._masks)):
            stored = first + vector // b.vectors * b.stride + vector % b.vectors * k.lanes
            own = {x: loaded[vector] for x, loaded in operands.items()}
            values.append(b.widening.evaluate(k, own.__getitem__, stored.load())[-1])
        return values

    def _load(self, operand: Operand, indices: Sequence[Int]) -> list[Vector]:
        args = self._args
        row = args.at_depth(operand, self._rows[operand], indices)
        if operand.column == 0:
            return [row.load(stride=0)] * len(self._masks)
        return [
            args.load(operand, row, self._column + vector * args.k.lanes, mask)
            for vector, mask in enumerate(self._masks)
        ]


@dataclass(frozen=True)
class _Product(TiledRows):
    a: Operand
    b: PackedWeights
    rows: Size
    columns: int
    depth: tuple[int, ...]
    tile_rows: int
    epilogue: Epilogue

    def _tile_at(self, args: Arguments, batch: Int, number: Int, panel: Int, masks: Masks) -> Tile:
        column = panel * self.b.vectors * args.k.lanes
        return self._tile(args, self._first_row(args, batch, number), column, masks)


@dataclass(frozen=True)
class FewRowsKernel(_Product):
    """For few rows. A task is one tile, `span` panels wide, which widens weights in registers.

    A core reads memory fastest from a few places at once. So a tile that has registers for too few
    panels goes down `parts` equal parts of the innermost depth side by side.
    """

    span: int
    parts: int

    def emit(self, k: Builder) -> None:
        args, vectors = Arguments(k), self.span * self.b.vectors
        tiles, strips = self._tiles(args), math.ceil(self.columns / (vectors * k.lanes))
        length = self.depth[-1] // self.parts
        for task in k.loop(k.begin, k.end):
            batch, strip = task // (tiles * strips), task // tiles % strips
            for masks in panel_cases(k, strip, self.columns, vectors):
                tile = self._tile_at(args, batch, task % tiles, strip * self.span, masks)
                a_rows = tile.row_pointers(self.a)
                weights = _Strip(args, self.b, batch, strip * self.span, masks)
                for *outer, inner in args.nest((*self.depth[:-1], length)):
                    for indices in ((*outer, inner + part * length) for part in range(self.parts)):
                        values = [args.at_depth(self.a, row, indices) for row in a_rows]
                        tile.add_products(values, weights.at(indices))
                tile.finish(self.epilogue)


@dataclass(frozen=True)
class WideningContractionKernel(_Product):
    """For narrow weights that many rows meet. A task is `group` tiles of one panel.

    It widens `block` steps of the depth to the stack, where all its tiles find them. If the depth
    has more, their sums wait on the stack too, so each is still added up in the usual order.
    """

    group: int
    block: int
    # How far each step of each tile reads ahead into the next block, in elements.
    prefetch_step: Size

    def emit(self, k: Builder) -> None:
        args, vectors = Arguments(k), self.b.vectors
        groups = (self._tiles(args) + self.group - 1) // self.group
        panels = math.ceil(self.columns / (vectors * k.lanes))
        wide, is_cut = k.scratch(self.block * vectors), self.depth != (self.block,)
        sums = k.scratch(self.group * self.tile_rows * vectors) if is_cut else None
        for task in k.loop(k.begin, k.end):
            place = task // (groups * panels), task // panels % groups, task % panels
            for masks in panel_cases(k, task % panels, self.columns, vectors):
                self._emit_group(args, place, masks, wide, sums)

    def _emit_group(
        self,
        args: Arguments,
        place: tuple[Int, Int, Int],
        masks: Masks,
        wide: Pointer,
        sums: Pointer | None,
    ) -> None:
        k, (batch, group, panel), width = args.k, place, len(masks) * args.k.lanes
        count = k.minimum(self._tiles(args) - group * self.group, self.group)
        tile_size, strip = self.tile_rows * width, _Strip(args, self.b, batch, panel, masks)

        def tiles() -> Iterator[tuple[Int, Tile]]:
            for index in k.loop(0, count):
                yield index, self._tile_at(args, batch, group * self.group + index, panel, masks)

        if sums:
            fill(sums, count * tile_size, 0)
        for *outer, number in args.nest((*self.depth[:-1], math.ceil(self.depth[-1] / self.block))):
            start = number * self.block
            terms = k.minimum(self.depth[-1] - start, self.block)
            for term in k.loop(0, terms):
                for vector, weight in enumerate(strip.at((*outer, start + term))):
                    (wide + term * width + vector * k.lanes).store(weight)
            following = strip.stored_at((*outer, start + terms))
            for index, tile in tiles():
                a_rows = tile.row_pointers(self.a)
                if sums:
                    tile.start_from(sums + index * tile_size)
                for term in k.loop(0, terms):
                    (following + (index * terms + term) * args.size(self.prefetch_step)).prefetch()
                    weights = [
                        (wide + term * width + v * k.lanes).load() for v in range(len(masks))
                    ]
                    values = [args.at_depth(self.a, row, (*outer, start + term)) for row in a_rows]
                    tile.add_products(values, weights)
                if sums:
                    tile.store_to(sums + index * tile_size)
                else:
                    tile.finish(self.epilogue)
        if sums:
            for index, tile in tiles():
                tile.finish_from(sums + index * tile_size, self.epilogue)
