"""The kernel for a contraction whose depth runs through memory in long strides.

A filter's gradient sums over all the pixels of a batch, and no cache holds that for one tile. So a
group of tiles goes down the depth together, a block at a time. Each block of `b` is copied to the
stack, where all the group's tiles find it in the first-level cache.
"""

import math
from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import fill
from tapeflow.backends.native.codegen.tiles import Masks, Tile, TiledRows, panel_cases
from tapeflow.backends.native.codegen.values import Index, Int

# Elements along the rows of `a`: two cache lines, which the group's later tiles will read.
_READ_AHEAD = 32


@dataclass(frozen=True)
class DeepContractionKernel(TiledRows):
    """A task is `group` tiles of one panel. The operands are as for `ContractionKernel`."""

    a: Operand
    b: Operand
    rows: int
    columns: int
    depth: tuple[int, ...]
    tile_rows: int
    tile_vectors: int
    group: int
    block: int
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args, width = Arguments(k), self.tile_vectors * k.lanes
        groups = math.ceil(self.rows / (self.tile_rows * self.group))
        panels = math.ceil(self.columns / width)
        sums = k.scratch(self.group * self.tile_rows * self.tile_vectors)
        copy = k.scratch(self.block * self.tile_vectors)
        offsets = k.scratch_words(self.block)
        for task in k.loop(k.begin, k.end):
            place = task // (groups * panels), task // panels % groups, task % panels
            for masks in panel_cases(k, place[2], self.columns, self.tile_vectors):
                self._emit_group(args, place, masks, sums, copy, offsets)

    def _emit_group(
        self,
        args: Arguments,
        place: tuple[Int, Int, Int],
        masks: Masks,
        sums: Pointer,
        copy: Pointer,
        offsets: Index,
    ) -> None:
        k, (batch, group, panel), terms = args.k, place, math.prod(self.depth)
        column, width = panel * self.tile_vectors * k.lanes, len(masks) * k.lanes
        tiles = k.minimum(self._tiles(args) - group * self.group, self.group)

        def tile_at(index: Int) -> Tile:
            first_row = self._first_row(args, batch, group * self.group + index)
            return self._tile(args, first_row, column, masks)

        fill(sums, tiles * self.tile_rows * width, 0)
        b_panel = args.at_row(self.b, batch) + column
        for start in k.loop(0, terms, self.block):
            count = k.minimum(terms - start, self.block)
            for term in k.loop(0, count):
                indices = self._indices(start + term)
                b_row = args.at_depth(self.b, b_panel, indices)
                for vector, mask in enumerate(masks):
                    value = (b_row + vector * k.lanes).load(mask=mask)
                    (copy + term * width + vector * k.lanes).store(value)
                offset = sum(i * args.size(s) for i, s in zip(indices, self.a.depth, strict=True))
                k.store_word(offsets, term, offset)
            for index in k.loop(0, tiles):
                tile = tile_at(index)
                a_rows = tile.row_pointers(self.a)
                for term in k.loop(0, count):
                    offset = k.load_word(offsets, term)
                    (a_rows[0] + offset + _READ_AHEAD).prefetch()
                    row = copy + term * width
                    weights = [(row + vector * k.lanes).load() for vector in range(len(masks))]
                    tile.add_products([a_row + offset for a_row in a_rows], weights)
                tile.add_to(sums + index * self.tile_rows * width)
        for index in k.loop(0, tiles):
            tile_at(index).finish_from(sums + index * self.tile_rows * width, self.epilogue)

    def _indices(self, term: Int) -> list[Int]:
        inner = [math.prod(self.depth[axis + 1 :]) for axis in range(len(self.depth))]
        return [term // count % extent for count, extent in zip(inner, self.depth, strict=True)]
