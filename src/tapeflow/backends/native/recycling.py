"""Memory for large results, which is used again once nothing refers to it.

The system's allocator gives such blocks back, and a fresh page costs more than filling it does.
"""

import math
import sys
from typing import Any

import numpy as np

from tapeflow.backends.native import memory
from tapeflow.backends.native.memory import Located
from tapeflow.core.dtypes import Shape

# The allocator keeps smaller blocks by itself.
_SMALLEST_BYTES = 1 << 16
# Blocks in use count too, so no more than this is ever held for nothing.
MOST_BYTES = 96 << 20
_BYTE = np.dtype(np.uint8)

# By size, with the size that was last asked for last.
_blocks: dict[int, list[Located]] = {}


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Located:
    """Like `memory.allocate`."""
    size = math.prod(shape) * dtype.itemsize
    if not _SMALLEST_BYTES <= size <= MOST_BYTES // 3:
        return memory.allocate(shape, dtype)
    # One of four sizes in each octave, so that similar shapes share blocks.
    size += -size % (1 << size.bit_length() - 3)
    blocks = _blocks[size] = _blocks.pop(size, [])
    # The first free one is the likeliest to be in cache.
    for block, address in blocks:
        # Held before it is counted, so that no two threads find the same one free.
        owner = block.base
        if sys.getrefcount(owner) == _UNUSED:
            return np.ndarray(shape, dtype, block), address
    block, address = memory.allocate((size,), _BYTE)
    array = np.ndarray(shape, dtype, block)
    if _make_room(size):
        blocks.append((block, address))
    return array, address


class Spares:
    """Memory for one result of a plan whose sizes change, such as a cache that keeps growing."""

    def __init__(self) -> None:
        self._blocks: list[Located] = []

    def take(self, shape: Shape, dtype: np.dtype[Any]) -> Located:
        size, in_use = math.prod(shape) * dtype.itemsize, []
        if not _SMALLEST_BYTES <= size <= MOST_BYTES // 3:
            return memory.allocate(shape, dtype)
        for block, address in self._blocks:
            owner = block.base
            if sys.getrefcount(owner) != _UNUSED:
                in_use.append((block, address))
            # A result that is kept should not hold on to much more than it needs.
            elif size <= block.size <= 2 * size:
                return np.ndarray(shape, dtype, block), address
        block, address = memory.allocate((size + size // 4,), _BYTE)
        array = np.ndarray(shape, dtype, block)
        self._blocks = [*in_use[-2:], (block, address)]
        return array, address


class Arenas(memory.Arenas):
    """For a plan that may not keep its arena, which is then one more block."""

    def lease(self) -> tuple[memory.Arenas, Located]:
        return self, allocate((self._size,), _BYTE)

    def give_back(self, arena: Located) -> None:
        pass


def _make_room(size: int) -> bool:
    """Let go of the other sizes that were used longest ago, until one more block fits."""
    held = list(_blocks.items())
    excess = size + sum(other * len(blocks) for other, blocks in held) - MOST_BYTES
    for other, blocks in held:
        if excess > 0 and other != size:
            excess -= other * len(blocks)
            _blocks.pop(other, None)
    return excess <= 0


def _references_when_unused() -> int:
    # Every array over a block has the block's own base as its base.
    block, _ = memory.allocate((1,), _BYTE)
    owner = block.base
    return sys.getrefcount(owner)


_UNUSED = _references_when_unused()
