"""Choosing the shapes of register tiles, by the cycles that they take."""

import math
from collections.abc import Sequence

from tapeflow.backends.native.codegen.target import Target
from tapeflow.compiler.fusion.stages import Contraction, Depthwise
from tapeflow.core.varying import typical, varies

# Each row of a tile may need an address register of its own, and x86 has few.
_MOST_TILE_ROWS = 8
# But with one vector, the rows are all the sums that there are.
_MOST_NARROW_ROWS = 12
# With more columns, the lanes that stay empty are too few for a fold to pay.
_MOST_FOLDED_VECTORS = 8
# Half cycles to add up the neighbouring lanes of two vectors.
_PAIR_COST = 5
# Independent sums that keep two multiply-add units with a latency of 4 busy.
_SUMS_IN_FLIGHT = 8
_TALLEST_PAIRED_FILTER = 5
# A multiply-add takes 5 cycles on Zen 2, where 10 sums make a 5×5 filter a tenth faster than 8.
_MOST_TILE_PIXELS = 10


def contraction_tile(
    rows: int,
    columns: int,
    target: Target,
    is_generic: bool,
    fold: int = 1,
    only: int | None = None,
) -> tuple[int, int]:
    """Return the tile, as rows and vectors, that takes the fewest cycles per step of the depth.

    A tile needs a register for each sum and each vector of `b`, and one for a value of `a`. On
    AVX2, 6 rows by 2 vectors fill 15 of the 16; on AVX-512, 6 by 4 fill 29 of the 32. With `only`,
    it has that many vectors.
    """
    vectors = math.ceil(columns / target.lanes)
    tallest = _MOST_TILE_ROWS if is_generic or vectors > 1 else _MOST_NARROW_ROWS
    # LLVM loads a group of four or more ahead of its turn, into one more register.
    tiles, free = [], target.registers - (2 if 2 < fold < target.lanes else 1)
    counts = range(1, min(vectors, 4 if is_generic else _SUMS_IN_FLIGHT) + 1)
    for count in counts if only is None else [only]:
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


def best_fold(core: Contraction, rows: int, target: Target) -> int:
    """Return how many terms of a column should share a vector, so that few lanes stay empty."""
    a, b, _ = core
    is_ragged = b.shape[-1] % target.lanes and b.shape[-1] < _MOST_FOLDED_VECTORS * target.lanes
    if b.buffer.constant is None or a.strides[-1] != 1 or not is_ragged:
        return 1
    terms = math.prod(a.shape[-core.depth_rank :])

    def cost(fold: int) -> float:
        columns = b.shape[-1] * fold
        vectors, tile = (
            math.ceil(columns / target.lanes),
            contraction_tile(rows, columns, target, False, fold),
        )
        halvings = range(1, fold.bit_length())
        pairs = math.ceil(vectors / tile[1]) * sum(math.ceil(tile[1] / 2**n) for n in halvings)
        return _half_cycles(rows, vectors, tile, False) * terms / fold + rows * pairs * _PAIR_COST

    folds = (1 << n for n in range(target.lanes.bit_length()))
    return min((fold for fold in folds if a.shape[-1] % fold == 0), key=cost)


def depthwise_tile(core: Depthwise, target: Target, is_generic: bool) -> tuple[int, int]:
    """Return the tile, as rows and pixels, that covers the image at the least cost."""
    down, across = core.window
    fitting = min(target.registers - 1 - across.taps, _MOST_TILE_PIXELS)
    widest = _MOST_TILE_ROWS if is_generic else max(fitting, _MOST_TILE_ROWS)
    # Each further tile that a varying width might take would cost a lowering.
    widths = (4, 1) if varies(across.outputs) else range(widest, 0, -1)
    most = next(n for n in widths if n <= across.outputs)
    tiles = [(1, count) for count in _row_choices(most, is_generic)]
    # Two rows of outputs share most of their inputs, if the registers hold both and their weights.
    paired = (target.registers - 1) // 2 - across.taps
    is_dense = (down.stride, down.dilation) == (1, 1) and 1 < down.taps <= _TALLEST_PAIRED_FILTER
    if is_dense and not is_generic and down.outputs > 1 and paired >= 4:
        tiles += [(2, count) for count in range(min(paired, most), 0, -1)]

    def cost(rows: int, pixels: int) -> float:
        height, width = typical(down.outputs), typical(across.outputs)
        return math.ceil(height / rows) * math.ceil(width / pixels) * (rows * pixels + 2 / rows)

    return min(tiles, key=lambda tile: cost(*tile))


def _row_choices(most: int, is_generic: bool, rows: int | None = None) -> Sequence[int]:
    """Generic code is compiled for few tile heights, so that few image sizes need a new one."""
    if not is_generic or most == 0:
        return range(most, 0, -1)
    is_limited_by_rows = rows is None or most == rows
    return [1 << (most.bit_length() - 1) if is_limited_by_rows else most]
