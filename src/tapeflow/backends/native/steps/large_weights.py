"""Contractions whose constant weights are so large that reading them is much of the work."""

import math

from tapeflow.backends.native.codegen.large_weights import (
    FewRowsKernel,
    PackedWeights,
    WideningContractionKernel,
)
from tapeflow.backends.native.codegen.operands import Operand
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.narrow import Narrow, narrow_view
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.backends.native.steps.tiles import constant_panels, even_part
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.stages import Contraction, Stage
from tapeflow.compiler.fusion.views import View, merged_axes
from tapeflow.core.varying import computed, varies

# A smaller matrix of float32 stays in a core's second-level cache.
_FEWEST_STREAMED = 1 << 16
# Several rows need the plain kernel's choice of tiles, unless the matrix is this much larger.
_LARGER_FOR_SEVERAL_ROWS = 8
# Two Zen 2 cores read 35 GB/s from one place each, 53 from four, and no more from eight.
_STREAMS = 4
# Wider tasks would be too few for threads to share a layer of 768 columns evenly.
_WIDEST_STRIP = 64
_MOST_TILE_ROWS = 6
# Up to this many tiles, each widens the weights for itself, if that takes no arithmetic.
_MOST_UNSHARED_TILES = 2
# A block of widened weights and a group's sums fit on any thread's stack. With this many tiles to
# a group, widening takes under 1% of the time.
_BLOCK_BYTES, _GROUP_BYTES, _MOST_GROUPED = 64 * 1024, 32 * 1024, 48


def large_weights_step(
    stage: Stage, core: Contraction, binding: Binding, target: Target
) -> Step | None:
    """Return None unless the weights are narrow, or are large and meet only a few rows."""
    a, b, depth_rank = core
    row_rank, batch_rank = len(stage.shape) - 1, len(b.shape) - depth_rank - 1
    rows, columns = math.prod(stage.shape[batch_rank:-1]), stage.shape[-1]
    if b.buffer.constant is None or target.is_wasm or varies(*b.shape[batch_rank:]):
        return None
    terms, narrow = math.prod(b.shape[batch_rank:-1]), narrow_view(b, target)
    if narrow is None or not narrow.suits_products:
        if varies(rows) or rows > _MOST_TILE_ROWS:
            return None
        if terms * columns < _FEWEST_STREAMED * (_LARGER_FOR_SEVERAL_ROWS if rows > 1 else 1):
            return None
        narrow = Narrow(b, (), ())
    # The width does not depend on the rows, so that plans for all shapes share the panels.
    vectors = min(target.tile_vectors, math.ceil(columns / target.lanes))
    width = vectors * target.lanes
    tile_rows = _MOST_TILE_ROWS if varies(rows) else even_part(rows, _MOST_TILE_ROWS)
    weights, a_operand, depth = _operands(core, narrow, binding, vectors, target.lanes)
    epilogue = binding.epilogue(stage, row_rank, row_rank)
    shared = a_operand, weights, binding.size(rows), columns, depth, tile_rows, epilogue
    tiles, panels = math.ceil(rows / tile_rows), math.ceil(columns / width)
    kernel: FewRowsKernel | WideningContractionKernel
    if not varies(tiles) and tiles <= (1 if narrow.scalings else _MOST_UNSHARED_TILES):
        # Several rows need a register for each vector of weights, beside those for the sums.
        room = (target.registers - 1) // (tile_rows + (tile_rows > 1)) // vectors
        span = min(room, _STREAMS, max(_WIDEST_STRIP // width, 1))
        kernel = FewRowsKernel(*shared, span, math.gcd(_STREAMS // span, depth[-1]))
        tasks = tiles * math.ceil(panels / span)
    else:
        row_bytes = width * 4
        most = min(_GROUP_BYTES // (tile_rows * row_bytes), _MOST_GROUPED)
        group = most if varies(tiles) else even_part(tiles, most)
        block = even_part(depth[-1], _BLOCK_BYTES // row_bytes)
        ahead = binding.size(math.ceil(width / computed(min, group, tiles)))
        kernel = WideningContractionKernel(*shared, group, block, ahead)
        tasks = math.ceil(tiles / group) * panels
    batches = math.prod(stage.shape[:batch_rank])
    sums = batches * tiles * tile_rows * panels * vectors
    cost = sums * (terms // 2 + epilogue.formula.cost)
    accesses = [Access(a, row_rank), *epilogue_accesses(stage, row_rank)]
    accesses += [
        Access(x, 0) for x in binding.arguments if isinstance(x, View) and x.buffer.constant
    ]
    footprint = Footprint(batches * rows, rows, rows, tasks, accesses)
    return Step(kernel, binding.arguments, batches * tasks, cost, footprint=footprint)


def _operands(
    core: Contraction, narrow: Narrow, binding: Binding, vectors: int, lanes: int
) -> tuple[PackedWeights, Operand, tuple[int, ...]]:
    """Describe the weights and `a`, and return the fewest axes of depth that walk them all."""
    a, b, depth_rank = core
    row_rank, batch_rank = len(a.shape) - depth_rank, len(b.shape) - depth_rank - 1
    panels, stride = constant_panels(narrow.stored, batch_rank, vectors * lanes)
    strides = {x: x.strides[batch_rank:-1] for x in (panels, *narrow.operands)}
    strides[a] = a.strides[row_rank:]
    axes = merged_axes(b.shape[batch_rank:-1], [*strides.values()]) or [(1, (0,) * len(strides))]
    steps = dict(zip(strides, zip(*(steps for _, steps in axes), strict=True), strict=True))

    def describe(view: View) -> Operand:
        return binding.operand(view, batch_rank, column_stride(view, -1), steps[view])

    stored = Expression("result", load(panels).dtype, b.shape)
    widened = narrow.widened(stored, list(map(load, narrow.operands)), "float32")
    weights = PackedWeights(
        describe(panels), vectors, stride, binding.formula([widened], describe)[0]
    )
    return weights, binding.operand(a, row_rank, 0, steps[a]), tuple(size for size, _ in axes)
