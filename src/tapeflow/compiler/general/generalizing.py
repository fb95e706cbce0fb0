"""Serving a function's new shapes from general plans, and when a shape gets a plan of its own."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tapeflow.compiler.general.families import Family, Pattern, family_key
from tapeflow.compiler.signature import Template, take_tensors, template_of
from tapeflow.compiler.warm_up import MOST_SIGNATURES
from tapeflow.core.backend import backends
from tapeflow.core.context import listening
from tapeflow.core.discovery import importing
from tapeflow.core.sizes import FreeSizeError
from tapeflow.core.tensor import Tensor

if TYPE_CHECKING:
    from tapeflow.compiler.general.plan import GeneralPlan
    from tapeflow.compiler.general.tracing import GeneralTrace
    from tapeflow.compiler.plan import Plan

_MOST_SHAPES = 128
# How a function turns some sizes down, which says nothing of others.
_REJECTIONS = (ValueError, IndexError, AssertionError)


class Offer(NamedTuple):
    """A plan that can answer a call."""

    plan: Plan
    results: Template
    # The tensors that are made from sizes alone, which follow the arguments. None for a plan
    # that holds for this shape alone.
    made: list[Tensor] | None = None
    # What the trace has drawn, if this very call was traced.
    fed: list[Tensor] | None = None
    # The keys of earlier calls, whose own plans would keep a second packing of the weights.
    replaces: Sequence[Hashable] = ()

    def run(self, tensors: Sequence[Tensor]) -> Any:
        return self.results.filled(self.plan.run([*tensors, *(self.made or ())], self.fed))


class Abandoned(NamedTuple):
    """A trace that came to nothing, so that the function must run again."""

    # Those that it drew for random kernels. With others, a seeded run would take another course.
    keys: list[Tensor]


@dataclass
class _Member:
    """A shape that a general plan serves."""

    general: GeneralPlan
    sizes: list[int]
    offer: Offer
    # Until a plan of its own would have paid for itself.
    calls_left: float


class Generalizer:
    """A function's families of calls. One that `waits` runs its first calls eagerly."""

    def __init__(self, *, waits: bool) -> None:
        self._waits = waits
        self._family = functools.lru_cache(MOST_SIGNATURES)(
            lambda key, ranks: Family(ranks, waits=waits)
        )
        self._members: OrderedDict[Hashable, _Member] = OrderedDict()

    def offer(
        self,
        key: tuple[Hashable, Hashable],
        arguments: Any,
        tensors: list[Tensor],
        function: Callable[..., Any],
        may_trace: Callable[[], bool],
    ) -> Offer | Abandoned | None:
        """Return None for a call that should be treated like a function's first ones."""
        member = self._members.get(key)
        if member is not None and member.general.is_current():
            member.calls_left -= 1
            if member.calls_left > 0:
                return member.offer
            self._members.pop(key, None)
            return Offer(member.general.specialized(member.sizes), member.offer.results)
        if any(x._dtype == "string" for x in tensors):
            return None
        ranks = tuple(x.ndim for x in tensors)
        family = self._family((family_key(arguments, tensors), key[1]), ranks)
        extents = tuple(size for x in tensors for size in x._shape)
        found = family.find(extents, key)
        if found is not None and family.is_confirmed:
            return self._enrolled(key, found.plan, found.sizes)
        if (pattern := found.pattern if found else family.next_pattern(extents)) is None:
            return None
        if not backends.named(backends.active)._takes_varying_sizes or not may_trace():
            family.is_refused = True
            return None
        general = _traced(family, pattern, function, arguments, tensors)
        if isinstance(general, Abandoned):
            return general
        sizes, kept = list(general.trace.example), general
        if found is not None:
            kept = found.plan
            family.is_confirmed = not family.is_refused and kept.is_same(general, sizes)
            family.is_refused = not family.is_confirmed
        offer = None if family.is_refused else self._enrolled(key, kept, sizes)
        fed = [feed.first for feed in general.trace.feeds]
        if offer is not None:
            return offer._replace(fed=fed, replaces=family.add(pattern, kept))
        family.is_refused = True
        if self._waits and not fed:
            return None
        # Running the function again would repeat its side effects, and draw other random numbers.
        return Offer(general.specialized(sizes), general.results_at(sizes), fed=fed)

    def _enrolled(self, key: Hashable, general: GeneralPlan, sizes: list[int]) -> Offer | None:
        if (found := general.plan_for(sizes)) is None:
            return None
        plan, patience = found
        offer = Offer(plan, general.results_at(sizes), general.made_from(sizes))
        self._members[key] = _Member(general, sizes, offer, patience)
        if len(self._members) > _MOST_SHAPES:
            self._members.popitem(last=False)
        return offer


def _traced(
    family: Family,
    pattern: Pattern,
    function: Callable[..., Any],
    arguments: Any,
    tensors: list[Tensor],
) -> GeneralPlan | Abandoned:
    """Trace a call with symbols. If it cannot be, mark the family as refused."""
    # On first need, as the passes would make importing tapeflow a fifth slower.
    with importing:
        from tapeflow.compiler.general.plan import GeneralPlan
        from tapeflow.compiler.general.tracing import GeneralTrace

    sizes = pattern.sizes([size for x in tensors for size in x._shape])
    assert sizes is not None
    trace, returned = GeneralTrace(sizes), None
    try:
        returned = _call(trace, pattern, function, arguments, tensors)
    except (Exception, FreeSizeError) as error:
        # The call that follows raises a true error again, in terms of true sizes.
        family.is_refused = not isinstance(error, _REJECTIONS)
    finally:
        trace.close()
    has_leaked = trace.fill_in_leaks(tensors)
    is_blocked = (trace.obstacle or trace.new_variable) is not None
    family.is_refused |= has_leaked or is_blocked or trace.is_pinned
    if returned is None or is_blocked or not trace.allows(sizes):
        # What the function has kept, it will not draw again.
        return Abandoned([] if has_leaked or trace.new_variable else trace.keys)
    return GeneralPlan(trace, *returned, backends.named(backends.active))


def _call(
    trace: GeneralTrace,
    pattern: Pattern,
    function: Callable[..., Any],
    arguments: Any,
    tensors: list[Tensor],
) -> tuple[Template, list[Tensor]]:
    extents = iter(pattern.extents(trace.symbols))
    inputs = [trace.add_input(tuple(next(extents) for _ in x._shape), x._dtype) for x in tensors]
    args, kwargs = template_of(arguments).filled(inputs)
    with listening((), trace):
        results, outputs = take_tensors(function(*args, **kwargs), convert_arrays=False)
    if (leaf := results.opaque_leaf()) is not None:
        trace.give_up(f"it returns a {type(leaf).__name__}, which is not a tensor")
    return results, list(map(trace.kept, outputs))
