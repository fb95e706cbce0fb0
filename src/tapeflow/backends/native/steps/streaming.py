"""Choosing the tiles and strips of the products that stream a large matrix."""

import math

from tapeflow.backends.native.codegen.operands import Columns
from tapeflow.backends.native.codegen.streaming import TallKernel, WideKernel, tile_vectors
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.stages import Stage, Streaming
from tapeflow.backends.native.steps.binding import Binding, Step

_MOST_TILE_ROWS = 8
# Chosen on Adam steps of dense networks. A strip's sums fit on any thread's stack, a band of `a`
# fits the first-level cache, and the panels that a strip meets fit the second.
_WIDEST_STRIP, _NARROWEST_STRIP = 512, 64
_SUMS_BYTES, _BAND_BYTES, _PANELS_BYTES = 56 * 1024, 12 * 1024, 128 * 1024
_BANDS = (64, 48, 32)
_STRIPS_PER_THREAD = 2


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

    def strips_of(most: int) -> Columns:
        count = math.ceil(columns / max(min(most, _WIDEST_STRIP) // width * width, width))
        return Columns(columns, math.ceil(columns / count / width) * width)

    kernel: TallKernel | WideKernel
    if core.is_packed:
        is_deep = depth > columns
        strips = strips_of(columns + width if is_deep else _PANELS_BYTES // (4 * depth))
        dense = (x for x in epilogue.formula.operands if (x.rows, x.column) == (((0, columns),), 1))
        streamed = (a,) if is_deep else tuple(dense)
        kernel = TallKernel(a, b, rows, strips, depth, tile_rows, vectors, epilogue, streamed)
        tasks = tiles * math.ceil(columns / strips.block)
    else:
        height = tiles * tile_rows
        share = max(columns // (_STRIPS_PER_THREAD * threads), _NARROWEST_STRIP)
        strips = strips_of(min(_SUMS_BYTES // (4 * height), share))
        band = next((n for n in _BANDS if 4 * n * height <= _BAND_BYTES), _BANDS[-1])
        kernel = WideKernel(a, b, rows, strips, depth, tile_rows, vectors, epilogue, band)
        tasks = math.ceil(columns / strips.block)
    # With very few rows, the time is that of reading the large matrix.
    cost = (
        max(rows, _MOST_TILE_ROWS) * columns // target.lanes * (depth // 2 + epilogue.formula.cost)
    )
    return Step(kernel, binding.arguments, tasks, cost)
