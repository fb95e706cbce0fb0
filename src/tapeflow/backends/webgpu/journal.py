"""How each tensor on the device was made, so that none is lost with the device.

A record holds either values on the host or the call that made them, whose inputs are records too.
So Python's own reference counts drop every call that no live tensor depends on. Time is cut into
periods, and at the end of each, what depends on an earlier one is copied to the host.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tapeflow.compiler.executable import executable_for
from tapeflow.core.backend import backends
from tapeflow.core.context import on_host
from tapeflow.core.deferred import AnyArray
from tapeflow.core.graph import Executable, Graph
from tapeflow.core.replay import Replay
from tapeflow.core.tensor import wrap

# A period ends at so many calls, bytes that it may hold, or bytes that its shaders have bound.
_MOST_CALLS, _MOST_HELD_BYTES, _MOST_WORK = 2048, 128 << 20, 128 << 30
_RECORD_BYTES = 100
_next_serial = itertools.count().__next__


@dataclass(eq=False, slots=True)
class _Call:
    serial: int
    graph: Graph
    # The weights, and then the inputs.
    given: Sequence[Record]


@dataclass(eq=False, slots=True)
class Record:
    values: AnyArray | None = None
    call: _Call | None = None
    # Among the call's outputs.
    position: int = 0

    def settle(self, values: AnyArray) -> None:
        self.values, self.call = values, None


@dataclass(slots=True)
class Period:
    first_serial: int = field(default_factory=_next_serial)
    calls: int = 0
    # Whatever passes between the host and the device may be a call's input.
    held_bytes: int = 0
    work: int = 0

    @property
    def is_over(self) -> bool:
        is_long = self.calls >= _MOST_CALLS or self.work >= _MOST_WORK
        return is_long or self.held_bytes >= _MOST_HELD_BYTES


period = Period()


def note(graph: Graph, given: Sequence[Record], outputs: Sequence[Record], work: int) -> None:
    call = _Call(_next_serial(), graph, given)
    for position, record in enumerate(outputs):
        is_passed_on = record.call is not None and record in given
        if record.values is None and not is_passed_on:
            record.position, record.call = position, call
    period.calls += 1
    period.held_bytes += _RECORD_BYTES * len(outputs)
    period.work += work


def start_period() -> Period:
    """Return the one that has ended."""
    global period
    ended, period = period, Period()
    return ended


def reaching_before(start: Period, live: Collection[Record]) -> list[Record]:
    """Return those of `live` that need values, if none is to depend on a call before `start`.

    In training these are the variables. What was computed from them lately can stay as it is.
    """
    is_old: dict[Record, bool] = {}
    for call, records in _history(live):
        reaches = call.serial < start.first_serial or any(
            is_old.get(x) and x not in live for x in call.given
        )
        is_old.update(dict.fromkeys(records, reaches))
    return [record for record in live if is_old.get(record)]


def compute_again(records: Iterable[Record]) -> None:
    """Give the records their values, by running their calls on the CPU."""
    history = _history(records)[::-1]
    counts = Counter(call.graph for call, _ in history)
    with on_host():
        executables = {graph: _executable(graph, count) for graph, count in counts.items()}
        while history:
            call, made = history.pop()
            # A loop's body may have read a value of a plan that the loss cut short.
            if any(x.values is None for x in call.given):
                continue
            graph, count = call.graph, len(call.graph.weights)
            pairs = zip(call.given, (*graph.weights, *graph.inputs), strict=True)
            tensors = [wrap(np.asarray(x.values).reshape(value.shape)) for x, value in pairs]
            outputs = executables[graph](tensors[:count])(tensors[count:])
            for record in made:
                record.settle(outputs[record.position]._array())


def _history(records: Iterable[Record]) -> list[tuple[_Call, set[Record]]]:
    """Return the calls that the records depend on, oldest first, with what is needed of each."""
    made: defaultdict[_Call, set[Record]] = defaultdict(set)
    pending = list(records)
    while pending:
        if (call := (record := pending.pop()).call) is not None:
            pending += () if call in made else call.given
            made[call].add(record)
    return sorted(made.items(), key=lambda item: item[0].serial)


def _executable(graph: Graph, calls: int) -> Executable:
    is_worth_compiling = calls > 1 and len(graph.nodes) > 1
    return executable_for(graph, backends.named("native")) if is_worth_compiling else Replay(graph)
