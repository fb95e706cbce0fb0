"""A finished trace, ready to run again on new arguments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tapeflow.compiler.executable import executable_for, executable_for_forms
from tapeflow.compiler.finiteness import Proof
from tapeflow.compiler.passes import run_passes
from tapeflow.compiler.passes.hoisting import hoist, with_deferred_as_weights
from tapeflow.core.backend import Backend
from tapeflow.core.deferred import form_of
from tapeflow.core.graph import Graph
from tapeflow.core.overwriting import Assignment, can_overwrite
from tapeflow.core.replay import Replay
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Trace
from tapeflow.core.undo import current_undo
from tapeflow.core.variable import Variable, load_values, store_values

# Up to this many values, a variable's old and new memory take turns, and both stay in cache.
_LARGEST_COPIED = 1 << 14
# With fewer values to update, proving that a step needs no undo costs more than copying them.
_SMALLEST_PROVED = 1 << 20


def graph_of(trace: Trace, results: Sequence[Tensor]) -> Graph:
    """Return the trace as a pure function, whose last outputs are the variables' new values."""
    changing, weights = _variables_read(trace)
    return Graph(
        inputs=[
            *trace.arguments,
            *(feed.value for feed in trace.feeds),
            *(trace.reads[variable] for variable in changing),
        ],
        weights=[trace.reads[variable] for variable in weights],
        nodes=trace.nodes,
        outputs=[trace.value_of(tensor) for tensor in (*results, *trace.writes.values())],
    )


def _variables_read(trace: Trace) -> tuple[list[Variable], list[Variable]]:
    """Return those that may change at every call, and the weights."""
    # A scalar such as a learning rate may change at every step, and is not worth preparing.
    changing = [v for v in trace.reads if v in trace.writes or v.size == 1]
    return changing, [v for v in trace.reads if v not in trace.writes and v.size != 1]


class _Bound(NamedTuple):
    """A runner with prepared weights, and when those were last seen to be current."""

    moment: object
    versions: list[int]
    runner: Callable[..., list[Tensor]]


class Plan:
    """Reads the traced variables, runs the graph, and assigns the written ones all at once."""

    def __init__(
        self,
        trace: Trace,
        results: Sequence[Tensor],
        backend: Backend,
        *,
        shares_weights: bool = False,
    ) -> None:
        self._changing, weights = _variables_read(trace)
        self._variables = [*self._changing, *weights]
        self._trainable = [variable.trainable for variable in self._variables]
        self._checked_at = Variable._freezes
        self._assumptions = list(trace.assumptions)
        self._written = list(trace.writes)
        self._results = len(results)
        self._draws = [feed.draw for feed in trace.feeds]
        graph, (_, values) = run_passes(graph_of(trace, results)), load_values(weights)
        constants = (x.constant for x in graph.use_counts() if x.constant is not None)
        # What the backend may pack, if it can take the tensors as they are.
        packed = [*values, *constants] if backend._compiles_for_tensors else []
        for tensor in packed:
            tensor._allow_moving()
        preparation, self.graph = with_deferred_as_weights(*hoist(graph))
        self.graph.shares_weights = shares_weights
        self._prepare = Replay(preparation)([])
        self._proof: Proof | None = None
        if backend._updates_in_place and can_overwrite():
            self._allow_updates()
        if any(form_of(x._data) for x in packed):
            self._executable = executable_for_forms(self.graph, backend, self._prepare(values))
        else:
            self._executable = executable_for(self.graph, backend)
        # Where no code can be generated, the graph is replayed.
        is_in_place = self.graph.updates and not isinstance(self._executable, Replay)
        inspect = self._proof.inspect if self._proof else None
        self._assignment = Assignment(self._written, inspect) if is_in_place else None
        self._bound: _Bound | None = None

    def _allow_updates(self) -> None:
        """Tell the backend which outputs it may write over which inputs."""
        first = len(self.graph.inputs) - len(self._changing)
        inputs = {variable: place for place, variable in enumerate(self._changing, first)}
        updates = {
            place: inputs[variable]
            for place, variable in enumerate(self._written, self._results)
            if variable in inputs and variable.size > _LARGEST_COPIED
        }
        if current_undo.get() is None:
            self.graph = replace(self.graph, updates=updates)
        elif sum(self.graph.outputs[place].size for place in updates) >= _SMALLEST_PROVED:
            self._proof = Proof(replace(self.graph, updates=updates), self._written)
            self.graph = self._proof.graph

    def is_current(self) -> bool:
        """Whether the trace's assumptions hold, and the same variables are trainable."""
        for holds in self._assumptions:  # Twice as quick as `all`.
            if not holds():
                return False
        freezes = Variable._freezes
        if self._checked_at != freezes:
            if self._trainable != [variable.trainable for variable in self._variables]:
                return False
            self._checked_at = freezes
        return True

    def run(self, arguments: Sequence[Tensor], fed: Sequence[Tensor] | None = None) -> list[Tensor]:
        (moment, changing), bound = load_values(self._changing), self._bound
        if bound is None or (bound.moment is not moment and bound.versions):
            bound, changing = self._bind()
        if fed is None:
            fed = [draw() for draw in self._draws] if self._draws else ()
        # In the one list, since a value is overwritten only if nothing else holds it.
        changing[:0] = *arguments, *fed
        if self._assignment is not None:
            outputs = bound.runner(changing, self._assignment)
            if self._proof is not None:
                self._proof.note_landing()
        else:
            outputs = bound.runner(changing)
            if not self._written:
                return outputs
            store_values(self._written, outputs[-len(self._written) :])
        return outputs[: self._results]

    def _bind(self) -> tuple[_Bound, list[Tensor]]:
        """Read all the variables, and prepare the weights again if one of them has changed."""
        (moment, values), bound = load_values(self._variables), self._bound
        changing, weights = values[: len(self._changing)], values[len(self._changing) :]
        versions = [weight._serial for weight in weights]
        if bound is None or bound.versions != versions:
            runner = self._executable(self._prepare(weights))
        else:
            runner = bound.runner
        bound = self._bound = _Bound(moment, versions, runner)
        return bound, changing
