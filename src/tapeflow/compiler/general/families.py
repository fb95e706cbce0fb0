"""Calls that differ only in the sizes of their tensors, and the general plans that serve them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tapeflow.compiler.signature import signature, template_of
from tapeflow.core.tensor import Tensor

if TYPE_CHECKING:
    from tapeflow.compiler.general.plan import GeneralPlan

# A size of 0 or 1 changes what ops do, as in broadcasting, so it is never a symbol.
LEAST_FREE_SIZE = 2
# A full batch and the short last ones of two datasets are three shapes, and then no more come.
_FIXED_SHAPES = 3
# A length that has changed will go on changing, so it waits only for the calls that warm up.
_FIXED_CALLS = 2
# Images that differ in both height and width may take several lowerings, and eager convolutions
# are nearly as fast. So a function that can run eagerly waits for more of those.
_EAGER_IMAGES = 15
# Each way through a function's branches takes a trace. Further ones are earned by serving shapes.
_MOST_TRACES, _SHAPES_PER_TRACE = 8, 32


def family_key(arguments: Any, tensors: Sequence[Tensor]) -> Hashable:
    """Return what the calls of a family have in common, but for their tensors' ranks."""
    template = template_of(arguments)
    return template.structure, signature(template.leaves, []), tuple(x._dtype for x in tensors)


class Pattern(NamedTuple):
    """For each axis of a call's tensors, the number of its symbol or None, and what is added."""

    axes: tuple[tuple[int | None, int], ...]

    def extents(self, sizes: Sequence[int]) -> list[int]:
        return [offset if n is None else sizes[n] + offset for n, offset in self.axes]

    def sizes(self, extents: Sequence[int]) -> list[int] | None:
        """Return the values of the symbols that give these extents, if any do."""
        pairs = zip(self.axes, extents, strict=True)
        found = {n: extent - offset for (n, offset), extent in pairs if n is not None}
        sizes = [found[n] for n in range(len(found))]
        return sizes if self.extents(sizes) == list(extents) else None


class Match(NamedTuple):
    """A plan, and the values that its symbols have in a call."""

    pattern: Pattern
    plan: GeneralPlan
    sizes: list[int]


class Family:
    """Earlier calls only suggest which sizes to leave free. Each new one is held to the guards."""

    def __init__(self, ranks: Sequence[int], *, waits: bool) -> None:
        # For each tensor, the places of its axes after the batch.
        bounds = itertools.pairwise(itertools.accumulate(ranks, initial=0))
        self._inner_axes = [range(start + 1, stop) for start, stop in bounds]
        self._waits = waits
        self.plans: list[tuple[Pattern, GeneralPlan]] = []
        self.is_refused = False
        # Whether two traces have agreed. A counter that keeps pace with a size makes them differ.
        self.is_confirmed = waits
        # The latest shapes, each with the key of its calls.
        self._seen: dict[tuple[int, ...], Hashable] = {}
        self._calls = self._traces = self._served = 0

    def find(self, extents: tuple[int, ...], key: Hashable) -> Match | None:
        """Note a call. Return a plan whose trace holds for it."""
        self._calls += 1
        if extents not in self._seen:
            self._seen = dict([(extents, key), *self._seen.items()][: _EAGER_IMAGES + 1])
        self.plans = [pair for pair in self.plans if pair[1].is_current()]
        if self.is_refused and not self.is_confirmed:
            return None
        for pattern, plan in self.plans:
            if (sizes := pattern.sizes(extents)) is not None and plan.trace.allows(sizes):
                self._served += 1
                return Match(pattern, plan, sizes)
        return None

    def add(self, pattern: Pattern, plan: GeneralPlan) -> list[Hashable]:
        """Keep a plan, and return the keys of the earlier calls that it can take over."""
        self.plans = [(pattern, plan), *(pair for pair in self.plans if pair[1] is not plan)]
        if not self.is_confirmed:
            return []
        found = ((pattern.sizes(extents), key) for extents, key in self._seen.items())
        return [key for sizes, key in found if sizes is not None and plan.holds_for(sizes)]

    def next_pattern(self, extents: tuple[int, ...]) -> Pattern | None:
        """Return the symbols with which to trace a call, if that is worth a try."""
        allowed = _MOST_TRACES + self._served // _SHAPES_PER_TRACE
        if self.is_refused or len(self._seen) == 1 or self._traces >= allowed:
            return None
        is_free = [
            extent >= LEAST_FREE_SIZE and any(other[axis] != extent for other in self._seen)
            for axis, extent in enumerate(extents)
        ]
        if not any(is_free) or not self._is_due(is_free):
            return None
        self._traces += 1
        # Axes that have moved together, as a cache and its mask do, share a symbol. A call with
        # other fixed sizes, such as the prompt before the tokens, says nothing of that.
        fixed = [axis for axis, free in enumerate(is_free) if not free]
        alike = [x for x in self._seen if all(x[axis] == extents[axis] for axis in fixed)]
        moves = [tuple(x[axis] - n for x in alike) for axis, n in enumerate(extents)]
        free_axes = sorted(set(range(len(extents))) - set(fixed), key=extents.__getitem__)
        # By their moves: the symbol's number, and its value, which is the least of their extents.
        symbols: dict[tuple[int, ...], tuple[int, int]] = {}
        axes: list[tuple[int | None, int]] = [(None, extent) for extent in extents]
        for axis in free_axes:
            number, size = symbols.setdefault(moves[axis], (len(symbols), extents[axis]))
            axes[axis] = number, extents[axis] - size
        return Pattern(tuple(axes))

    def _is_due(self, is_free: Sequence[bool]) -> bool:
        counts = {sum(is_free[axis] for axis in axes) for axes in self._inner_axes}
        if 1 in counts:
            return self._calls > _FIXED_CALLS
        return len(self._seen) > (_EAGER_IMAGES if any(counts) and self._waits else _FIXED_SHAPES)
