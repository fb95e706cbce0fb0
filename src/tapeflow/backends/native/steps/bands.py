"""Cutting a chain of steps into bands, each of which runs through the whole chain in cache.

A band is a range of each step's tiles. Working back from the chain's end, a step's range is the
tiles that write what later steps' ranges read. That needs no knowledge of what the steps compute.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native.codegen.bands import BandsKernel
from tapeflow.backends.native.memory import ALIGNMENT
from tapeflow.backends.native.steps.binding import Argument, Step
from tapeflow.compiler.fusion.views import POSITION, Buffer, View
from tapeflow.core.dtypes import Array
from tapeflow.core.monitoring import KernelProfile

_NOWHERE = 1 << 60


class Ranges(NamedTuple):
    """A half-open range for each band or tile. Neither bound falls from one to the next."""

    start: Array
    stop: Array

    @property
    def lengths(self) -> Array:
        lengths: Array = np.maximum(self.stop - self.start, 0)
        return lengths

    def joined(self, other: "Ranges | None") -> "Ranges":
        if other is None:
            return self
        return Ranges(np.minimum(self.start, other.start), np.maximum(self.stop, other.stop))

    def over(self, tiles: "Ranges") -> "Ranges":
        """From the bytes of each tile, return those of each band."""
        is_empty = tiles.start >= tiles.stop
        start = np.where(is_empty, _NOWHERE, self.start.take(tiles.start, mode="clip"))
        stop = np.where(is_empty, 0, self.stop.take(tiles.stop - 1, mode="clip"))
        return Ranges(np.minimum.accumulate(start[::-1])[::-1], np.maximum.accumulate(stop))

    def meeting(self, wanted: "Ranges") -> "Ranges":
        """From the bytes of each tile, return the tiles that touch each band's wanted bytes."""
        return Ranges(
            self.stop.searchsorted(wanted.start, "right"), self.start.searchsorted(wanted.stop)
        )


class Link:
    """A step as a member of a chain."""

    def __init__(self, step: Step) -> None:
        assert step.footprint is not None
        assert step.footprint.tiles * step.footprint.tasks == step.tasks
        self.step, self.footprint = step, step.footprint

    @cached_property
    def reads(self) -> dict[Buffer, Ranges]:
        return self._bytes(is_store=False)

    @cached_property
    def writes(self) -> dict[Buffer, Ranges]:
        return self._bytes(is_store=True)

    def _bytes(self, *, is_store: bool) -> dict[Buffer, Ranges]:
        found: dict[Buffer, Ranges] = {}
        for access in self.footprint.accesses:
            buffer = access.buffer
            if access.is_store == is_store and buffer.dtype != POSITION and not buffer.constant:
                found[buffer] = Ranges(*self.footprint.spans(access)).joined(found.get(buffer))
        return found


