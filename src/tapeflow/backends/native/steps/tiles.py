"""Choosing the register tiles of contraction and depthwise stages."""

import math
from collections.abc import Sequence

from tapeflow.backends.native.codegen.contraction import ContractionKernel
from tapeflow.backends.native.codegen.deep_contraction import DeepContractionKernel
from tapeflow.backends.native.codegen.depthwise import DepthwiseKernel, Taps
from tapeflow.backends.native.codegen.operands import Columns, Operand
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.tiles import LINE_ELEMENTS
from tapeflow.backends.native.constants import Panels
from tapeflow.backends.native.stages import Contraction, Depthwise, Stage
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.backends.native.views import Buffer, View, merged_axes
from tapeflow.core.varying import computed, typical, varies

# Each row of a tile may need an address register of its own, and x86 has few.
_MOST_TILE_ROWS = 8
# But with one vector, the rows are all the sums that there are.
_MOST_NARROW_ROWS = 12
# Half cycles to add up the neighbouring lanes of two vectors.
_PAIR_COST = 5
# Independent sums that keep two multiply-add units with a latency of 4 busy.
_SUMS_IN_FLIGHT = 8
# What may stay in a core's second-level cache beside the other operand.
_CACHED_BYTES = 256 * 1024
_CACHED_BATCH_BYTES = 640 * 1024
# A deep contraction's block, with a line of `a` for each term, fits the first-level cache, and its
# group's sums fit on any thread's stack. Chosen on the filter gradients of 3×3 convolutions.
_BLOCK_BYTES, _GROUP_BYTES = 20 * 1024, 64 * 1024
_LEAST_DEPTH, _LEAST_DEEP_STRIDE, _FEWEST_GROUPED = 256, 16, 8
_MOST_GROUPED, _TASKS_PER_THREAD = 64, 4
# A tile is chosen for so many rows or columns, if their count varies.
_LIKELY_SIZE = 96
# A value from another core costs as much as this many weights. Chosen on the published models.
_CROSSING_COST = 2
_CHANNEL_BLOCK = 256
_TALLEST_PAIRED_FILTER = 5
# A multiply-add takes 5 cycles on Zen 2, where 10 sums make a 5×5 filter a tenth faster than 8.
_MOST_TILE_PIXELS = 10


