"""Finding the chains of steps that are worth running band by band.

A chain passes buffers from step to step that are too large for the threads' caches. Between the
layers of an image it also passes small ones, which then stay with one core and need no barrier.
Which steps are chained depends on the number of threads, but no result does.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from tapeflow.backends.native.codegen.bands import MOST_BUFFERS, WINDOW_BYTES
from tapeflow.backends.native.steps.bands import Banding, Link
from tapeflow.backends.native.steps.binding import Step
from tapeflow.compiler.fusion.stages import HostStage
from tapeflow.compiler.fusion.views import POSITION, Buffer, View

# The constants were chosen on the published models, ResNet-18 and the convnet's training step.
# For each thread, a buffer of this size pushes its neighbours out of the second-level cache.
_LARGE_BYTES = 256 * 1024
# What a band should pass along, and the most that may be in use at once, with the weights.
_BAND_BYTES = 384 * 1024
_MOST_BYTES = 1024 * 1024
# Cycles to move a byte between that cache and the next, or another core's.
_BYTE_COST = 0.12
# Cycles that a worker loses between two steps, with what it fetches of its neighbour's rows.
_BARRIER_COST = 6000
# A chain may lose this many cycles before it has saved anything.
_FREE_COST = 30_000
_LONGEST_CHAIN = 24
_LOOKAHEAD = 24


class _Entry:
    def __init__(self, step: Step | HostStage) -> None:
        self.step = step
        self.link = Link(step) if isinstance(step, Step) and step.footprint else None
        if isinstance(step, HostStage):
            self.reads, self.writes = set(step.inputs), set(step.outputs)
            return
        self.reads = {a.buffer for a in step.arguments if isinstance(a, View)}
        # Of a step with no footprint nothing is known, so it counts as writing all that it reads.
        self.writes = {b for b in self.reads if b.dtype != POSITION and b.constant is None}
        if step.footprint is not None:
            assert self.writes <= {a.buffer for a in step.footprint.accesses}, (
                "an incomplete footprint"
            )
            self.reads = {a.buffer for a in step.footprint.accesses if not a.is_store}
            self.writes = {a.buffer for a in step.footprint.accesses if a.is_store}
        self.reads = {b for b in self.reads if b.dtype != POSITION}

    @property
    def is_fill(self) -> bool:
        return self.link is not None and not self.reads


class _Chain(NamedTuple):
    """`before` are steps from between the members that have to run ahead of them.

    `waste` is the cycles that its margins and its end cost, for each cycle of its work.
    """

    waste: float
    banding: Banding
    members: list[_Entry]
    before: list[_Entry]


def chained(steps: Sequence[Step | HostStage], threads: int) -> list[Step | HostStage]:
    """Return the steps with each chain replaced by one step."""
    entries = [_Entry(step) for step in steps]
    finder, taken = _Finder(entries, threads), set[_Entry]()
    result: list[Step | HostStage | Banding] = []
    for index, entry in enumerate(entries):
        if entry in taken:
            continue
        chain = None
        if finder.can_start(entry):
            later = islice(entries, index + 1, index + _LONGEST_CHAIN * _LOOKAHEAD)
            chain = finder.best_chain(entry, [other for other in later if other not in taken])
        if chain is None:
            result.append(entry.step)
            continue
        taken.update(chain.members, chain.before)
        result += [*(other.step for other in chain.before), chain.banding]
    # With one place for all the caller's windows, no other core ever holds their lines.
    most = max((x.window_bytes for x in result if isinstance(x, Banding)), default=0)
    workspace = Buffer((most // 4 + 1,), "float32")
    return [x.step(workspace) if isinstance(x, Banding) else x for x in result]


class _Finder:
    def __init__(self, entries: Sequence[_Entry], threads: int) -> None:
        self._threads = threads
        self._users: defaultdict[Buffer, set[_Entry]] = defaultdict(set)
        for entry in entries:
            for buffer in entry.reads | entry.writes:
                self._users[buffer].add(entry)
        bordered = (buffer for entry in entries if entry.is_fill for buffer in entry.writes)
        self._images = set(bordered if threads > 1 else ())

    def is_large(self, buffer: Buffer) -> bool:
        return buffer.nbytes > _LARGE_BYTES * self._threads

    def can_start(self, entry: _Entry) -> bool:
        """Whether it writes much, or shares out work on an image.

        A time step's share of a large stack does not count.
        """
        if entry.link is None:
            return False
        stores = (a for a in entry.link.footprint.accesses if a.is_store)
        if any(self.is_large(Buffer(a.view.shape, a.buffer.dtype)) for a in stores):
            return True
        return self._has_image(entry) and not entry.is_fill and entry.link.step.cost > _BARRIER_COST

    def _has_image(self, entry: _Entry) -> bool:
        return not self._images.isdisjoint(entry.reads | entry.writes)

    def best_chain(self, first: _Entry, later: Sequence[_Entry]) -> _Chain | None:
        """Grow a chain from `first`, over steps that can wait until after it or run before it."""
        members, written = [first], set(first.writes)
        free: list[_Entry] = []
        postponed: set[Buffer] = set()
        best, misses = None, 0
        for entry, following in zip_longest(later, later[1:]):
            if isinstance(entry.step, HostStage) or len(members) == _LONGEST_CHAIN:
                break
            if (misses := misses + 1) > _LOOKAHEAD:
                break
            shared = (entry.reads | entry.writes) & written
            can_join = entry.reads.isdisjoint(postponed)
            if can_join and not shared:
                free.append(entry)
                continue
            chain = None
            is_useful = any(map(self.is_large, shared)) or any(map(self._has_image, members))
            if can_join and entry.link is not None and is_useful:
                # The sides of a border are weighed together.
                if entry.is_fill and following and following.is_fill and following.writes == shared:
                    members = [*members, entry]
                    continue
                chain = self._weighed([*members, entry], free)
            if chain is None:
                postponed |= entry.writes
                continue
            members, misses = chain.members, 0
            written |= entry.writes
            if chain.waste < (best.waste if best else math.inf):
                best = chain
        return best

    def _weighed(self, members: list[_Entry], free: Sequence[_Entry]) -> _Chain | None:
        links = [entry.link for entry in members if entry.link is not None]
        written = {buffer for entry in members for buffer in entry.writes}
        read = {buffer for entry in members for buffer in entry.reads}
        if len(read | written) >= MOST_BUFFERS:
            return None
        private = {b for b in written if not b.is_external and self._users[b].issubset(members)}
        passed = sum(b.nbytes for b in written & read)
        threads, working = self._threads, [link for link in links if link is links[0] or link.reads]
        most = min(link.footprint.tiles for link in working) // threads
        weights = sum(b.nbytes for b in read - written if not self._is_streamed(b, links))
        turns = max(min(math.ceil(passed / _BAND_BYTES / threads), most), 1)
        banding = Banding(links, private, turns * threads)
        if banding.window_bytes > WINDOW_BYTES:
            return None
        if turns > 1 and banding.cached_bytes + weights > _MOST_BYTES:
            return None
        # A private buffer is neither fetched before it is written, nor written back.
        moved = sum(self._moving_cost(b) * (2 if b in private else 1) for b in written & read)
        saved = moved + _BARRIER_COST * (len(links) - 1) * (threads - 1)
        work = sum(link.step.cost for link in links)
        lost = banding.longest_share(threads) * threads - work
        if lost > max(saved, _FREE_COST):
            return None
        # Its end is a barrier, as is each fill that it leaves out, and its results leave the cache.
        users = {user for buffer in written for user in self._users[buffer]}.difference(members)
        ending = 2 * sum(map(self._moving_cost, written - private))
        ending += _BARRIER_COST * (1 + sum(user.is_fill for user in users)) * (threads - 1)
        waste = (lost + ending) / max(work, 1) if saved > lost else math.inf
        return _Chain(waste, banding, members, _needed(read, free))

    def _moving_cost(self, buffer: Buffer) -> float:
        return buffer.nbytes * _BYTE_COST if self._threads > 1 or self.is_large(buffer) else 0

    @staticmethod
    def _is_streamed(buffer: Buffer, links: Sequence[Link]) -> bool:
        """Whether bands read different parts of a buffer. Otherwise it has to stay in cache."""
        spans = (link.reads.get(buffer) for link in links)
        return any(s is not None and s.start[-1] > s.start[0] for s in spans)


def _needed(read: set[Buffer], free: Sequence[_Entry]) -> list[_Entry]:
    wanted, found = set(read), []
    for entry in reversed(free):
        if not wanted.isdisjoint(entry.writes):
            wanted |= entry.reads
            found.append(entry)
    return found[::-1]
