"""A plan's memory: aligned arrays, an arena in which buffers take turns, and recycled outputs."""

from __future__ import annotations

import bisect
import ctypes
import functools
import heapq
import math
import mmap
import operator
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tapeflow.core.dtypes import NUMPY_DTYPES, Array, Shape
from tapeflow.core.varying import Point, computed, formulas_of, varies

Key = TypeVar("Key", bound=Hashable)
# An array and its address.
Located = tuple[Array, int]

ALIGNMENT = 64
LARGE_ARENA = 1 << 24
# Beside the work of filling a larger output, allocating it is not worth holding memory for.
_LARGEST_RECYCLED = 1 << 16
# `fit` holds the values from before its last two steps while it writes a third.
_MOST_RECYCLED = 3
_SMALLEST_SHARED = 1 << 14
# A larger weight that needs no packing, such as an embedding, is read where it lies.
_LARGEST_ALIGNED = 1 << 22
# Looking for a larger arena takes a few microseconds, which a plan with a small one would notice.
_SMALLEST_REPLACED = 1 << 20
_HUGE_PAGE = 1 << 21
# The buffers whose places are kept for their size, and all those places. Chosen on the published
# models, which gain 4% on two threads.
_SMALLEST_KEPT, _LARGEST_KEPT, _MOST_KEPT = 1 << 13, 1 << 21, 1 << 23
_MOST_LAYOUTS = 16
_BYTE = np.dtype(np.uint8)


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Located:
    """Return an uninitialised array that starts on a cache line, and its address."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, _BYTE)
    address = _address(raw)
    skipped = -address % ALIGNMENT
    return np.ndarray(shape, dtype, raw, skipped), address + skipped


def _on_huge_pages(shape: Shape, dtype: np.dtype[Any]) -> Located:
    """Like `allocate`, for weights. With small pages, reading them takes a third longer."""
    size = math.prod(shape) * dtype.itemsize
    if size <= _HUGE_PAGE or sys.platform != "linux":
        return allocate(shape, dtype)
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    skipped = -_address(pages) % _HUGE_PAGE
    # The last page is huge only if that wastes little. What is never touched takes no memory.
    covered = (size + min(size // 8, _HUGE_PAGE - 1)) // _HUGE_PAGE * _HUGE_PAGE
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, skipped, covered)
    return np.ndarray(shape, dtype, memoryview(pages), skipped), _address(pages) + skipped


def dense(array: Array) -> Located:
    """Return the array, or a copy if machine code could not read it, and its address."""
    if array.flags.carray and array.size and not array.dtype.hasobject:
        return array, _address(array)
    array = np.require(array, requirements=("C", "A"))
    return array, array.ctypes.data


def _address(writable: Any) -> int:
    # Four times as fast as `.ctypes.data`, which a small training step would notice.
    return ctypes.addressof(ctypes.c_char.from_buffer(writable))


def at(address: int | None, shape: Shape, dtype: str) -> Array:
    """Return an array over memory that something else holds."""
    size = math.prod(shape) * NUMPY_DTYPES[dtype].itemsize
    data = memoryview((ctypes.c_char * size).from_address(address or 0))
    return np.ndarray(shape, NUMPY_DTYPES[dtype], data)


def aligned_copy(array: Array) -> Located:
    if array.dtype.hasobject:
        return array, 0
    copy, address = allocate(array.shape, array.dtype)
    copy[...] = array
    return copy, address


_constants: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def constant(array: Array, is_unpacked: bool) -> Located:
    """Return values for machine code to read. Plans for other shapes share one copy of them."""
    if array.nbytes < _SMALLEST_SHARED or array.dtype.hasobject:
        return aligned_copy(array)
    if is_unpacked and array.nbytes > _LARGEST_ALIGNED and array.flags.c_contiguous:
        return dense(array)
    copy, address = _on_huge_pages(array.shape, array.dtype)
    copy[...] = array
    content = copy.reshape(-1).view(_BYTE)
    key = copy.shape, copy.dtype, content[:: content.size // 256 | 1].tobytes()
    twin = _constants.setdefault(key, copy)
    if twin is not copy and np.array_equal(content, twin.reshape(-1).view(_BYTE)):
        return twin, _address(twin)
    _constants[key] = copy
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
    gaps = _Gaps()
    live: list[tuple[int, int, int]] = []
    for key, life in sorted(lifetimes.items(), key=lambda item: (item[1].first, -item[1].size)):
        while live and live[0][0] < life.first:
            gaps.release(*heapq.heappop(live)[1:])
        size = -(-life.size // ALIGNMENT) * ALIGNMENT
        offsets[key] = gaps.take(size) if size else 0
        if size:
            heapq.heappush(live, (life.last, offsets[key], offsets[key] + size))
    return offsets, gaps.extent


def lay_out_for_each_shape(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Like `lay_out`, but if some sizes vary, so do the offsets."""
    if (formulas := formulas_of(life.size for life in lifetimes.values())) is None:
        return lay_out(lifetimes)

    # By identity, as comparing two that differ would leave a guard.
    distinct = {id(life.size): life.size for life in lifetimes.values() if varies(life.size)}

    @functools.lru_cache(_MOST_LAYOUTS)
    def layout_with(*rounded: int) -> tuple[dict[Key, int], int]:
        given = dict(zip(distinct, rounded, strict=True))
        return lay_out(
            {k: x._replace(size=given.get(id(x.size), x.size)) for k, x in lifetimes.items()}
        )

    @functools.lru_cache(1)
    def layout(*sizes: int) -> tuple[dict[Key, int], int]:
        return layout_with(*map(_rounded_up, map(Point(formulas, sizes), distinct.values())))

    def offset(key: Key) -> int:
        return computed(lambda *sizes: layout(*sizes)[0][key], *formulas.symbols)

    extent = computed(lambda *sizes: layout(*sizes)[1], *formulas.symbols)
    return {key: offset(key) for key in lifetimes}, extent


