"""Loop-invariant hoisting: work on weights alone is set apart, and redone only when they change."""

from dataclasses import replace

from tapeflow.core.deferred import Deferred, form_of, is_large
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.sizes import holds_symbol
from tapeflow.core.tensor import wrap
from tapeflow.core.varying import varies

_REPEATERS = {"BroadcastTo", "Tile"}


def is_worth_precomputing(node: Node) -> bool:
    """Repeating a value is free inside a kernel, but costs memory traffic if done beforehand.

    A user's kernel may have effects, so it runs on every call. So does one that needs a size.
    """
    if any(varies(*y.shape) for y in node.outputs) or holds_symbol([*node.attrs.values()]):
        return False
    if (op := node.op) not in _REPEATERS:
        return op is not None
    # A symbolic size may be large.
    return isinstance(size := node.outputs[0].size, int) and size <= 1


def constant_values(graph: Graph) -> set[Value]:
    """Return the literals, the weights, and what is worth computing from them beforehand."""
    constants = {
        *graph.weights,
        *(value for value in graph.use_counts() if value.constant is not None),
    }
    for node in graph.nodes:
        if constants.issuperset(node.inputs.values()) and is_worth_precomputing(node):
            constants.update(node.outputs)
    return constants


def hoist(graph: Graph) -> tuple[Graph, Graph]:
    """Return a graph that prepares the weights, and the rest, whose weights are its outputs."""
    constants = constant_values(graph)
    early = [node for node in graph.nodes if not constants.isdisjoint(node.outputs)]
    late = [node for node in graph.nodes if constants.isdisjoint(node.outputs)]
    rest = Graph(graph.inputs, [], late, graph.outputs)
    rest.weights = [v for v in rest.use_counts() if v in constants and v.constant is None]
    return Graph(graph.weights, [], early, rest.weights), rest


def with_deferred_as_weights(preparation: Graph, rest: Graph) -> tuple[Graph, Graph]:
    """Hand large deferred constants over as weights, so that no compiled graph holds an array."""
    given, renamed = [], {}
    for x in rest.use_counts():
        if (
            x.constant is not None
            and isinstance(data := x.constant._data, Deferred)
            and is_large(data)
        ):
            given.append(Value(x.shape, x.dtype, wrap(data)))
            renamed[x] = Value(x.shape, x.dtype, form=form_of(data))
    return replace(preparation, outputs=[*preparation.outputs, *given]), rest.with_weights(renamed)