class _Tiling:
    """A contraction cut into register tiles: what both of its kernels are described from."""

    def __init__(self, stage: Stage, core: Contraction, target: Target, binding: Binding) -> None:
        self.a, b, depth_rank = core
        row_rank, batch_rank = len(stage.shape) - 1, len(b.shape) - depth_rank - 1
        self.row_rank, self.batch_rank = row_rank, batch_rank
        self.batches = math.prod(stage.shape[:batch_rank])
        self.rows, self.columns = math.prod(stage.shape[batch_rank:-1]), stage.shape[-1]
        self.terms = math.prod(self.a.shape[row_rank:])
        self.fold = _fold(core, _likely(self.rows), target) if binding.knows(*b.shape) else 1
        if self.fold > 1:
            self.a, b = _folded(self.a, b, self.fold)
            self.columns, self.terms = self.columns * self.fold, self.terms // self.fold
        self.tile_rows, self.tile_vectors = _tile(
            _likely(self.rows), _likely(self.columns), target, binding.is_generic, self.fold
        )
        self.width = width = self.tile_vectors * target.lanes
        self.tiles = math.ceil(self.rows / self.tile_rows)
        self.panels = math.ceil(self.columns / width)
        self.is_packed = b.buffer.constant is not None
        self.b, self.panel_stride = packed(b, batch_rank, width) if self.is_packed else (b, width)
        strides = [self.a.strides[row_rank:], self.b.strides[batch_rank:-1]]
        self.depth = merged_axes(self.a.shape[row_rank:], strides)
        reads = [Access(core.a, row_rank), Access(self.b, batch_rank)]
        self.accesses = [*reads, *epilogue_accesses(stage, row_rank)]

    def operands(self, binding: Binding) -> tuple[Operand, Operand]:
        return (
            binding.operand(self.a, self.row_rank, 0, [steps[0] for _, steps in self.depth]),
            binding.operand(self.b, self.batch_rank, 1, [steps[1] for _, steps in self.depth]),
        )

    def by_batch(self, tasks: int) -> Footprint:
        """Return the footprint of a kernel whose `tasks` take a batch's rows in any order."""
        return Footprint(self.batches * self.rows, self.rows, self.rows, tasks, self.accesses)

    def step(
        self,
        kernel: ContractionKernel | DeepContractionKernel,
        binding: Binding,
        footprint: Footprint,
    ) -> Step:
        sums = self.batches * self.tiles * self.panels * self.tile_rows * self.tile_vectors
        cost = sums * (self.terms // 2 + kernel.epilogue.formula.cost)
        return Step(
            kernel, binding.arguments, footprint.tiles * footprint.tasks, cost, footprint=footprint
        )


def _likely(size: int) -> int:
    return _LIKELY_SIZE if varies(size) else size


def contraction_step(
    stage: Stage, core: Contraction, binding: Binding, target: Target, threads: int
) -> Step:
    cut = _Tiling(stage, core, target, binding)
    is_deep = not cut.is_packed and not binding.is_generic and _is_deep(cut)
    return (
        _deep_step(stage, cut, binding, threads)
        if is_deep
        else _plain_step(stage, cut, binding, threads)
    )


def _plain_step(stage: Stage, cut: _Tiling, binding: Binding, threads: int) -> Step:
    b_bytes, strides = typical(cut.terms * cut.columns * 4), list(map(typical, cut.a.strides))
    # Where each row holds all its batches, going through those first reads `a` in order.
    is_interleaved = (cut.batch_rank, cut.row_rank) == (1, 2) and 0 < strides[0] < strides[1]
    is_interleaved &= typical(cut.batches) * b_bytes <= _CACHED_BATCH_BYTES
    is_wide = typical(cut.columns) > typical(cut.rows)
    panels_outermost = not is_interleaved and (is_wide or b_bytes > _CACHED_BYTES)
    block = _block_tiles(cut, threads) if panels_outermost and not binding.is_generic else 0
    # A network's weights come from main memory. The tiles of a panel share out fetching the next.
    is_fetched = cut.is_packed and panels_outermost
    prefetch_step = math.ceil(cut.width / (block or cut.tiles)) if is_fetched else 0
    if varies(prefetch_step):
        ahead = binding.size(computed(min, prefetch_step, LINE_ELEMENTS))
    else:
        ahead = prefetch_step if prefetch_step <= LINE_ELEMENTS else 0
    kernel = ContractionKernel(
        *cut.operands(binding),
        rows=binding.size(cut.rows),
        columns=binding.size(cut.columns),
        depth=tuple(binding.size(extent) for extent, _ in cut.depth),
        tile_rows=cut.tile_rows,
        tile_vectors=cut.tile_vectors,
        panel_stride=cut.panel_stride,
        is_packed=cut.is_packed,
        panels_outermost=panels_outermost,
        inner_batches=binding.size(cut.batches) if is_interleaved else 1,
        prefetch_step=ahead,
        epilogue=binding.epilogue(stage, cut.row_rank, cut.row_rank),
        may_be_short=varies(cut.rows),
        block_tiles=block,
        fold=cut.fold,
        # It gains the published models 7% on two threads, and a training step nothing.
        prefetches_epilogue=cut.is_packed and threads > 1,
    )
    if is_interleaved:
        by_row = [x._replace(view=x.view.permuted((1, 0, 2)), rank=1) for x in cut.accesses]
        by_row[1] = Access(cut.b, 0)
        footprint = Footprint(cut.rows, cut.rows, cut.tile_rows, cut.batches * cut.panels, by_row)
    elif block:
        rows = block * cut.tile_rows
        footprint = Footprint(cut.rows, cut.rows, rows, block * cut.panels, cut.accesses)
    elif panels_outermost and typical(cut.panels) > 1:
        footprint = cut.by_batch(cut.tiles * cut.panels)
    else:
        footprint = Footprint(
            cut.batches * cut.rows, cut.rows, cut.tile_rows, cut.panels, cut.accesses
        )
    return cut.step(kernel, binding, footprint)


def _block_tiles(cut: _Tiling, threads: int) -> int:
    """Return the tiles in a thread's own block of rows, or 0 if threads should share out panels.

    With its own rows, a thread reads all the weights. With its own panels, it reads rows that
    others have written, and writes what others will read.
    """
    crossing = cut.rows * (cut.a.shape[-1] + cut.columns) * _CROSSING_COST
    is_worthwhile = cut.is_packed and cut.batches == 1 and crossing > cut.terms * cut.columns
    return math.ceil(cut.tiles / threads) if is_worthwhile and 1 < threads <= cut.tiles else 0


def _is_deep(cut: _Tiling) -> bool:
    """Whether each step of a long depth reads `a` from another cache line, for many tiles."""
    strides = cut.a.strides
    # Packed strips and one panel are read in order already.
    if len(cut.depth) == cut.panels == 1 and abs(strides[-1]) < cut.rows:
        return False
    is_strided = strides[cut.row_rank - 1] == 1 and abs(strides[-1]) >= _LEAST_DEEP_STRIDE
    return is_strided and cut.rows // cut.tile_rows >= _FEWEST_GROUPED and cut.terms >= _LEAST_DEPTH


def _deep_step(stage: Stage, cut: _Tiling, binding: Binding, threads: int) -> Step:
    share = cut.tiles * cut.batches * cut.panels // (_TASKS_PER_THREAD * threads)
    fitting = _GROUP_BYTES // (cut.tile_rows * cut.width * 4)
    group = even_part(cut.tiles, min(max(share, _FEWEST_GROUPED), fitting, _MOST_GROUPED))
    kernel = DeepContractionKernel(
        *cut.operands(binding),
        rows=cut.rows,
        columns=cut.columns,
        depth=tuple(extent for extent, _ in cut.depth),
        tile_rows=cut.tile_rows,
        tile_vectors=cut.tile_vectors,
        group=group,
        block=even_part(cut.terms, max(_BLOCK_BYTES // (cut.width * 4 + 64), 1)),
        epilogue=binding.epilogue(stage, cut.row_rank, cut.row_rank),
    )
    return cut.step(kernel, binding, cut.by_batch(math.ceil(cut.tiles / group) * cut.panels))


def even_part(total: int, most: int) -> int:
    """Return the size of the fewest parts of at most `most`, made as equal as can be."""
    return math.ceil(total / math.ceil(total / most))


def depthwise_step(stage: Stage, core: Depthwise, binding: Binding, target: Target) -> Step:
    image, weights, (down, across) = core
    batch, height, width, channels = stage.shape
    batch_stride, row_stride, pixel_stride, _ = image.strides
    strides = (batch_stride, row_stride * down.stride, pixel_stride * across.stride)
    origins = image.with_axes(list(zip(stage.shape[:3], strides, strict=True)))
    rows, pixels = _depthwise_tile(core, target, not binding.knows(height, width))
    depth = (row_stride, pixel_stride)
    kernel = DepthwiseKernel(
        image=binding.operand(origins, 3, column_stride(image, 3), depth),
        weights=binding.operand(weights, 0, column_stride(weights, 2), weights.strides[:2]),
        height=binding.size(height),
        width=binding.size(width),
        channels=Columns(binding.size(channels), _CHANNEL_BLOCK),
        down=Taps(down.taps, down.stride, down.dilation),
        across=Taps(across.taps, across.stride, across.dilation),
        tile_rows=rows,
        tile_pixels=pixels,
        epilogue=binding.epilogue(stage, 3, 3),
    )
    taps = [
        (down.taps, row_stride * down.dilation),
        (across.taps, pixel_stride * across.dilation),
        image.axes[3],
    ]
    reads = [Access(origins.with_axes([*origins.axes, *taps]), 3), Access(weights, 0)]
    blocks, accesses = math.ceil(channels / _CHANNEL_BLOCK), reads + epilogue_accesses(stage, 3)
    if rows == 1:
        footprint = Footprint(batch * height * width, width, pixels, blocks, accesses)
    else:
        tasks = math.ceil(width / pixels) * blocks
        footprint = Footprint(batch * height * width, height * width, rows * width, tasks, accesses)
    vectors = batch * height * width * math.ceil(channels / target.lanes)
    cost = vectors * (down.taps * across.taps + kernel.epilogue.formula.cost)
    return Step(
        kernel, binding.arguments, footprint.tiles * footprint.tasks, cost, footprint=footprint
    )


def _depthwise_tile(core: Depthwise, target: Target, is_generic: bool) -> tuple[int, int]:
    """Return the tile, as rows and pixels, that covers the image at the least cost."""
    down, across = core.window
    fitting = min(target.registers - 1 - across.taps, _MOST_TILE_PIXELS)
    widest = _MOST_TILE_ROWS if is_generic else max(fitting, _MOST_TILE_ROWS)
    most = next(n for n in range(widest, 0, -1) if n <= across.outputs)
    tiles = [(1, count) for count in _row_choices(most, is_generic)]
    # Two rows of outputs share most of their inputs, if the registers hold both and their weights.
    paired = (target.registers - 1) // 2 - across.taps
    is_dense = (down.stride, down.dilation) == (1, 1) and 1 < down.taps <= _TALLEST_PAIRED_FILTER
    if is_dense and not is_generic and down.outputs > 1 and paired >= 4:
        tiles += [(2, count) for count in range(min(paired, most), 0, -1)]

    def cost(rows: int, pixels: int) -> float:
        count = math.ceil(typical(down.outputs) / rows) * math.ceil(
            typical(across.outputs) / pixels
        )
        return count * (rows * pixels + 2 / rows)

    return min(tiles, key=lambda tile: cost(*tile))


def _tile(
    rows: int, columns: int, target: Target, is_generic: bool, fold: int = 1
) -> tuple[int, int]:
    """Return the tile, as rows and vectors, that takes the fewest cycles per step of the depth.

    A tile needs a register for each sum and each vector of `b`, and one for a value of `a`. On
    AVX2, 6 rows by 2 vectors fill 15 of the 16; on AVX-512, 6 by 4 fill 29 of the 32.
    """
    vectors = math.ceil(columns / target.lanes)
    tallest = _MOST_TILE_ROWS if is_generic or vectors > 1 else _MOST_NARROW_ROWS
    # LLVM loads a group of four or more ahead of its turn, into one more register.
    tiles, free = [], target.registers - (2 if 2 < fold < target.lanes else 1)
    for count in range(1, min(vectors, 4 if is_generic else _SUMS_IN_FLIGHT) + 1):
        most = min(rows, tallest, free // count - 1)
        tiles += [(choice, count) for choice in _row_choices(most, is_generic, rows)]
    return min(tiles, key=lambda tile: _half_cycles(rows, vectors, tile, is_generic))


def _half_cycles(rows: int, vectors: int, tile: tuple[int, int], is_generic: bool) -> float:
    tile_rows, tile_vectors = tile

    def panel(count: int) -> float:
        loads = tile_rows + 2 * count
        return max(tile_rows * count, loads, _SUMS_IN_FLIGHT) + 1 + loads / 4

    whole, rest = divmod(vectors, tile_vectors)
    edge = panel(tile_vectors if is_generic else rest) if rest else 0
    return math.ceil(rows / tile_rows) * (whole * panel(tile_vectors) + edge)


def _fold(core: Contraction, rows: int, target: Target) -> int:
    """Return how many terms of a column should share a vector, so that few lanes stay empty."""
    a, b, _ = core
    if b.buffer.constant is None or a.strides[-1] != 1 or b.shape[-1] % target.lanes == 0:
        return 1
    terms = math.prod(a.shape[-core.depth_rank :])

    def cost(fold: int) -> float:
        columns = b.shape[-1] * fold
        vectors, tile = math.ceil(columns / target.lanes), _tile(rows, columns, target, False, fold)
        halvings = range(1, fold.bit_length())
        pairs = math.ceil(vectors / tile[1]) * sum(math.ceil(tile[1] / 2**n) for n in halvings)
        return _half_cycles(rows, vectors, tile, False) * terms / fold + rows * pairs * _PAIR_COST

    folds = (1 << n for n in range(target.lanes.bit_length()))
    return min((fold for fold in folds if a.shape[-1] % fold == 0), key=cost)


def _folded(a: View, b: View, fold: int) -> tuple[View, View]:
    """Group the last axis of the depth by `fold`, and put each group side by side in `b`."""
    *outer, (terms, down), columns = b.axes
    grouped = b.with_axes([*outer, (terms // fold, down * fold), columns, (fold, down)])
    shape = (*grouped.shape[:-2], b.shape[-1] * fold)
    wide = Buffer(shape, "float32", constant=grouped.as_constant()).whole()
    return a.with_axes([*a.axes[:-1], (terms // fold, fold)]), wide


def _row_choices(most: int, is_generic: bool, rows: int | None = None) -> Sequence[int]:
    """Generic code is compiled for few tile heights, so that few image sizes need a new one."""
    if not is_generic or most == 0:
        return range(most, 0, -1)
    is_limited_by_rows = rows is None or most == rows
    return [1 << (most.bit_length() - 1) if is_limited_by_rows else most]


def packed(b: View, batch_rank: int, width: int) -> tuple[View, int]:
    """Lay weights out as (batch, panel, depth, width), the order in which tiles read them.

    Returns the first panel, and the distance to the next.
    """
    batch, depth, columns = b.shape[:batch_rank], b.shape[batch_rank:-1], b.shape[-1]
    shape = (*batch, math.ceil(columns / width), *depth, width)
    whole = Buffer(
        shape, b.buffer.dtype, constant=Panels(b.as_constant(), batch_rank, width)
    ).whole()
    axes = whole.axes
    _, panel_stride = axes.pop(batch_rank)
    return whole.with_axes(axes), panel_stride
