"""Choosing how a stage's work is shared among threads and workgroups."""

import math
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.contraction import Extents, Side, Tile
from tapeflow.backends.webgpu.wgsl.reduction import THREADS, is_along_memory
from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.stages import Contraction, Depthwise, Reduction, Stage

# These follow from how cards are built. None has been tuned on one.
# The threads that keep a card of the middle class busy.
_BUSY_THREADS = 1 << 15
# A dispatch takes as long as a thread takes for so many loads, one after another.
_DISPATCH_LOADS = 48
# A longer sum in float32 drifts, and a software adapter ends a thread's loops after 65,535 turns.
_MOST_TERMS_PER_THREAD = 256
_DEEPEST_PRODUCT = 8192
# A thread sums so few terms alone, as in a pool.
FEW_TERMS = 32
_WIDEST_STRIP = 4

# Each fits in 16 kB of shared memory.
TILES = (
    Tile(Side(16, 2), Side(16, 2)),
    Tile(Side(16), Side(16)),
    Tile(Side(32), Side(4)),
    Tile(Side(8), Side(8), chunk=16, slices=2),
    Tile(Side(4), Side(4), chunk=32, slices=8),
    Tile(Side(1), Side(8), chunk=48, slices=12),
)


class Teams(NamedTuple):
    """How many threads share a reduction's output, and into how many parts its terms are cut."""

    size: int
    parts: int


def teams_for(stage: Stage, core: Reduction) -> Teams:
    outputs = math.prod(stage.shape)
    terms = math.prod(core.source.shape) // outputs
    if terms <= FEW_TERMS:
        return Teams(1, 1)
    if is_along_memory(core, len(stage.shape)):
        size = power_of_two(min(terms // (2 * LANES), THREADS))
    else:
        # At least 8 vectors side by side, which fill a cache line.
        outputs = math.ceil(outputs / LANES)
        size = THREADS // power_of_two(min(outputs, 8))
        size = power_of_two(min(size, terms // 4, max(_BUSY_THREADS // outputs, 8)))
    each = math.ceil(terms / size)
    idle = min(_BUSY_THREADS // (outputs * size), each // _DISPATCH_LOADS)
    return Teams(size, max(idle, math.ceil(each / _MOST_TERMS_PER_THREAD)))


def tile_for(core: Contraction) -> tuple[Tile, int]:
    """Return the quickest tile, and into how many parts the depth is cut."""
    extents = Extents.of(core)
    fewest = math.ceil(extents.depth / _DEEPEST_PRODUCT)
    cuts = [fewest << n for n in range(9) if not n or fewest << n <= extents.depth // 64]
    choices = ((tile, parts) for tile in TILES for parts in cuts)
    return min(choices, key=lambda choice: _duration(extents, *choice))


def _duration(extents: Extents, tile: Tile, parts: int) -> float:
    """In loads from memory. One costs as much as 8 from shared memory, or 64 multiply-adds."""
    blocks = tile.rows.blocks, tile.columns.blocks
    copies = math.ceil((tile.rows.length + tile.columns.length) * tile.chunk / LANES / tile.threads)
    steps = tile.chunk / LANES / tile.slices
    per_chunk = copies + steps * (sum(blocks) / 2 + math.prod(blocks))
    chunks = math.ceil(extents.depth / tile.chunk / parts)
    per_thread = chunks * per_chunk + LANES * math.prod(blocks) + tile.slices / 2
    threads = extents.batches * math.prod(extents.tiles(tile)) * parts * tile.threads
    partial_sums = extents.batches * extents.rows * extents.columns * parts / LANES
    combining = _DISPATCH_LOADS + partial_sums / _BUSY_THREADS if parts > 1 else 0
    return per_thread * max(threads / _BUSY_THREADS, 1) + combining


def strip_for(stage: Stage, core: Depthwise) -> int:
    """Return how many pixels a thread computes: as many as leave the card busy."""
    spare = math.prod(stage.shape) // LANES // (_BUSY_THREADS // 4)
    return power_of_two(min(spare, _WIDEST_STRIP, stage.shape[2]))


def power_of_two(most: int) -> int:
    """Return the largest that is not above `most`, or else 1."""
    return 1 << max(most.bit_length() - 1, 0)
