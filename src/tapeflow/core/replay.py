"""Running a graph kernel by kernel, which works on any backend."""

from collections.abc import Sequence

from tapeflow.core.engine import execute
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.tensor import Tensor


class ShapeChangedError(Exception):
    """A kernel gave another shape than in the trace, so the rest of the plan does not apply."""


def run_node(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    result = execute(node.kernel, dict(zip(node.inputs, inputs, strict=True)), node.attrs)
    outputs = result if isinstance(result, list) else [result]
    if [(y.shape, y.dtype) for y in outputs] != [(y.shape, y.dtype) for y in node.outputs]:
        raise ShapeChangedError(node.kernel.kernel_name)
    return outputs


class Replay:
    """An `Executable` that frees each value after its last use."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        last_use = {value: node for node in graph.nodes for value in node.inputs.values()}
        self._constants = {
            value: value.constant
            for value in (*last_use, *graph.outputs)
            if value.constant is not None
        }
        self._expiring: dict[Node, list[Value]] = {node: [] for node in graph.nodes}
        for value in last_use.keys() - graph.outputs:
            self._expiring[last_use[value]].append(value)

    def __call__(self, weights: Sequence[Tensor]) -> Runner:
        known = self._constants | dict(zip(self._graph.weights, weights, strict=True))
        return lambda inputs: self._run(known | dict(zip(self._graph.inputs, inputs, strict=True)))

    def _run(self, tensors: dict[Value, Tensor]) -> list[Tensor]:
        for node in self._graph.nodes:
            outputs = run_node(node, [tensors[value] for value in node.inputs.values()])
            tensors.update(zip(node.outputs, outputs, strict=True))
            for value in self._expiring[node]:
                del tensors[value]
        # An output may be an input passed through, but must not share its identity on a tape.
        outputs = [tensors[value] for value in self._graph.outputs]
        return [Tensor(y._data, y._dtype) for y in outputs]
