"""Laying out an arena, in which a plan's buffers take turns."""

import bisect
import functools
import heapq
import operator
import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from tapeflow.backends.native.memory import ALIGNMENT
from tapeflow.core.varying import Point, computed, formulas_of, varies

Key = TypeVar("Key", bound=Hashable)
# The buffers whose places are kept for their size, and all those places. Chosen on the published
# models, which gain 4% on two threads.
_SMALLEST_KEPT, _LARGEST_KEPT, _MOST_KEPT = 1 << 13, 1 << 21, 1 << 23
_MOST_LAYOUTS = 16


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
