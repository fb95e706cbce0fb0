"""The part of a graph that leads from some ports to others, ready to run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tapeflow.core.context import on_host, unobserved
from tapeflow.core.tensor import Tensor
from tapeflow.core.variable import Variable
from tapeflow.graphdef.call import Call
from tapeflow.graphdef.frames import Block, Group, Loop, groupings
from tapeflow.graphdef.node import ABSENT, CONTROL, Node, Port
from tapeflow.graphdef.ops.graph import identity
from tapeflow.graphdef.registry import GraphOp, op_of
from tapeflow.graphdef.staging import staged
from tapeflow.graphdef.steps import DEAD, Step, Values, runner
from tapeflow.graphdef.wide_integers import as_marked

_IDENTITY = GraphOp(identity)


class Program:
    """Computes a block's results from its arguments. It holds no state of any one call.

    `known` holds the values that a loop's body shares with the graph around it.
    """

    def __init__(
        self,
        block: Block,
        weights: Mapping[str, Tensor],
        known: Values | None = None,
        *,
        is_steady: bool = False,
    ) -> None:
        for grouped in groupings:
            block = grouped(block)
        self._arguments, self._weights = block.arguments, weights
        self._fed = set(block.arguments)
        self._known = {ABSENT: None, **(known or {})}
        # A value is dead just when its node is, so it can stand for the control port too.
        self._aliases = {Port(port.node, CONTROL): port for port in block.arguments}
        self._used = _used_ports(block)
        steps = [step for node in block.nodes if (step := self._bind(node)) is not None]
        self._results = [self._resolved(port) for port in block.results]
        read = {port for step in steps for port in step.reads()}.union(self._results)
        for step in steps:
            step.outputs = [port for port in step.outputs if port in read]
        runnables = staged(steps, self._known, self._results, is_steady=is_steady)
        read = {port for runnable in runnables for port in runnable.reads()}.union(self._results)
        self._known = {port: value for port, value in self._known.items() if port in read}
        self._run = runner(runnables, set(self._results))
        del self._aliases, self._used

    def run(self, arguments: Iterable[Any], call: Call) -> list[Any]:
        values = dict(self._known)
        values.update(zip(self._arguments, arguments, strict=True))
        self._run(values, call)
        return [values[port] for port in self._results]

    def _resolved(self, port: Port) -> Port:
        return port if port in self._fed or port in self._known else self._aliases.get(port, port)

    def _bind(self, node: Node) -> Step | None:
        """Return the node's step, or None if its results are known beforehand or are its input."""
        inputs = [self._resolved(port) for port in node.inputs]
        waits = (Port(name, CONTROL) for name in node.controls)
        controls = [port for port in map(self._resolved, waits) if port not in self._known]
        outputs = [port for port in self._used[node.name] if port not in self._fed]
        if isinstance(node, Loop):
            return self._loop_step(node, inputs, controls, outputs)
        op = node.function if isinstance(node, Group) else op_of(node)
        keywords = op.keywords(node)
        if node.op == "Const":
            weight = Port(f"^{node.name}")
            self._known[weight] = self._weights[node.name]
            op, inputs, keywords = _IDENTITY, [weight], {}
        if op.function is identity and not controls:
            self._aliases.update(dict.fromkeys(outputs, inputs[0]))
            return None
        op = as_marked(op, node, keywords)
        step = Step(node, op, keywords, inputs, controls, op.value_positions(node), outputs)
        if op.is_eager or op.is_random or controls or not all(map(self._is_constant, inputs)):
            return step
        with unobserved(), on_host():
            step.run(self._known, None)
        return None

    def _is_constant(self, port: Port) -> bool:
        return port == ABSENT or type(self._known.get(port)) is Tensor

    def _loop_step(
        self, loop: Loop, inputs: list[Port], controls: list[Port], outputs: list[Port]
    ) -> Step:
        """Run the body until an Exit is alive. Each NextIteration feeds the next round."""
        pairs = list(zip(loop.inputs, inputs, strict=True))
        known = {
            inner: self._known[outer]
            for inner, outer in pairs[loop.starts :]
            if outer in self._known and not isinstance(self._known[outer], Variable)
        }
        passed = [(inner, outer) for inner, outer in pairs if inner not in known]
        arguments = (*(inner for inner, _ in passed), *loop.body.arguments)
        body = Program(loop.body._replace(arguments=arguments), self._weights, known)
        carried_count, starts = len(loop.body.arguments), loop.starts

        def run_loop(*entering: Any, call: Call) -> Sequence[Any]:
            later = [DEAD] * starts + list(entering[starts:])
            results = body.run([*entering, *[DEAD] * carried_count], call)
            while True:
                carried, exits = results[:carried_count], results[carried_count:]
                if any(x is not DEAD for x in exits) or all(x is DEAD for x in carried):
                    return exits
                call.count_iteration()
                results = body.run([*later, *carried], call)

        op = GraphOp(run_loop, eager=True)
        return Step(loop, op, {}, [outer for _, outer in passed], controls, (), outputs)


def _used_ports(block: Block) -> dict[str, list[Port]]:
    ports = dict.fromkeys(block.results)
    for node in block.nodes:
        ports.update(dict.fromkeys(node.inputs))
        ports.update(dict.fromkeys(Port(name, CONTROL) for name in node.controls))
    used = defaultdict(list)
    for port in ports:
        used[port.node].append(port)
    return used
