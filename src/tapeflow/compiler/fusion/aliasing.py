"""Copy elimination: a buffer is moved to the place that it would be copied to.

Lowering writes out every copy that a kernel asks for, and this pass alone removes them. That serves
the parts of a stack, a reshaped output, a concatenation that is padded or joined again, and a
tensor that is needed both with a border and without.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.stages import (
    Freedom,
    HostStage,
    Stage,
    freedom_of,
)
from tapeflow.compiler.fusion.views import POSITION, Buffer, View, merged_axes
from tapeflow.core.varying import typical

# With shorter runs of neighbouring elements, all the buffer's users would waste their vectors.
_SHORTEST_RUN = 8


class _Layout(NamedTuple):
    """Where a buffer's elements could live, in their own order."""

    place: View

    @classmethod
    def of(cls, source: View, target: View) -> "_Layout | None":
        """Return the layout that a copy offers, if it copies a whole buffer of the arena."""
        buffer = source.buffer
        if buffer.is_external or buffer.constant is not None or buffer.dtype == POSITION:
            return None
        if buffer.is_pinned:
            return None
        order = source.memory_order()
        source, target = source.permuted(order), target.permuted(order)
        if math.prod(source.shape) != math.prod(buffer.shape):
            return None
        if source != buffer.whole().reshaped(source.shape):
            return None
        runs = [(size, stride) for size, (stride,) in merged_axes(target.shape, [target.strides])]
        if len(runs) > 1 and typical(runs[-1][0]) < _SHORTEST_RUN:
            return None
        return cls(target.with_axes(runs)) if not runs or runs[-1][1] == 1 else None

    @property
    def is_dense(self) -> bool:
        return len(self.place.shape) <= 1

    def moved(self, view: View) -> View | None:
        """Return the same elements in this layout, or None if an axis would run over a gap."""
        if self.is_dense:
            return View(
                self.place.buffer, view.shape, view.strides, self.place.offset + view.offset
            )
        lowest = self._coordinates(view.offset)
        highest, skip, axes = list(lowest), self._distance(lowest), []
        for size, stride in view.axes:
            step = [n if stride > 0 else -n for n in self._coordinates(abs(stride))]
            for run, count in enumerate(step):
                (highest if count > 0 else lowest)[run] += count * (size - 1)
            axes.append((size, self._distance(step)))
        bounds = zip(lowest, highest, self.place.shape, strict=True)
        fits = all(low >= 0 and high < size for low, high, size in bounds)
        return self.place.with_axes(axes, skip) if fits else None

    def _coordinates(self, position: int) -> list[int]:
        shape = self.place.shape
        return [position // math.prod(shape[run + 1 :]) % size for run, size in enumerate(shape)]

    def _distance(self, coordinates: Sequence[int]) -> int:
        return sum(n * stride for n, stride in zip(coordinates, self.place.strides, strict=True))


def without_copies(stages: Sequence[Stage | HostStage]) -> list[Stage | HostStage]:
    """Take stages that are pruned and in order. No element has two writers, so order is kept."""
    native = [stage for stage in stages if isinstance(stage, Stage)]
    copying = [(stage, copies) for stage in native if (copies := list(_copies(stage)))]
    if not copying:
        return list(stages)
    moves = _Moves(native)
    # From the end, so that each buffer of a chain of copies goes straight to its last place.
    for stage, copies in reversed(copying):
        # A buffer with several places to go takes one that leaves it dense.
        for source, target in sorted(copies, key=moves.run_count):
            if target in stage.stores and moves.move(source, target):
                del stage.stores[target]
    moves.apply()
    return [stage for stage in stages if isinstance(stage, HostStage) or stage.stores]


def _copies(stage: Stage) -> Iterator[tuple[View, View]]:
    """Yield pairs of views of which the stage makes the second equal to the first."""
    firsts: dict[Expression, View] = {}
    for target, expression in stage.stores.items():
        if expression.view is not None:
            yield expression.view, target
        if (first := firsts.setdefault(expression, target)) != target:
            yield first, target


class _Moves:
    """Where buffers go. Stages keep their views until `apply`, so each is rewritten only once."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._layouts: dict[Buffer, _Layout] = {}
        self._users: defaultdict[Buffer, set[Stage]] = defaultdict(set)
        self._affected: set[Stage] = set()
        for stage in stages:
            for view in (*stage.stores, *stage.reads()):
                self._users[view.buffer].add(stage)

    def run_count(self, copy: tuple[View, View]) -> int:
        """Return how many axes it takes to walk both sides of a copy."""
        source, target = map(self._current, copy)
        return len(merged_axes(source.shape, [source.strides, target.strides]))

    def move(self, source: View, target: View) -> bool:
        """Move the buffer of `source` to `target` if its users can follow, and tell if they can."""
        source, target = self._current(source), self._current(target)
        layout, buffer = _Layout.of(source, target), source.buffer
        if layout is None or not (layout.is_dense or self._can_have_gaps(buffer, layout)):
            return False
        self._layouts[buffer] = layout
        users = self._users.pop(buffer)
        self._users[target.buffer] |= users
        self._affected |= users
        return True

    def apply(self) -> None:
        for stage in self._affected:
            stage.change_views(self._current)

    def _current(self, view: View) -> View:
        while layout := self._layouts.get(view.buffer):
            moved = layout.moved(view)
            assert moved is not None
            view = moved
        return view

    def _can_have_gaps(self, buffer: Buffer, layout: _Layout) -> bool:
        users = self._users[buffer]
        cores = (user.core for user in (*users, *self._users[layout.place.buffer]) if user.core)
        if not all(freedom_of(core) >= Freedom.GAPS for core in cores):
            return False

        def own(views: Iterable[View]) -> list[View]:
            return [view for view in map(self._current, views) if view.buffer is buffer]

        for user in users:
            if user.core and freedom_of(user.core) < Freedom.STRIDES and own(user.core.views()):
                return False
            if not all(map(layout.moved, own((*user.stores, *user.reads())))):
                return False
        return True
