"""Ordering stages so that a variable's new value may have the same memory as its old one.

The two keep their own buffers, and the steps are right whether or not those have one address. So
each call decides for itself, and both ways give the same bits. It takes three things:

- The stage that writes the new value reads the old one only element for element, and once.
- Whatever else reads the old value runs before that stage.
- So does all that can raise or return to Python, so that a step is never left half written.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tapeflow.backends.native.codegen.patching import PatchKernel
from tapeflow.backends.native.codegen.scattering import ScatterKernel
from tapeflow.backends.native.stages import Routine, SegmentSum, Streaming
from tapeflow.compiler.fusion.expressions import Expression, load, loaded_views
from tapeflow.compiler.fusion.stages import ControlStage, HostStage, Stage
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.graph import Graph, Node
from tapeflow.core.kernel_registry import KernelConfig

AnyStage: TypeAlias = Stage | HostStage
# These run their epilogue once for each element. A register tile may overlap its neighbour.
_EXACT_CORES = (type(None), SegmentSum, Streaming)
# These routines change a copy of their first input, which they skip if it is in place already.
_PATCHING = (PatchKernel, ScatterKernel)
# A host stage that only ends a native call.
BOUNDARY = Node(KernelConfig("Boundary", "native", lambda: []), {}, {}, ())


@dataclass(eq=False)
class Overwriting(HostStage):
    """Stands for a stage that may work in place, so that no chain moves other steps across it."""

    stage: Stage


class _Link(NamedTuple):
    """A stage that makes `target` from `source`, and could do so in the same memory."""

    stage: Stage
    source: Buffer
    target: Buffer


def in_place(
    graph: Graph, inputs: Sequence[Buffer], stages: list[AnyStage], outputs: Sequence[Buffer]
) -> tuple[list[AnyStage], dict[int, int]]:
    """Return the stages in their new order, and those of the graph's updates that it allows."""
    updates = {outputs[y]: inputs[x] for y, x in graph.updates.items() if inputs[x] not in outputs}
    if not updates:
        return stages, {}
    early = [y for i, y in enumerate(outputs) if graph.is_inspected and i not in graph.updates]
    stages = [part for stage in stages for part in _exact_parts(stage, updates)]
    order = _Order(stages)
    first: list[AnyStage] = [stage for stage in stages if isinstance(stage, HostStage)]
    first += [stage for buffer in early for stage in order.writers[buffer]]
    allowed: dict[Buffer, list[_Link]] = {}
    for new, old in updates.items():
        if (links := order.links(old, new)) and order.admit(links, set(first)):
            allowed[new] = links
    overwriting = dict.fromkeys(link.stage for links in allowed.values() for link in links)
    if not overwriting:
        return stages, {}
    # A loop may return to Python at any step.
    needs_boundary = graph.is_inspected or any(isinstance(x, ControlStage) for x in first)
    boundary = HostStage((), BOUNDARY, [], [])
    ordered = order.sorted(first, boundary, overwriting, hurries=not graph.is_inspected)
    order.merge({link.target: new for new, links in allowed.items() for link in links[:-1]})
    stages = [
        _standing_for(stage) if isinstance(stage, Stage) and stage in overwriting else stage
        for stage in ordered
        if needs_boundary or stage is not boundary
    ]
    sources = {new: links[0].source for new, links in allowed.items()}
    return stages, {y: x for y, x in graph.updates.items() if sources.get(outputs[y]) is inputs[x]}


def _standing_for(stage: Stage) -> Overwriting:
    return Overwriting(stage.order, BOUNDARY, _read(stage), _written(stage), stage)


def _exact_parts(stage: AnyStage, updates: Mapping[Buffer, Buffer]) -> list[AnyStage]:
    """Move the updates that follow a core which is not exact into an elementwise stage."""
    if not isinstance(stage, Stage) or isinstance(stage.core, (*_EXACT_CORES, Routine)):
        return [stage]
    moved = {
        view: value
        for view, value in stage.stores.items()
        if view.buffer in updates and _follows(stage, view, updates[view.buffer])
    }
    result = _result_in(moved.values())
    if result is None:
        return [stage]
    place = next(iter(moved))
    spare = place._replace(buffer=Buffer(place.buffer.shape, result.dtype))
    stored = next((v for v, x in stage.stores.items() if x is result and v not in moved), spare)
    done = {result: load(stored)}

    def from_memory(value: Expression) -> Expression:
        if value.arguments and value not in done:
            done[value] = value.with_arguments(tuple(map(from_memory, value.arguments)))
        return done.get(value, done[result] if value.op == "result" else value)

    # In the order of memory, whatever the order of the core's tiles.
    axes = place.memory_order()
    shape = place.permuted(axes).shape
    stores = {
        view.permuted(axes): from_memory(value).with_views(shape, lambda v: v.permuted(axes))
        for view, value in moved.items()
    }
    stage.stores = {v: x for v, x in stage.stores.items() if v not in moved} | {stored: result}
    return [stage, Stage(stage.order, shape, None, stores, stage.origins)]


def _result_in(values: Iterable[Expression]) -> Expression | None:
    pending, seen = list(values), set[Expression]()
    while pending:
        if (value := pending.pop()).op == "result":
            return value
        pending += [x for x in value.arguments if x not in seen]
        seen.update(value.arguments)
    return None


def _follows(stage: Stage, target: View, source: Buffer) -> bool:
    """Whether an epilogue writes all of a buffer, and reads `source` at the same places only."""
    read = [view for view in loaded_views(stage.stores.values()) if view.buffer is source]
    return _is_whole(target) and read == [target._replace(buffer=source)]


def _is_whole(view: View) -> bool:
    return math.prod(view.shape) == math.prod(view.buffer.shape)


