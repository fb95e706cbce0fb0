"""Running a graph kernel by kernel, which works on any backend."""

from collections.abc import Hashable, Mapping, Sequence

from tapeflow.core.backend import Backend, backends
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.deferred import Deferred
from tapeflow.core.engine import execute
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.tensor import Tensor


class ShapeChangedError(Exception):
    """A kernel gave another shape than in the trace, so the rest of the plan does not apply."""

    @property
    def reason(self) -> str:
        """Why the function cannot be compiled."""
        return f"the shape that {self} returns depends on data"


def run_node(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    result = execute(node.kernel, dict(zip(node.inputs, inputs, strict=True)), node.attrs)
    outputs = result if isinstance(result, list) else [result]
    if [(y.shape, y.dtype) for y in outputs] != [(y.shape, y.dtype) for y in node.outputs]:
        raise ShapeChangedError(node.kernel.kernel_name)
    return outputs


class Replay:
    """An `Executable` that frees each value after its last use.

    Constants and weights move to the memory of the kernels that read them once, not on each call.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        constants = {v: v.constant for v in graph.use_counts() if v.constant is not None}
        fixed = {*constants, *graph.weights}
        # For each constant or weight, the backends that need a copy.
        self._readers: dict[Value, dict[str, Backend]] = {value: {} for value in fixed}
        steps: dict[Node, tuple[list[Hashable], list[Value]]] = {}
        for node in graph.nodes:
            name, operands = node.kernel.backend_name, node.inputs.values()
            for value in fixed.intersection(operands):
                self._readers[value][name] = backends.named(name)
            steps[node] = [(x, name) if x in fixed else x for x in operands], []
        last_use = {value: node for node in graph.nodes for value in node.inputs.values()}
        for value in last_use.keys() - graph.outputs - fixed:
            steps[last_use[value]][1].append(value)
        self._steps, self._constants = steps, self._placed(constants)

    def __call__(self, weights: Sequence[Tensor]) -> Runner:
        known = self._constants | self._placed(dict(zip(self._graph.weights, weights, strict=True)))
        return lambda inputs: self._run(known | dict(zip(self._graph.inputs, inputs, strict=True)))

    def _placed(self, tensors: Mapping[Value, Tensor]) -> dict[Hashable, Tensor]:
        placed: dict[Hashable, Tensor] = {}
        for value, tensor in tensors.items():
            placed[value] = tensor
            for name, backend in self._readers[value].items():
                stays = isinstance(tensor._data, Deferred) and not backend._has_own_memory
                placed[value, name] = (
                    tensor if stays else tensor_of(backend, buffer_of(backend, tensor))
                )
        return placed

    def _run(self, tensors: dict[Hashable, Tensor]) -> list[Tensor]:
        for node, (operands, expiring) in self._steps.items():
            outputs = run_node(node, [tensors[operand] for operand in operands])
            tensors.update(zip(node.outputs, outputs, strict=True))
            for value in expiring:
                del tensors[value]
        # An output may be an input passed through, but must not share its identity on a tape.
        outputs = [tensors[value] for value in self._graph.outputs]
        return [Tensor(y._data, y._dtype) for y in outputs]
