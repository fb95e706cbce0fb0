"""Cutting a contraction into register tiles, and choosing the order in which they run."""

import math

from tapeflow.backends.native.codegen.contraction import ContractionKernel
from tapeflow.backends.native.codegen.deep_contraction import DeepContractionKernel
from tapeflow.backends.native.codegen.operands import Operand
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.tiles import LINE_ELEMENTS
from tapeflow.backends.native.constants import Panels
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.backends.native.steps.tile_shapes import best_fold, contraction_tile
from tapeflow.compiler.fusion.stages import Contraction, Stage
from tapeflow.compiler.fusion.views import Buffer, View, merged_axes
from tapeflow.core.varying import computed, typical, varies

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
_CROSSING_COST = 4


class _Tiling:
    """A contraction cut into register tiles: what both of its kernels are described from."""

    def __init__(self, stage: Stage, core: Contraction, target: Target, binding: Binding) -> None:
        self.a, b, depth_rank = core
        row_rank, batch_rank = len(stage.shape) - 1, len(b.shape) - depth_rank - 1
        self.row_rank, self.batch_rank = row_rank, batch_rank
        self.batches = math.prod(stage.shape[:batch_rank])
        self.rows, self.columns = math.prod(stage.shape[batch_rank:-1]), stage.shape[-1]
        self.terms = math.prod(self.a.shape[row_rank:])
        self.fold = best_fold(core, _likely(self.rows), target) if binding.knows(*b.shape) else 1
        if self.fold > 1:
            self.a, b = _folded(self.a, b, self.fold)
            self.columns, self.terms = self.columns * self.fold, self.terms // self.fold
        columns, vectors = _likely(self.columns), None
        if binding.shares_weights and b.buffer.constant is not None:
            _, vectors = contraction_tile(_LIKELY_SIZE, columns, target, True, self.fold)
        self.tile_rows, self.tile_vectors = contraction_tile(
            _likely(self.rows), columns, target, binding.is_generic, self.fold, vectors
        )
        self.width = width = self.tile_vectors * target.lanes
        self.tiles = math.ceil(self.rows / self.tile_rows)
        self.panels = math.ceil(self.columns / width)
        self.is_packed = b.buffer.constant is not None
        self.b, self.panel_stride = (
            constant_panels(b, batch_rank, width) if self.is_packed else (b, width)
        )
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
    return (_deep_step if is_deep else _plain_step)(stage, cut, binding, threads)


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
    crossing = cut.rows * (cut.a.shape[-1] + cut.columns) * _CROSSING_COST / threads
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


def _folded(a: View, b: View, fold: int) -> tuple[View, View]:
    """Group the last axis of the depth by `fold`, and put each group side by side in `b`."""
    *outer, (terms, down), columns = b.axes
    grouped = b.with_axes([*outer, (terms // fold, down * fold), columns, (fold, down)])
    shape = (*grouped.shape[:-2], b.shape[-1] * fold)
    wide = Buffer(shape, b.buffer.dtype, constant=grouped.as_constant()).whole()
    return a.with_axes([*a.axes[:-1], (terms // fold, fold)]), wide


def constant_panels(b: View, batch_rank: int, width: int) -> tuple[View, int]:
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
