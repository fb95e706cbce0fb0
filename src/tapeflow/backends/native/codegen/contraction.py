"""The kernel for matrix products, convolutions and both of a convolution's gradients.

    out[row, column] = epilogue(sum over depth of a[row, depth] * b[depth, column])

Rows and depth may each be several axes with any strides. For a convolution the rows are the output
pixels and the depth is the window, read where it lies in the image, so there is no im2col copy.
"""

import math
from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.tiles import Masks, TiledRows, edge_masks, panel_cases
from tapeflow.backends.native.codegen.values import FirstLanes, Int


@dataclass(frozen=True)
class ContractionKernel(TiledRows):
    """A task is one tile of `tile_rows` by `tile_vectors` vectors.

    Each batch has `rows` rows and its own `b`, whose row number is the batch's. `b` moves by
    `panel_stride` from one tile's columns to the next's. If `is_packed`, its last panel is filled
    up with zeros and needs no mask.
    """

    a: Operand
    b: Operand
    rows: Size
    columns: Size
    depth: tuple[Size, ...]
    tile_rows: int
    tile_vectors: int
    panel_stride: int
    is_packed: bool
    # Which operand stays in cache: a panel of `b` meets all rows, or some rows meet all panels.
    panels_outermost: bool
    # If not 1, the count of batches, and some rows meet all of them before the next rows do.
    inner_batches: Size
    # How far each step of the depth reads ahead into the next panel, in elements; 0 for not at all.
    prefetch_step: Size
    epilogue: Epilogue
    # Eager code takes `rows` as an argument too, but gets a tile that they fill.
    may_be_short: bool = False
    # If not 0, a panel meets only a block of so many tiles before the next panel does.
    block_tiles: int = 0
    # Each column has so many neighbouring lanes, for neighbouring terms. `columns` counts lanes,
    # and `depth` groups of terms. So few columns fill their vectors.
    fold: int = 1
    # Whether a tile asks for its epilogue's memory before it sums.
    prefetches_epilogue: bool = False

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        columns, width = args.size(self.columns), self.tile_vectors * k.lanes
        tiles, panels = self._tiles(args), (columns + width - 1) // width
        for task in k.loop(k.begin, k.end):
            batch, within = task // (tiles * panels), task % (tiles * panels)
            if self.inner_batches != 1:
                batches = args.size(self.inner_batches)
                tile, batch = task // (batches * panels), task // panels % batches
                panel = task % panels
            elif self.block_tiles:
                panel, turn = task // self.block_tiles % panels, task % self.block_tiles
                batch, tile = 0, task // (self.block_tiles * panels) * self.block_tiles + turn
            elif self.panels_outermost:
                panel, tile = within // tiles, within % tiles
            else:
                tile, panel = within // panels, within % panels
            first_row = self._first_row(args, batch, tile)
            tile = tile % self.block_tiles if self.block_tiles else tile
            for masks in panel_cases(k, panel, columns, self.tile_vectors):
                self._emit_tile(args, batch, first_row, tile, panel, masks)

    def _emit_tile(
        self,
        args: Arguments,
        batch: Int,
        first_row: Int,
        tile_number: Int,
        panel: Int,
        masks: Masks,
    ) -> None:
        lanes = args.k.lanes
        column = panel * self.tile_vectors * lanes
        tile = self._tile(args, first_row, column, masks)
        a_rows = tile.row_pointers(self.a)
        if self.prefetches_epilogue:
            tile.prefetch(self.epilogue, column // self.fold, len(masks) * lanes // self.fold)
        b_panel = args.at_row(self.b, batch) + panel * self.panel_stride
        terms = math.prod(map(args.size, self.depth)) if self.prefetch_step else 0
        step = args.size(self.prefetch_step)
        ahead = args.k.index_variable(self.panel_stride + tile_number * terms * step)
        for indices in args.nest(self.depth):
            if self.prefetch_step:
                (b_panel + ahead.value).prefetch()
                ahead.value += step
            b_row = args.at_depth(self.b, b_panel, indices)
            weights = [
                (b_row + vector * lanes).load(mask=None if self.is_packed else mask)
                for vector, mask in enumerate(masks)
            ]
            values = [args.at_depth(self.a, row, indices) for row in a_rows]
            tile.add_products(values, weights, self.fold)
        if self.fold > 1:
            count = sum(mask.count if isinstance(mask, FirstLanes) else lanes for mask in masks)
            tile.unfold(self.fold, column // self.fold, edge_masks(args.k, count // self.fold, 0))
        tile.finish(self.epilogue)

    def _may_be_short(self) -> bool:
        return self.may_be_short
