"""How each tensor on the device was made, so that none is lost with the device.

A record holds either values on the host or the call that made them, whose inputs are records too.
So Python's own reference counts drop every call that no live tensor depends on.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tapeflow.compiler.executable import executable_for
from tapeflow.core.backend import backends
from tapeflow.core.dtypes import Array
from tapeflow.core.graph import Executable, Graph, Node
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.core.replay import Replay
from tapeflow.core.tensor import wrap

# A journal ends at so many calls, bytes of inputs that it holds, or bytes that shaders have bound.
_MOST_CALLS, _MOST_UPLOADED_BYTES, _MOST_WORK = 4096, 256 << 20, 256 << 30
_next_serial = itertools.count().__next__


@dataclass(eq=False, slots=True)
class _Call:
    serial: int
    graph: Graph
    # The weights, and then the inputs.
    given: Sequence[Record]


@dataclass(eq=False, slots=True)
class Record:
    values: Array | None = None
    call: _Call | None = None
    # Among the call's outputs.
    position: int = 0

    def settle(self, values: Array) -> None:
        self.values, self.call = values, None


class _Backlog:
    """What the journal may hold, and what it would take to compute again."""

    calls = uploaded_bytes = work = 0

    def is_full_after(self, work: int) -> bool:
        self.calls, self.work = self.calls + 1, self.work + work
        is_full = self.calls >= _MOST_CALLS or self.work >= _MOST_WORK
        if is_full := is_full or self.uploaded_bytes >= _MOST_UPLOADED_BYTES:
            self.calls = self.uploaded_bytes = self.work = 0
        return is_full


backlog = _Backlog()


def note(graph: Graph, given: Sequence[Record], outputs: Sequence[Record]) -> None:
    call = _Call(_next_serial(), graph, given)
    for position, record in enumerate(outputs):
        is_passed_on = record.call is not None and record in given
        if record.values is None and not is_passed_on:
            record.call, record.position = call, position


def compute_again(records: Iterable[Record]) -> None:
    """Give the records their values, by running their calls on the CPU."""
    made: defaultdict[_Call, set[Record]] = defaultdict(set)
    pending = list(records)
    while pending:
        if (call := (record := pending.pop()).call) is not None:
            pending += () if call in made else call.given
            made[call].add(record)
    executables = {
        graph: _executable(graph, count) for graph, count in Counter(x.graph for x in made).items()
    }
    calls = sorted(made, key=lambda call: -call.serial)
    while calls:
        call = calls.pop()
        graph, pairs = call.graph, zip(call.given, _givens(call.graph), strict=True)
        tensors = [wrap(x.values.reshape(shape)) for x, shape in pairs if x.values is not None]
        count = len(graph.weights)
        outputs = executables[graph](tensors[:count])(tensors[count:])
        for record in made.pop(call):
            record.settle(outputs[record.position]._array())


def _givens(graph: Graph) -> list[tuple[int, ...]]:
    return [value.shape for value in (*graph.weights, *graph.inputs)]


def _executable(graph: Graph, calls: int) -> Executable:
    graph = _on_cpu(graph)
    is_worth_compiling = calls > 1 and len(graph.nodes) > 1
    return executable_for(graph, backends.named("native")) if is_worth_compiling else Replay(graph)


def _on_cpu(graph: Graph) -> Graph:
    def moved(node: Node) -> Node:
        attrs = {**node.attrs, **{name: _on_cpu(body) for name, body in node.bodies.items()}}
        return Node(stock_kernel(node.kernel.kernel_name), node.inputs, attrs, node.outputs)

    return replace(graph, nodes=list(map(moved, graph.nodes)))
