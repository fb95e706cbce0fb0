"""A plan's memory: aligned arrays, and one arena in which buffers take turns."""

import ctypes
import math
import sys
import weakref
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tapeflow.core.dtypes import Array, Shape

Key = TypeVar("Key", bound=Hashable)
ALIGNMENT = 64
LARGE_ARENA = 1 << 24
_BYTE = np.dtype(np.uint8)


def allocate(shape: Shape, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """Return an uninitialised array that starts on a cache line, and its address."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, _BYTE)
    address = _address(raw)
    skipped = -address % ALIGNMENT
    return np.ndarray(shape, dtype, raw, skipped), address + skipped


def dense(array: Array) -> tuple[Array, int]:
    """Return the array, or a copy if machine code could not read it, and its address."""
    if array.flags.carray and array.size and not array.dtype.hasobject:
        return array, _address(array)
    array = np.require(array, requirements=("C", "A"))
    return array, array.ctypes.data


def _address(writable: Any) -> int:
    # Four times as fast as `.ctypes.data`, which a small training step would notice.
    return ctypes.addressof(ctypes.c_char.from_buffer(writable))


def aligned_copy(array: Array) -> tuple[Array, int]:
    if array.dtype.hasobject:
        return array, 0
    copy, address = allocate(array.shape, array.dtype)
    copy[...] = array
    return copy, address


class Lifetime(NamedTuple):
    """A buffer's bytes, and the first and last step that use it."""

    size: int
    first: int
    last: int


def lay_out(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Return an offset for each buffer, and the arena's size.

    Each takes the lowest gap that is free when it starts, which is the likeliest to be in cache.
    """
    offsets: dict[Key, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for key, life in sorted(lifetimes.items(), key=lambda item: (item[1].first, -item[1].size)):
        size = -(-life.size // ALIGNMENT) * ALIGNMENT
        live = sorted(block for block in live if block[2] >= life.first)
        offset = 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        offsets[key] = offset
        live.append((offset, offset + size, life.last))
        total = max(total, offset + size)
    return offsets, total


class Arenas:
    """The idle arenas of one size. Plans share them, and each running call leases its own."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[tuple[Array, int]] = []

    def lease(self) -> tuple[Array, int]:
        try:
            return self._idle.pop()
        except IndexError:
            return allocate((self._size,), _BYTE)

    def give_back(self, arena: tuple[Array, int]) -> None:
        self._idle.append(arena)


def return_free_heap() -> None:
    """Have glibc let go of what a traced call has freed, which an arena could not use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


_arenas: weakref.WeakValueDictionary[int, Arenas] = weakref.WeakValueDictionary()


def arenas_for(size: int) -> Arenas:
    # Rounded up so that few sizes exist. Pages that are never touched cost nothing.
    rounded = 1 << max(size - 1, 0).bit_length()
    return _arenas.setdefault(rounded, Arenas(rounded))
