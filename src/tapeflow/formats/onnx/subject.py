"""A model of either kind as a function to trace, unless it is plain that ONNX cannot hold it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tapeflow.core.tensor import Tensor
from tapeflow.core.variable import Variable
from tapeflow.formats.export.recording import Function
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.specs import InputSpec
from tapeflow.graphdef.graph import Function as GraphFunction
from tapeflow.graphdef.registry import graph_ops
from tapeflow.layers.recurrent import RNN
from tapeflow.layers.weight_paths import named_weights
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model

# These are never compiled, but have no effect on the results.
_HARMLESS_OPS = ("Assert", "Print")


class Subject(NamedTuple):
    """`fn` takes a tensor for each spec, and returns one for each output's name."""

    fn: Function
    specs: Sequence[InputSpec]
    output_names: Sequence[str]
    weight_names: Mapping[Variable, str]


def subject_of(model: Model | GraphModel) -> Subject:
    if not model.built:
        raise ExportError(f"{model.name} needs a tf.Input, or to be called on data")
    for layer in model._all_layers():
        if isinstance(layer, GraphModel):
            _refuse_eager_ops(layer)
        if isinstance(layer, RNN) and layer.stateful:
            raise ExportError(
                f"the layer {layer.name!r} is stateful, but an ONNX model keeps nothing between "
                "calls. Pass the states in with initial_state, and out with return_state."
            )
    return _of_graph(model) if isinstance(model, GraphModel) else _of_layers(model)


def _refuse_eager_ops(model: GraphModel) -> None:
    """A trace would show only the branches that its own inputs took."""
    definition = model._definition
    nodes = definition.reached([GraphFunction(definition.graph, (), model._outputs)])
    used = {node.op: graph_ops.entries.get(node.op) for _, node in nodes}
    eager = [name for name, op in used.items() if op and op.is_eager and name not in _HARMLESS_OPS]
    if eager:
        raise ExportError(
            "control flow, strings, tables and shapes that depend on data cannot be exported, and "
            f"the model has {', '.join(sorted(eager))}"
        )


def _refuse_computed_sizes(model: GraphModel) -> None:
    """A trace would refuse these too, but could not name them."""
    varying, readers = {port.node for port in model._required}, set()
    for node in model._definition.graph.needed(model._outputs):
        if (op := graph_ops.entries.get(node.op)) is None or op.is_shape_only:
            continue
        if any(node.inputs[at].node in varying for at in op.value_positions(node)):
            readers.add(node.op)
        if any(port.node in varying for port in node.inputs):
            varying.add(node.name)
    if readers:
        raise ExportError(
            f"the sizes or settings of {', '.join(sorted(readers))} depend on the inputs' values"
        )


def _of_layers(model: Model) -> Subject:
    def predict(*inputs: Tensor) -> list[Tensor]:
        return model._run(inputs, False)

    specs = [InputSpec.declared(x) for x in model.inputs]
    names = {variable: name for name, variable in named_weights(model)}
    return Subject(predict, specs, model._output_names(), names)


def _of_graph(model: GraphModel) -> Subject:
    def predict(*inputs: Tensor) -> list[Tensor]:
        return model._run("predict", inputs, model._outputs)

    _refuse_computed_sizes(model)
    specs = []
    for x in model._required_inputs():
        if x.shape is None:
            raise ExportError(f"the model's file does not say how many axes {x.name!r} has")
        specs.append(InputSpec(x.name, x.shape, x.dtype or "float32"))
    names = {x: name for name, x in model._weights.items() if isinstance(x, Variable)}
    return Subject(predict, specs, model._output_names(), names)
