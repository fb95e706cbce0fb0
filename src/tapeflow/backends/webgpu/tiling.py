"""Choosing how a stage's work is shared among threads and workgroups, if it runs on its own."""

import math
from functools import lru_cache
from typing import NamedTuple

from tapeflow.backends.webgpu.costs import (
    BUSY_THREADS,
    DISPATCH,
    LOADS_IN_FLIGHT,
    Effort,
    epilogue_effort,
    item_effort,
    loading,
)
from tapeflow.backends.webgpu.wgsl.contraction import Extents, Side, Tile
from tapeflow.backends.webgpu.wgsl.items import item_walk
from tapeflow.backends.webgpu.wgsl.reduction import is_along_memory
from tapeflow.backends.webgpu.wgsl.shader import THREADS
from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.stages import Contraction, Depthwise, Reduction, Stage

# A longer sum in float32 drifts, and a software adapter ends a thread's loops after 65,535 turns.
MOST_TERMS_PER_THREAD = 256
DEEPEST_PRODUCT = 8192
# A thread sums so few terms alone, as in a pool.
_FEW_TERMS = 32
# It takes about as long as a dispatch to sum so many.
_TERMS_PER_DISPATCH = 96
_WIDEST_STRIP = 4

# Each has `THREADS` threads, and fits in 16 kB of shared memory.
TILES = (
    Tile(Side(16, 2), Side(16, 2), chunk=16),
    Tile(Side(8, 2), Side(8, 2), chunk=32, slices=4),
    Tile(Side(4, 2), Side(4, 2), chunk=64, slices=16),
    Tile(Side(16), Side(16), chunk=16),
    Tile(Side(32), Side(8), chunk=16),
    Tile(Side(32), Side(4), chunk=16, slices=2),
    Tile(Side(8), Side(8), chunk=32, slices=4),
    Tile(Side(4), Side(4), chunk=64, slices=16),
    Tile(Side(2), Side(4), chunk=128, slices=32),
)


class Teams(NamedTuple):
    """How many threads share a reduction's output, and into how many parts its terms are cut."""

    size: int
    parts: int


class Tiling(NamedTuple):
    """A product's tile, and into how many parts its depth is cut."""

    cycles: float
    tile: Tile
    parts: int


def teams_for(stage: Stage, core: Reduction) -> Teams:
    outputs = math.prod(stage.shape)
    terms = math.prod(core.source.shape) // outputs
    if terms <= _FEW_TERMS:
        return Teams(1, 1)
    if is_along_memory(core, len(stage.shape)):
        size = power_of_two(min(terms // (2 * LANES), THREADS))
    else:
        # At least 8 vectors side by side, which fill a cache line.
        outputs = math.ceil(outputs / LANES)
        size = THREADS // power_of_two(min(outputs, 8))
        size = power_of_two(min(size, terms // 4, max(BUSY_THREADS // outputs, 8)))
    each = math.ceil(terms / size)
    idle = BUSY_THREADS // (outputs * size) if each > _TERMS_PER_DISPATCH else 1
    idle = min(idle, each // (2 * LOADS_IN_FLIGHT))
    return Teams(size, max(idle, math.ceil(each / MOST_TERMS_PER_THREAD)))


def tiling_for(core: Contraction) -> Tiling:
    return _best_tiling(Extents.of(core), (loading(core.a, 1, 1), loading(core.b, 1, 1)))


@lru_cache(maxsize=1024)
def _best_tiling(extents: Extents, loads: tuple[Effort, Effort]) -> Tiling:
    fewest = math.ceil(extents.depth / DEEPEST_PRODUCT)
    cuts = [fewest << n for n in range(9) if not n or fewest << n <= extents.depth // 64]
    choices = (_tiling(extents, loads, tile, parts) for tile in TILES for parts in cuts)
    return min(choices)


def _tiling(extents: Extents, loads: tuple[Effort, Effort], tile: Tile, parts: int) -> Tiling:
    """`loads` has the effort for one element of each operand."""
    chunks = math.ceil(extents.depth / tile.chunk / parts)
    depth, area = chunks * tile.chunk, tile.rows.length * tile.columns.length
    # Threads that read the same vector of shared memory get it at half the price.
    reads = (1 / tile.rows.blocks + 1 / tile.columns.blocks) / LANES**2 / 2
    exchange = 2 * tile.slices / LANES if tile.slices > 1 else 0
    near = area * (depth * reads + exchange)
    effort = Effort(area * depth, near, area / LANES, chunks + tile.blocks)
    for each, side in zip(loads, (tile.rows, tile.columns), strict=True):
        effort = effort.plus(each.shared_by(1 / (side.length * depth), each.waits * chunks))
    groups = extents.batches * math.prod(extents.tiles(tile)) * parts
    # A thread with several blocks takes the registers of as many threads.
    cycles = effort.cycles(groups, tile.threads * tile.blocks)
    if parts > 1:
        vectors = extents.batches * extents.rows * extents.columns / LANES
        combining = Effort(far=THREADS * parts, waits=min(parts, _FEW_TERMS) / LOADS_IN_FLIGHT)
        cycles += DISPATCH + combining.cycles(math.ceil(vectors / THREADS))
    return Tiling(cycles, tile, parts)


def strip_for(stage: Stage) -> int:
    """Return how many pixels a thread computes: as many as leave the card busy."""
    spare = math.prod(stage.shape) // LANES // (BUSY_THREADS // 4)
    return power_of_two(min(spare, _WIDEST_STRIP, stage.shape[2]))


def cycles_alone(stage: Stage) -> float:
    """Return the time of a stage in a dispatch of its own."""
    if isinstance(stage.core, Contraction):
        groups = math.ceil(math.prod(stage.shape) / LANES / THREADS)
        epilogue = epilogue_effort(stage).shared_by(groups, 1).cycles(groups)
        return DISPATCH + tiling_for(stage.core).cycles + epilogue
    effort, threads, dispatches = item_effort(stage), item_walk(stage).count, 1
    waits = effort.waits
    if isinstance(stage.core, Reduction):
        size, parts = teams_for(stage, stage.core)
        threads, waits = threads * size * parts, waits / size / parts + (size > 1)
        dispatches += parts > 1
    elif isinstance(stage.core, Depthwise):
        strip, across = strip_for(stage), stage.core.window[1]
        loads = 2 * across.taps + (strip - 1) * min(across.stride, across.taps)
        effort = effort._replace(near=effort.near * loads / (2 * across.taps * strip))
        threads = math.ceil(threads / strip)
    groups = math.ceil(threads / THREADS)
    return dispatches * DISPATCH + effort.shared_by(groups, waits).cycles(groups)


def power_of_two(most: int) -> int:
    """Return the largest that is not above `most`, or else 1."""
    return 1 << max(most.bit_length() - 1, 0)
