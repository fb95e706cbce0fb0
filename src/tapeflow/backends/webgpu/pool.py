"""The device's buffers, which are used again since making one takes longer than a dispatch.

A buffer is free as soon as Python lets go of it. The queue runs in order, so whatever was submitted
before has finished with it by the time that its next user runs.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

_SMALLEST = 256
_ALWAYS_KEPT_BYTES = 256 << 20
# The serial numbers of the free buffers of one size, as a heap.
_Shelf: TypeAlias = list[int]
_next_serial = itertools.count().__next__


class Block:
    __slots__ = ("_shelf", "buffer", "serial")

    def __init__(self, shelf: _Shelf, serial: int, buffer: Any) -> None:
        self._shelf, self.serial, self.buffer = shelf, serial, buffer

    # Bound early, as a module's names may be gone when Python exits.
    def __del__(self, push: Callable[..., None] = heapq.heappush) -> None:
        push(self._shelf, self.serial)


class Pool:
    """The oldest free buffer goes first, so a repeated call meets the bind groups that it made."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate
        self._shelves: defaultdict[int, _Shelf] = defaultdict(list)
        # Held here too, or the collector would finalise a buffer along with its block.
        self._buffers: dict[int, Any] = {}
        self._total_bytes = self._most_used_bytes = 0

    def take(self, nbytes: int, largest: int) -> Block:
        # Four sizes in each octave.
        step = max(1 << max(nbytes.bit_length() - 3, 0), _SMALLEST)
        size = min(nbytes + -nbytes % step, largest)
        shelf = self._shelves[size]
        try:
            serial = heapq.heappop(shelf)
        except IndexError:
            serial = self._add(size)
        return Block(shelf, serial, self._buffers[serial])

    def _add(self, size: int) -> int:
        free = sum(size * len(shelf) for size, shelf in self._shelves.copy().items())
        self._most_used_bytes = max(self._most_used_bytes, self._total_bytes - free + size)
        if free > max(self._most_used_bytes, _ALWAYS_KEPT_BYTES):
            self.release()
        self._buffers[serial := _next_serial()] = self._allocate(size)
        self._total_bytes += size
        return serial

    def release(self) -> None:
        """Give the free buffers back to the driver."""
        for size, shelf in self._shelves.copy().items():
            while shelf:
                self._buffers.pop(shelf.pop()).destroy()
                self._total_bytes -= size
