"""Calls that differ only in the sizes of their tensors, and the general plans that serve them."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tapeflow.compiler.signature import signature, template_of
from tapeflow.core.tensor import Tensor

if TYPE_CHECKING:
    from tapeflow.compiler.general_plan import GeneralPlan

# A size of 0 or 1 changes what ops do, as in broadcasting, so it is never a symbol.
LEAST_FREE_SIZE = 2
# A full batch and the short last ones of two datasets are three shapes, and then no more come.
# A length that has changed will go on changing, so it waits only for the calls that warm up.
_FIXED_SHAPES, _FIXED_CALLS = 3, 2
_MOST_REMEMBERED = 16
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


class Family:
    """Earlier calls only suggest which sizes to leave free. Each new one is held to the guards."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._is_batch = [axis == 0 for rank in ranks for axis in range(rank)]
        self.plans: list[tuple[Pattern, GeneralPlan]] = []
        self.is_refused = False
        self._seen: list[tuple[int, ...]] = []
        self._calls = self._traces = self._served = 0

    def find(self, extents: tuple[int, ...]) -> tuple[GeneralPlan, list[int]] | None:
        """Note a call. Return a plan whose trace holds for it, and the values of its symbols."""
        self._calls += 1
        if extents not in self._seen:
            self._seen = [extents, *self._seen][:_MOST_REMEMBERED]
        self.plans = [pair for pair in self.plans if pair[1].is_current()]
        for pattern, plan in self.plans:
            if (sizes := pattern.sizes(extents)) is not None and plan.trace.allows(sizes):
                self._served += 1
                return plan, sizes
        return None

    def next_pattern(self, extents: tuple[int, ...]) -> Pattern | None:
        """Return the symbols with which to trace a call, if that is worth a try."""
        allowed = _MOST_TRACES + self._served // _SHAPES_PER_TRACE
        if self.is_refused or len(self._seen) == 1 or self._traces >= allowed:
            return None
        is_free = [
            extent >= LEAST_FREE_SIZE and any(other[axis] != extent for other in self._seen)
            for axis, extent in enumerate(extents)
        ]
        has_length = any(map(operator.gt, is_free, self._is_batch))
        is_due = len(self._seen) > _FIXED_SHAPES or (has_length and self._calls > _FIXED_CALLS)
        if not is_due or not any(is_free):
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