def lay_out_for_threads(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Like `lay_out_for_each_shape`, but a buffer that fits the caches follows one of its own size.

    Threads cut both at the same places, so each writes lines that its own core holds.
    """
    if any(varies(life.size) for life in lifetimes.values()):
        return lay_out_for_each_shape(lifetimes)
    end, room = max((life.last for life in lifetimes.values()), default=0), _MOST_KEPT
    places, hosts = dict(lifetimes), dict[Key, Key]()
    busy_until: defaultdict[int, dict[Key, int]] = defaultdict(dict)
    for key, (size, first, last) in sorted(lifetimes.items(), key=lambda item: item[1].first):
        if free := [(step, host) for host, step in busy_until[size].items() if step < first]:
            _, hosts[key] = max(free, key=operator.itemgetter(0))
            busy_until[size][hosts[key]] = last
            del places[key]
        elif _SMALLEST_KEPT <= size <= min(room, _LARGEST_KEPT):
            places[key], busy_until[size][key], room = Lifetime(size, 0, end), last, room - size
    offsets, extent = lay_out(places)
    return {key: offsets[hosts.get(key, key)] for key in lifetimes}, extent


def _rounded_up(size: int) -> int:
    """Add at most an eighth, so that a cache that grows keeps its layout for a while."""
    return size + -size % (1 << max(size.bit_length() - 4, 0))


class _Gaps:
    """An arena's free ranges, in order. Neighbours merge, so there are few."""

    def __init__(self) -> None:
        self._starts, self._ends = [0], [sys.maxsize]
        self.extent = 0

    def take(self, size: int) -> int:
        fits = map(size.__le__, map(operator.sub, self._ends, self._starts))
        place = operator.indexOf(fits, True)
        start = self._starts[place]
        self._starts[place] += size
        if start + size == self._ends[place]:
            del self._starts[place], self._ends[place]
        self.extent = max(self.extent, start + size)
        return start

    def release(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._starts, start)
        if first and self._ends[first - 1] == start:
            first -= 1
            start = self._starts[first]
        if self._starts[last] == end:
            end = self._ends[last]
            last += 1
        self._starts[first:last], self._ends[first:last] = [start], [end]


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
        return self, allocate((self._size,), _BYTE)

    def give_back(self, arena: Located) -> None:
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


class Supply:
    """Gives arrays of one shape and dtype that nothing else refers to.

    If it `recycles`, it reuses small ones that were let go, which is quicker than allocating.
    """

    def __init__(self, shape: Shape, dtype: str, *, recycles: bool) -> None:
        self._shape, self._dtype = shape, NUMPY_DTYPES[dtype]
        is_small = math.prod(shape) * self._dtype.itemsize <= _LARGEST_RECYCLED
        self._given: deque[Located] = deque(maxlen=_MOST_RECYCLED if recycles and is_small else 0)

    def take(self) -> Located:
        given = self._given
        if not given.maxlen:
            return allocate(self._shape, self._dtype)
        try:
            # Taken out while it is examined, so that no two threads find the same one unused.
            located = given.popleft()
        except IndexError:
            located = allocate(self._shape, self._dtype)
        else:
            if _references(located) != _UNUSED:
                if len(given) + 2 <= _MOST_RECYCLED:
                    given.appendleft(located)
                located = allocate(self._shape, self._dtype)
        given.append(located)
        return located


def _references(located: Located) -> int:
    """Count all ways to the memory: a tensor holds the pair or the array, and a view its base."""
    return sys.getrefcount(located) + sys.getrefcount(located[0]) + sys.getrefcount(located[0].base)


def _references_when_unused() -> int:
    # Measured, as the interpreter's own share of the count differs between versions of Python.
    located = allocate((1,), NUMPY_DTYPES["float32"])
    return _references(located)


_UNUSED = _references_when_unused()