def _read(stage: AnyStage) -> list[Buffer]:
    return stage.inputs if isinstance(stage, HostStage) else [v.buffer for v in stage.reads()]


def _written(stage: AnyStage) -> list[Buffer]:
    return stage.outputs if isinstance(stage, HostStage) else [v.buffer for v in stage.stores]


class _Order:
    """Which stages must wait for which."""

    def __init__(self, stages: Sequence[AnyStage]) -> None:
        self._stages = stages
        self.writers: defaultdict[Buffer, list[AnyStage]] = defaultdict(list)
        self._readers: defaultdict[Buffer, set[AnyStage]] = defaultdict(set)
        self._waiting: defaultdict[AnyStage, set[AnyStage]] = defaultdict(set)
        for stage in stages:
            for buffer in _read(stage):
                self._readers[buffer].add(stage)
                for writer in self.writers[buffer]:
                    self._waiting[writer].add(stage)
            for buffer in _written(stage):
                self.writers[buffer].append(stage)
        # Errors and users' kernels keep their order.
        for one, other in itertools.pairwise(x for x in stages if isinstance(x, HostStage)):
            self._waiting[one].add(other)

    def links(self, old: Buffer, new: Buffer) -> list[_Link]:
        """Return the stages that lead from `old` to `new`, or none if one of them is not exact."""
        links: list[_Link] = []
        while (link := self._link_to(new, old)) is not None:
            links.insert(0, link)
            if link.source is old:
                return links
            new = link.source
            if not new.is_in_arena or new.is_pinned:
                break
        return []

    def _only_writer(self, buffer: Buffer) -> Stage | None:
        writers = self.writers[buffer]
        return writers[0] if len(writers) == 1 and isinstance(writers[0], Stage) else None

    def _link_to(self, target: Buffer, old: Buffer) -> _Link | None:
        if (stage := self._only_writer(target)) is None or target.dtype != old.dtype:
            return None
        view = next(view for view in stage.stores if view.buffer is target)
        core = stage.core
        if isinstance(core, Routine) and isinstance(core.kernel, _PATCHING):
            base, *rest = core.inputs
            is_exact = _is_whole(view) and _is_whole(base)
            sources = [base.buffer] if is_exact else []
        elif isinstance(core, _EXACT_CORES):
            rest = list(core.views()) if core else []
            alike = [old, *(x.buffer for x in loaded_views(stage.stores.values()))]
            sources = [x for x in alike if self._may_precede(x, old) and _follows(stage, view, x)]
        else:
            return None
        if not sources or any(x.buffer is sources[0] for x in rest):
            return None
        return _Link(stage, sources[0], target) if sources[0].nbytes == target.nbytes else None

    def _may_precede(self, buffer: Buffer, old: Buffer) -> bool:
        """Whether it is `old`, or that with some parts rewritten."""
        while buffer is not old:
            core = writer.core if (writer := self._only_writer(buffer)) else None
            if not (isinstance(core, Routine) and isinstance(core.kernel, _PATCHING)):
                return False
            buffer = core.inputs[0].buffer
        return True

    def admit(self, links: Sequence[_Link], first: set[AnyStage]) -> bool:
        """Have each link wait for the other readers of its source, unless that cannot be."""
        readers = [self._readers[link.source] - {link.stage} for link in links]
        added: list[tuple[AnyStage, Stage]] = []
        for link, others in zip(links, readers, strict=True):
            later = _reached([link.stage], self._waiting)
            if not (later.isdisjoint(first) and later.isdisjoint(others)):
                for reader, stage in added:
                    self._waiting[reader].remove(stage)
                return False
            for reader in others:
                if link.stage not in self._waiting[reader]:
                    self._waiting[reader].add(link.stage)
                    added.append((reader, link.stage))
        return True

    def sorted(
        self,
        first: Iterable[AnyStage],
        boundary: AnyStage,
        last: Collection[AnyStage],
        *,
        hurries: bool,
    ) -> list[AnyStage]:
        """Return the stages, with `boundary` between two groups, and else much as they were.

        If it `hurries`, the first group moves up. Otherwise the last moves down.
        """
        for stage in first:
            self._waiting[stage].add(boundary)
        self._waiting[boundary].update(last)
        stages = [*self._stages, boundary]
        awaited: defaultdict[AnyStage, set[AnyStage]] = defaultdict(set)
        for stage in stages:
            for other in self._waiting[stage]:
                awaited[other].add(stage)
        urgent = _reached([boundary], awaited) if hurries else {boundary}
        start = min(place for place, stage in enumerate(stages) if stage in last) - 0.5
        ranks = {x: (min(i, start) if x in urgent else i, i) for i, x in enumerate(stages)}
        ready, ordered = sorted(ranks[x] for x in stages if not awaited[x]), []
        while ready:
            ordered.append(stage := stages[heapq.heappop(ready)[1]])
            for other in self._waiting[stage]:
                awaited[other].remove(stage)
                if not awaited[other]:
                    heapq.heappush(ready, ranks[other])
        assert len(ordered) == len(stages)
        return ordered

    def merge(self, homes: Mapping[Buffer, Buffer]) -> None:
        """Keep the values between a variable's old one and its new one where the new one goes."""
        for stage in {x for b in homes for x in (*self.writers[b], *self._readers[b])}:
            assert isinstance(stage, Stage)
            stage.change_views(lambda v: v._replace(buffer=homes.get(v.buffer, v.buffer)))


def _reached(starts: Iterable[AnyStage], edges: Mapping[AnyStage, set[AnyStage]]) -> set[AnyStage]:
    pending = list(starts)
    found = set(pending)
    while pending:
        further = edges[pending.pop()] - found
        found |= further
        pending += further
    return found
