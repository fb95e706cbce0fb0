"""Choosing the tiles and strips of the products that stream a large matrix."""

import math

from tapeflow.backends.native.codegen.operands import Columns
from tapeflow.backends.native.codegen.streaming import TallKernel, WideKernel, tile_vectors
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.stages import Streaming
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.compiler.fusion.stages import Stage

_MOST_TILE_ROWS = 8
# Chosen on Adam steps of dense networks: memory delivers long runs fastest, so a strip is as wide
# as these allow. Its sums fit on any thread's stack, and the panels that it meets stay in cache.
_SUMS_BYTES, _PANELS_BYTES = 96 * 1024, 1024 * 1024
_NARROWEST_STRIP, _STRIPS_PER_THREAD = 64, 2


def streaming_step(
    stage: Stage, core: Streaming, binding: Binding, target: Target, threads: int
) -> Step:
    (rows, columns), depth = stage.shape, core.a.shape[1]
    vectors = tile_vectors(columns, target)
    width = vectors * target.lanes
    tiles = math.ceil(rows / min((target.registers - 1) // vectors - 1, _MOST_TILE_ROWS))
    tile_rows = math.ceil(rows / tiles)
    a, b = binding.operand(core.a, 1, 0), binding.operand(core.b, 0, 1, core.b.strides[:1])
    epilogue = binding.epilogue(stage, 1, 1)

    def strips_of(most: int, multiple: int = 1) -> Columns:
        """Cut the columns evenly, into a `multiple` of strips of at `most` so many if it can."""
        count = math.ceil(columns / max(most // width * width, width) / multiple) * multiple
        even = max(columns / count, min(columns, _NARROWEST_STRIP))
        return Columns(columns, math.ceil(even / width) * width)

    kernel: TallKernel | WideKernel
    if core.is_packed:
        is_deep = depth > columns
        most = min(_SUMS_BYTES // (4 * tile_rows), _PANELS_BYTES // (4 * depth))
        strips = strips_of(columns + width if is_deep else most)
        dense = (x for x in epilogue.formula.operands if (x.rows, x.column) == (((0, columns),), 1))
        streamed = (a,) if is_deep else tuple(dense)
        kernel = TallKernel(a, b, rows, strips, depth, tile_rows, vectors, epilogue, streamed)
        tasks = tiles * math.ceil(columns / strips.block)
    else:
        multiple = _STRIPS_PER_THREAD * threads if threads > 1 else 1
        strips = strips_of(_SUMS_BYTES // (4 * tiles * tile_rows), multiple)
        kernel = WideKernel(a, b, rows, strips, depth, tile_rows, vectors, epilogue)
        tasks = math.ceil(columns / strips.block)
    # With very few rows, the time is that of reading the large matrix.
    cost = (
        max(rows, _MOST_TILE_ROWS) * columns // target.lanes * (depth // 2 + epilogue.formula.cost)
    )
    return Step(kernel, binding.arguments, tasks, cost)
