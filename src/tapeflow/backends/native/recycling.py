"""Using memory again once nothing refers to it, as a fresh page costs more than filling it does.

What is kept, and by whom, depends on what is known of the next request:

- `Arenas`: a plan's arena, which is given back after each call;
- `Supply`: a small output of one shape, for which even making an array would take too long;
- `Spares`: an output of a general plan, which may grow from call to call;
- `allocate`: a large result of an eager call, from one bounded pool.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from tapeflow.backends.native import memory
from tapeflow.backends.native.memory import BYTE, Located
from tapeflow.core.dtypes import Shape

# The allocator keeps smaller blocks by itself.
_SMALLEST_BYTES = 1 << 16
# Blocks in use count too, so no more than this is ever held for nothing.
MOST_BYTES = 96 << 20
# With more, an eager call's arena counts towards that limit.
LARGE_ARENA = 1 << 24
# Looking for a larger arena takes a few microseconds, which a plan with a small one would notice.
_SMALLEST_REPLACED = 1 << 20
# Beside the work of filling a larger output, allocating it is not worth holding memory for.
_LARGEST_RECYCLED = 1 << 16
# `fit` holds the values from before its last two steps while it writes a third.
_MOST_RECYCLED = 3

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
        if sys.getrefcount(owner) == _FREE_BLOCK:
            return np.ndarray(shape, dtype, block), address
    block, address = memory.allocate((size,), BYTE)
    array = np.ndarray(shape, dtype, block)
    if _make_room(size):
        blocks.append((block, address))
    return array, address


def _make_room(size: int) -> bool:
    """Let go of the other sizes that were used longest ago, until one more block fits."""
    held = list(_blocks.items())
    excess = size + sum(other * len(blocks) for other, blocks in held) - MOST_BYTES
    for other, blocks in held:
        if excess > 0 and other != size:
            excess -= other * len(blocks)
            _blocks.pop(other, None)
    return excess <= 0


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
            if sys.getrefcount(owner) != _FREE_BLOCK:
                in_use.append((block, address))
            # A result that is kept should not hold on to much more than it needs.
            elif size <= block.size <= 2 * size:
                return np.ndarray(shape, dtype, block), address
        block, address = memory.allocate((size + size // 4,), BYTE)
        array = np.ndarray(shape, dtype, block)
        self._blocks = [*in_use[-2:], (block, address)]
        return array, address


class Supply:
    """Gives small arrays of one shape and dtype, the same few again if they were let go."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        is_small = math.prod(shape) * dtype.itemsize <= _LARGEST_RECYCLED
        self._given: deque[Located] = deque(maxlen=_MOST_RECYCLED if is_small else 0)

    def take(self) -> Located:
        given = self._given
        if not given.maxlen:
            return memory.allocate(self._shape, self._dtype)
        try:
            # Taken out while it is examined, so that no two threads find the same one unused.
            located = given.popleft()
        except IndexError:
            located = memory.allocate(self._shape, self._dtype)
        else:
            if _references(located) != _FREE_ARRAY:
                if len(given) + 2 <= _MOST_RECYCLED:
                    given.appendleft(located)
                located = memory.allocate(self._shape, self._dtype)
        given.append(located)
        return located


def _references(located: Located) -> int:
    """Count all ways to the memory: a tensor holds the pair or the array, and a view its base."""
    return sys.getrefcount(located) + sys.getrefcount(located[0]) + sys.getrefcount(located[0].base)


def _references_when_free() -> tuple[int, int]:
    """Measure both counts, as the interpreter's own share differs between versions of Python."""
    located = memory.allocate((1,), BYTE)
    to_array = _references(located)
    # Every array over a block has the block's own base as its base.
    owner = located[0].base
    return to_array, sys.getrefcount(owner)


_FREE_ARRAY, _FREE_BLOCK = _references_when_free()


class Arenas:
    """The idle arenas of one size. Plans share them, and each running call leases its own.

    A call takes a larger one before it makes a new one, and a new one replaces the smaller ones.
    So plans of many sizes need the memory of the largest.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[Located] = []

    def lease(self) -> tuple[Arenas, Located]:
        """Return an arena, after the pool to which it must be given back."""
        try:
            return self, self._idle.pop()
        except IndexError:
            pools = [pool for reference in _arenas.valuerefs() if (pool := reference())]
        for pool in pools:
            if pool._size > self._size >= _SMALLEST_REPLACED:
                with suppress(IndexError):
                    return pool, pool._idle.pop()
        for pool in pools:
            if _SMALLEST_REPLACED <= pool._size < self._size:
                pool._idle.clear()
        return self, memory.allocate((self._size,), BYTE)

    def give_back(self, arena: Located) -> None:
        self._idle.append(arena)


class PooledArenas(Arenas):
    """For a plan that may not keep its arena, which is then one more block of the pool."""

    def lease(self) -> tuple[Arenas, Located]:
        return self, allocate((self._size,), BYTE)

    def give_back(self, arena: Located) -> None:
        pass


_arenas: weakref.WeakValueDictionary[int, Arenas] = weakref.WeakValueDictionary()


def arenas_for(size: int) -> Arenas:
    # Rounded up so that few sizes exist. Pages that are never touched cost nothing.
    rounded = 1 << max(size - 1, 0).bit_length()
    return _arenas.setdefault(rounded, Arenas(rounded))