class Banding:
    """`private` buffers, which nothing outside the chain uses, exist only as windows."""

    def __init__(self, links: Sequence[Link], private: Collection[Buffer], bands: int) -> None:
        self.links, self.bands = links, bands
        self.tiles: dict[Link, Ranges] = {}
        # The bytes that each band touches, in each buffer that the chain writes.
        self.touched: dict[Buffer, Ranges] = {}
        written = {buffer for link in links for buffer in link.writes}
        wanted: dict[Buffer, Ranges] = {}
        for link in reversed(links):
            tiles = self.tiles[link] = self._tiles(link, wanted, private)
            for buffer in (b for b in link.reads if b in written):
                read = link.reads[buffer].over(tiles)
                wanted[buffer] = read.joined(wanted.get(buffer))
                self.touched[buffer] = read.joined(self.touched.get(buffer))
            for buffer, spans in link.writes.items():
                self.touched[buffer] = spans.over(tiles).joined(self.touched.get(buffer))
        self.passed_on = list(wanted)
        # An empty range must still fit in a word of any target.
        self.touched = {b: Ranges(np.minimum(*span), span.stop) for b, span in self.touched.items()}
        self.windows = {
            buffer: Ranges(start // ALIGNMENT * ALIGNMENT, -(-stop // ALIGNMENT) * ALIGNMENT)
            for buffer, (start, stop) in self.touched.items()
            if buffer in private
        }

    def _tiles(
        self, link: Link, wanted: dict[Buffer, Ranges], private: Collection[Buffer]
    ) -> Ranges:
        needed, count = None, link.footprint.tiles
        for buffer in (b for b in link.writes if b in wanted):
            needed = link.writes[buffer].meeting(wanted[buffer]).joined(needed)
        if needed is None:
            bounds = np.arange(self.bands + 1) * count // self.bands
            return Ranges(bounds[:-1], bounds[1:])
        if all(buffer in private for buffer in link.writes):
            return needed
        # Others read the result too, so the bands must leave no gaps.
        stop = np.append(needed.stop[:-1], count)
        return Ranges(np.minimum(needed.start, np.append(0, stop[:-1])), stop)

    @cached_property
    def first_kept(self) -> dict[Buffer, Array]:
        """For each band, the first byte that it or a later one reads, given the band before.

        That is far less than its window, which holds the margins of all later steps for a restart.
        """
        kept = {buffer: touched.stop for buffer, touched in self.touched.items()}
        for link, (start, stop) in self.tiles.items():
            following = np.maximum(start, np.append(0, stop[:-1]))
            for buffer in kept.keys() & link.reads:
                starts = np.append(link.reads[buffer].start, _NOWHERE)
                kept[buffer] = np.minimum(kept[buffer], starts.take(following, mode="clip"))
        return {
            buffer: np.maximum(first, self.touched[buffer].start) // ALIGNMENT * ALIGNMENT
            for buffer, first in kept.items()
        }

    @property
    def window_bytes(self) -> int:
        return sum(int(window.lengths.max()) for window in self.windows.values())

    @property
    def cached_bytes(self) -> int:
        """Return what a usual band passes from step to step."""
        used = (Ranges(self.first_kept[b], self.touched[b].stop) for b in self.passed_on)
        return sum(int(ranges.lengths[self.bands // 2]) for ranges in used)

    def longest_share(self, threads: int) -> float:
        """Return the cycles of the busiest thread, if each runs its own share of the bands."""
        bounds = np.arange(threads + 1) * self.bands // threads
        costs = sum(
            Ranges(start[bounds[:-1]], stop[bounds[1:] - 1]).lengths
            * link.step.cost
            / link.footprint.tiles
            for link, (start, stop) in self.tiles.items()
        )
        return float(np.max(costs))

    def step(self, workspace: Buffer) -> Step:
        """Return the one step that does the chain's work. `workspace` is for the caller."""
        steps = [link.step for link in self.links]
        views = [a for step in steps for a in step.arguments if isinstance(a, View)]
        others = (v.buffer for v in views if v.buffer not in self.windows)
        whole = list(dict.fromkeys([workspace, *(b for b in others if b.dtype != POSITION)]))
        slots = {buffer: slot for slot, buffer in enumerate([*whole, *self.windows])}
        sizes = [int(window.lengths.max()) for window in self.windows.values()]
        tasks = [np.stack(self.tiles[link]) * link.footprint.tasks for link in self.links]
        kept = [self.first_kept[buffer] for buffer in self.windows]
        table = np.vstack([*map(np.stack, self.windows.values()), *tasks, *kept])
        arguments: list[Argument] = [len(whole), len(self.windows), len(steps), self.bands]
        arguments += [buffer.whole() for buffer in whole]
        arguments += [sum(sizes[:index]) for index in range(len(sizes))]
        arguments += table.T.ravel().tolist()
        for step in steps:
            words = [word for argument in step.arguments for word in _words(argument, slots)]
            arguments += [len(words) + 2, step.kernel, *words]
        cost = sum(step.cost for step in steps)
        return Step(BandsKernel(), arguments, self.bands, cost, self._profile())

    def _profile(self) -> KernelProfile:
        parts = [link.step.profile for link in self.links if link.step.profile is not None]
        names = dict.fromkeys(name for part in parts for name in part.name.split("+"))
        # A store may fill only a part of its buffer, as of a concatenation.
        stores = (x.view for link in self.links for x in link.footprint.accesses if x.is_store)
        kept = [view for view in stores if view.buffer not in self.windows]
        size = sum(view.nbytes for view in kept)
        shapes = [buffer.shape for buffer in dict.fromkeys(view.buffer for view in kept)]
        return KernelProfile("+".join(names), 0.0, size, parts[0].input_shapes, shapes, True)


def _words(argument: Argument, slots: dict[Buffer, int]) -> tuple[Argument, ...]:
    if not isinstance(argument, View):
        return (argument,)
    return 0 if argument.buffer.dtype == POSITION else slots[argument.buffer], argument.start
