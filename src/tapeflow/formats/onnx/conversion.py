"""From the traces of a model to an ONNX graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.core.variable import Variable
from tapeflow.formats.export.builder import Builder, narrowed
from tapeflow.formats.export.merging import Merged, merge
from tapeflow.formats.export.probing import Traces
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.translation import translate
from tapeflow.formats.onnx.complex_numbers import (
    COMPLEX_OPS,
    Pair,
    convert_complex,
    is_complex_call,
)
from tapeflow.formats.onnx.graph import Graph, Node, Value, plain, plain_order
from tapeflow.formats.onnx.lowering import own_lowerings
from tapeflow.formats.onnx.ops import converters
from tapeflow.formats.onnx.upsampling import restore_resizes

_DTYPES = ("float32", "int32", "bool")
# ONNX's own lowerings of these do not take complex numbers apart.
_REAL_KERNELS = ("BatchMatMul", "MirrorPad")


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
    values: dict[str, Any] = {}
    for spec in traces.specs:
        x = Value(
            graph, graph.reserve(spec.name), narrowed(spec.dtype), plain_order(len(spec.shape))
        )
        values[lowered.reserve(x.name)] = x
    inputs, outputs = [x.name for x in values.values()], list(map(graph.reserve, output_names))
    ends = _lower(traces, lowered, list(values), weight_names)
    nodes, weights = lowered.finish(port.partition(":")[0] for port in ends)
    if unknown := {node["op"] for node in nodes} - converters.keys() - COMPLEX_OPS - {"Const"}:
        raise ExportError(f"ONNX cannot express {', '.join(sorted(unknown))}")
    values.update({name: _constant(graph, name, x) for name, x in weights.items()})
    for node in nodes:
        if (name := node["name"]) not in weights:
            made = _call(node["op"], [values[port] for port in node["input"]], lowered.attrs[name])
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
    merged = merged._replace(graph=restore_resizes(merged.graph))
    _refuse_dtypes(merged)
    weights = [
        lowered.constant(x._value._array(), lowered.reserve(weight_names.get(x, x.name)))
        for x in traces.alike[0].variables
    ]
    return [y.port for y in translate(merged, lowered, [*inputs, *weights])]


def _refuse_dtypes(merged: Merged) -> None:
    unknown = {
        f"{node.op} of {x.dtype}"
        for node in merged.graph.nodes
        for x in (*node.inputs.values(), *node.outputs)
        if x.dtype == "string" or (x.dtype == "complex64" and node.op in _REAL_KERNELS)
    }
    dtypes = {narrowed(x.dtype) for x in (*merged.graph.inputs, *merged.graph.outputs)}
    unknown.update(f"an input or output of {dtype}" for dtype in dtypes.difference(_DTYPES))
    if unknown:
        raise ExportError(f"ONNX cannot express {', '.join(sorted(unknown))}")


def _constant(graph: Graph, name: str, array: Array) -> Value | Pair:
    if array.dtype.kind == "c":
        return Pair(graph.constant(array.real, name=name), graph.constant(array.imag, name=name))
    return graph.constant(array, name=name)


def _call(op: str, inputs: list[Any], attrs: Mapping[str, Any]) -> Any:
    if is_complex_call(op, inputs, attrs):
        return convert_complex(op, inputs, attrs)
    return converters[op](*inputs, **attrs)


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
