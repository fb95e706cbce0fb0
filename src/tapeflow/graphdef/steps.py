"""Nodes bound to their ops, and running them one by one."""

import enum
import traceback
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from tapeflow.compiler.static.tracing import BoundedTrace
from tapeflow.core.context import listeners, on_host
from tapeflow.core.errors import DTypeError, ModelFormatError, ShapeError
from tapeflow.core.size_limit import TooLargeError
from tapeflow.core.tensor import Tensor
from tapeflow.graphdef import both_branches
from tapeflow.graphdef.both_branches import Guarded, guarded, guards_of, unguarded
from tapeflow.graphdef.call import Call
from tapeflow.graphdef.node import CONTROL, Node, Port
from tapeflow.graphdef.registry import GraphOp

Values = dict[Port, Any]

_EXPLAINED = (
    *(ValueError, TypeError, IndexError),
    *(ShapeError, DTypeError, ModelFormatError, TooLargeError),
)


class Dead(enum.Enum):
    """What the branch that a Switch did not take carries. A plan can be keyed on it."""

    DEAD = enum.auto()


DEAD = Dead.DEAD


class Resource:
    """A value that is not a tensor: a table, a tensor array or a tensor list."""

    @classmethod
    def of(cls, value: Any) -> Self:
        if not isinstance(value, cls):
            raise DTypeError(f"expected a {cls.__name__}, got a {type(value).__name__}")
        return value


class Runnable(Protocol):
    def reads(self) -> Iterable[Port]: ...
    def run(self, values: Values, call: Call | None) -> None: ...


@dataclass(slots=True, eq=False)
class Step:
    """One node's work. `outputs` holds only the ports that something reads."""

    node: Node
    op: GraphOp
    keywords: dict[str, Any]
    inputs: list[Port]
    controls: list[Port]
    value_positions: tuple[int, ...] = ()
    outputs: list[Port] = field(default_factory=list)
    # Whether its results follow from constants and shapes, so that a device has no part in them.
    is_foreseen: bool = False

    def reads(self) -> list[Port]:
        return [*self.inputs, *self.controls]

    def run(self, values: Values, call: Call | None) -> None:
        operands = [values[port] for port in self.inputs]
        if self._is_dead(operands, values):
            values.update(dict.fromkeys(self.outputs, DEAD))
            return
        if isinstance(trace := listeners.trace, BoundedTrace):
            done, results = self._in_both_branches(trace, operands, values, call)
        elif self.is_foreseen:
            with on_host():
                done, results = True, self.results(operands, call)
        else:
            done, results = True, self.results(operands, call)
        for port in self.outputs:
            if port.slot >= len(results):
                raise self.node.blame(ModelFormatError(f"{self.node} has no output {port.slot}"))
            values[port] = done if port.slot == CONTROL else results[port.slot]

    def results(self, operands: list[Any], call: Call | None) -> Sequence[Any]:
        """Run the op. An error names the node."""
        try:
            return self._compute(operands, call)
        except AttributeError as error:
            # An op on tensors may have been handed a list or a table.
            if any(isinstance(operand, Resource) for operand in operands):
                kinds = [type(operand).__name__ for operand in operands]
                message = f"{self.node}: it cannot take the inputs {kinds}"
                raise self.node.blame(DTypeError(message)) from None
            if error.obj is None and any(operand is None for operand in operands):
                message = f"{self.node} leaves out an input that it needs"
                raise self.node.blame(ModelFormatError(message)) from error
            raise
        except _EXPLAINED as error:
            if type(error) not in _EXPLAINED or hasattr(error, "graph_node"):
                raise
            raise self.node.blame(type(error)(f"{self.node}: {error}")) from error

    def _in_both_branches(
        self, trace: BoundedTrace, operands: list[Any], values: Values, call: Call | None
    ) -> tuple[Any, Sequence[Any]]:
        """Return the control port's value and the results, with the guards of their branch."""
        waits = guards_of(*map(values.get, self.controls))
        alive = {position: x for position, x in enumerate(operands) if x is not DEAD}
        if self.node.op == "Merge" and len(alive) > 1 and guards_of(*operands):
            results: Sequence[Any] = both_branches.merged(trace, alive, waits)
            return guarded(True, guards_of(results[0])), results
        guards, given = waits | guards_of(*operands), list(map(unguarded, operands))
        done = guarded(True, guards)
        if self.node.op in ("Switch", "_SwitchN") and len(given) == 2:
            choice, count = tensor_operand(given[1])._current(), self.keywords.get("num_outs", 2)
            if not trace.is_constant(choice) and count in both_branches.COUNTS:
                return done, both_branches.switched(given[0], choice, count, guards)
        if guards and any(isinstance(x, Resource) for x in given):
            trace.give_up("a branch that depends on data uses a tensor array or a table")
        results = both_branches.run_guarded(trace, guards, lambda: self.results(given, call))
        if guards_of(*results):
            trace.give_up("its count of steps depends on data")
        return done, [y if y is DEAD else guarded(y, guards) for y in results]

    def _is_dead(self, operands: list[Any], values: Values) -> bool:
        if self.node.op == "Merge":
            return all(operand is DEAD for operand in operands)
        return any(x is DEAD for x in (*operands, *map(values.get, self.controls)))

    def _compute(self, operands: list[Any], call: Call | None) -> Sequence[Any]:
        for position in self.value_positions:
            if operands[position] is not None:
                operands[position] = tensor_operand(operands[position]).tolist()
        keywords = self.keywords
        if self.op.call_keyword is not None:
            keywords = {**keywords, self.op.call_keyword: call}
        returned = self.op.function(*operands, **keywords)
        results = returned if isinstance(returned, list | tuple) else [returned]
        for result in results:
            if not isinstance(result, Tensor | Resource | Dead | Guarded):
                raise TypeError(f"the op must return tensors, not a {type(result).__name__}")
        return results


def node_that_raised(error: BaseException) -> Node | None:
    """Return the innermost node of a graph model that was running."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    nodes = [owner.node for owner in owners if isinstance(owner, Step)]
    return nodes[-1] if nodes else None


def tensor_operand(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise DTypeError(f"expected a tensor, got a {type(value).__name__}")
    return value


def runner(
    steps: Sequence[Runnable], kept: Collection[Port]
) -> Callable[[Values, Call | None], None]:
    """Return a function that runs `steps`, and frees each value not `kept` after its last use."""
    last_use = {port: index for index, step in enumerate(steps) for port in step.reads()}
    schedule: list[tuple[Runnable, list[Port]]] = [(step, []) for step in steps]
    for port in last_use.keys() - kept:
        schedule[last_use[port]][1].append(port)

    def run(values: Values, call: Call | None) -> None:
        for step, expiring in schedule:
            step.run(values, call)
            for port in expiring:
                del values[port]

    return run
