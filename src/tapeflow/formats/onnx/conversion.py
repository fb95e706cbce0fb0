"""From the traces of a model to an ONNX graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core.variable import Variable
from tapeflow.formats.export.builder import Builder, narrowed
from tapeflow.formats.export.merging import merge
from tapeflow.formats.export.probing import Traces
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.translation import translate
from tapeflow.formats.onnx.graph import Graph, Node, Value, plain, plain_order
from tapeflow.formats.onnx.lowering import own_lowerings
from tapeflow.formats.onnx.ops import converters

_DTYPES = ("float32", "int32", "bool")


class Converted(NamedTuple):
    """A graph, and the names of its inputs and of its outputs."""

    graph: Graph
    inputs: list[str]
    outputs: list[str]


class _Lowered(Builder):
    """Keeps each node's attributes as Python's values."""

    own_lowerings = own_lowerings

    def __init__(self) -> None:
        super().__init__()
        self.attrs: dict[str, Mapping[str, Any]] = {}

    def add(
        self, op: str, inputs: Sequence[str], attrs: Mapping[str, Any], name: str | None = None
    ) -> str:
        name = super().add(op, inputs, attrs, name)
        self.attrs[name] = attrs
        return name


def convert(
    traces: Traces, output_names: Sequence[str], weight_names: Mapping[Variable, str]
) -> Converted:
    graph, lowered = Graph(), _Lowered()
    values: dict[str, Value] = {}
    for spec in traces.specs:
        x = Value(
            graph, graph.reserve(spec.name), narrowed(spec.dtype), plain_order(len(spec.shape))
        )
        values[lowered.reserve(x.name)] = x
    inputs, outputs = [x.name for x in values.values()], list(map(graph.reserve, output_names))
    ends = _lower(traces, lowered, list(values), weight_names)
    nodes, weights = lowered.finish(port.partition(":")[0] for port in ends)
    if unknown := {node["op"] for node in nodes} - converters.keys() - {"Const"}:
        raise ExportError(f"ONNX cannot express {', '.join(sorted(unknown))}")
    values.update({name: graph.constant(x, name=name) for name, x in weights.items()})
    for node in nodes:
        if (name := node["name"]) not in weights:
            made = converters[node["op"]](*map(values.get, node["input"]), **lowered.attrs[name])
            for slot, y in enumerate(made if isinstance(made, list) else [made]):
                values[f"{name}:{slot}" if slot else name] = y
    for name, port in zip(outputs, ends, strict=True):
        y = plain(values[port])
        graph.nodes.append(Node("Identity", [y.name], [name], {}))
    graph.keep_only(outputs)
    _join_biases(graph)
    graph.keep_only(outputs)
    return Converted(graph, inputs, outputs)


def _lower(
    traces: Traces, lowered: Builder, inputs: list[str], weight_names: Mapping[Variable, str]
) -> list[str]:
    """Return the ports of the outputs."""
    for trace in traces.alike:
        # As constants, so that work on the weights alone is done now, and not on each call.
        for value, variable in zip(trace.graph.weights, trace.variables, strict=True):
            value.constant = variable._value
    merged = merge([trace.graph for trace in traces.alike])
    unknown = {
        f"{node.kernel.kernel_name} of {x.dtype}"
        for node in merged.graph.nodes
        for x in (*node.inputs.values(), *node.outputs)
        if narrowed(x.dtype) not in _DTYPES
    }
    ends = (*merged.graph.inputs, *merged.graph.outputs)
    unknown = unknown or {f"tensors of {x.dtype}" for x in ends if narrowed(x.dtype) not in _DTYPES}
    if unknown:
        raise ExportError(f"ONNX cannot express {', '.join(sorted(unknown))}")
    weights = [
        lowered.constant(x._value._array(), lowered.reserve(weight_names.get(x, x.name)))
        for x in traces.alike[0].variables
    ]
    return [y.port for y in translate(merged, lowered, [*inputs, *weights])]


def _join_biases(graph: Graph) -> None:
    """Make a constant that is added to each channel of a convolution its third input."""
    uses = Counter(name for node in graph.nodes for name in node.inputs)
    convolutions = {
        node.outputs[0]: node
        for node in graph.nodes
        if node.op in ("Conv", "ConvTranspose") and node.inputs[1] in graph.constants
    }
    for index, node in enumerate(graph.nodes):
        if node.op != "Add" or node.inputs[0] not in convolutions or uses[node.inputs[0]] > 1:
            continue
        convolution, bias = convolutions[node.inputs[0]], graph.constants.get(node.inputs[1])
        sizes, groups = graph.constants[convolution.inputs[1]].shape, convolution.attrs["group"]
        channels = sizes[0] if convolution.op == "Conv" else sizes[1] * groups
        if bias is not None and bias.shape == (1, channels, *[1] * (len(sizes) - 2)):
            name = graph.reserve(node.inputs[1])
            graph.constants[name] = np.ravel(bias)
            inputs = [*convolution.inputs, name]
            graph.nodes[index] = convolution._replace(inputs=inputs, outputs=node.outputs)
