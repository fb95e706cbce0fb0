"""The device's buffers, which are used again since making one takes longer than a dispatch.

A buffer is free as soon as Python lets go of it. The queue runs in order, so whatever was submitted
before has finished with it by the time that its next user runs.
"""

import heapq
import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

_SMALLEST = 256
_ALWAYS_KEPT_BYTES = 256 << 20
_next_serial = itertools.count().__next__


class Block:
    """A buffer, for as long as it is in use."""

    __slots__ = ("__weakref__", "buffer", "serial")

    def __init__(self, serial: int, buffer: Any) -> None:
        self.serial, self.buffer = serial, buffer


class Pool:
    """The oldest free buffer goes first, so a repeated call meets the bind groups that it made."""

    def __init__(self, allocate: Callable[[int], Any], largest: int) -> None:
        self._allocate, self._largest = allocate, largest
        self._lock = threading.Lock()
        self._buffers: dict[int, Any] = {}
        # For each size, the serial numbers of the free buffers, as a heap.
        self._shelves: defaultdict[int, list[int]] = defaultdict(list)
        # A block's end only appends to a list, in C. A `__del__` would swallow a Ctrl-C.
        self._lent: dict[weakref.ref[Block], tuple[int, int]] = {}
        self._returned: list[weakref.ref[Block]] = []
        self.total_bytes = self._most_used_bytes = 0

    def take(self, nbytes: int) -> Block:
        # Four sizes in each octave.
        step = max(1 << max(nbytes.bit_length() - 3, 0), _SMALLEST)
        size = min(nbytes + -nbytes % step, self._largest)
        with self._lock:
            if self._returned:
                self._shelve()
            shelf = self._shelves[size]
            serial = heapq.heappop(shelf) if shelf else self._add(size)
            block = Block(serial, self._buffers[serial])
            self._lent[weakref.ref(block, self._returned.append)] = size, serial
        return block

    def release(self) -> None:
        """Give the free buffers back to the driver."""
        with self._lock:
            self._shelve()
            self._destroy_free()

    def _shelve(self) -> None:
        while self._returned:
            size, serial = self._lent.pop(self._returned.pop())
            heapq.heappush(self._shelves[size], serial)

    def _add(self, size: int) -> int:
        free = sum(size * len(shelf) for size, shelf in self._shelves.items())
        used = self.total_bytes - free + size
        if free > max(self._most_used_bytes, used, _ALWAYS_KEPT_BYTES):
            self._destroy_free()
        self._buffers[serial := _next_serial()] = self._allocate(size)
        self.total_bytes += size
        self._most_used_bytes = max(self._most_used_bytes, used)
        return serial

    def _destroy_free(self) -> None:
        for size, shelf in self._shelves.items():
            while shelf:
                self.total_bytes -= size
                self._buffers.pop(shelf.pop()).destroy()
