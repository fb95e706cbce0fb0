"""From a graph's nodes to stages."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tapeflow.backends.cpu.indices import REFUSE
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.constants import Constant, Weight
from tapeflow.backends.native.expressions import Expression, constant, load
from tapeflow.backends.native.fusion import LARGEST_EXPRESSION, Schedule
from tapeflow.backends.native.lowering.attention import attend
from tapeflow.backends.native.lowering.attention_regions import ATTENTION, with_fused_attention
from tapeflow.backends.native.lowering.complex_numbers import without_complex
from tapeflow.backends.native.lowering.empty import lower_empty
from tapeflow.backends.native.lowering.index_checks import refuse
from tapeflow.backends.native.lowering.patches import PATCH, patch, with_patches
from tapeflow.backends.native.lowering.registry import EVERY, can_lower, is_native_control, rule_for
from tapeflow.backends.native.lowering.repeats import computed_once, lower_split
from tapeflow.backends.native.origins import Origins, Pending
from tapeflow.backends.native.stages import HostStage, Stage
from tapeflow.backends.native.views import Buffer
from tapeflow.core.discovery import import_modules_of
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import regroup_lists

__all__ = ["can_lower", "lower_body", "lower_graph"]

import_modules_of(__name__)


def lower_graph(
    graph: Graph, target: Target, *, is_generic: bool = False
) -> tuple[list[Buffer], list[Stage | HostStage], list[Buffer]]:
    """Return the buffers of the graph's inputs, its stages, and the buffers of its outputs."""
    schedule = Schedule(target, is_generic=is_generic)
    inputs = [Buffer(value.shape, value.dtype, is_external=True) for value in graph.inputs]
    weights = [
        Buffer(x.shape, x.dtype, constant=Weight(i, x.form)) for i, x in enumerate(graph.weights)
    ]
    outputs = [schedule.export(y) for y in _lower_nodes(schedule, graph, inputs + weights)]
    schedule.run_checks()
    return inputs, schedule.stages, outputs


def lower_body(
    graph: Graph, target: Target, constants: Mapping[Value, Constant], repeats: int
) -> tuple[list[Buffer], list[Stage | HostStage], list[Buffer]]:
    """Like `lower_graph`, but some inputs are constants, and each output gets its own buffer."""
    schedule = Schedule(target, repeats=repeats)
    inputs = [Buffer(x.shape, x.dtype, x not in constants, constants.get(x)) for x in graph.inputs]
    outputs: list[Buffer] = []
    for y in _lower_nodes(schedule, graph, inputs):
        buffer = y.view and y.view.buffer
        is_taken = buffer and (buffer.constant is not None or buffer in (*inputs, *outputs))
        outputs.append(schedule.export(y, copies=bool(is_taken)))
    schedule.run_checks()
    return inputs, schedule.stages, outputs


def _lower_nodes(schedule: Schedule, graph: Graph, given: list[Buffer]) -> Iterator[Expression]:
    """Add the graph's stages, given the buffers of its inputs and weights. Yield its outputs."""
    graph = with_fused_attention(without_complex(with_patches(graph)))
    uses, values = graph.use_counts(), [*graph.inputs, *graph.weights]
    known = {value: load(buffer.whole()) for value, buffer in zip(values, given, strict=True)}
    for value in uses:
        if value.constant is not None:
            is_literal = value.size == 1 and value.dtype in EVERY
            known[value] = (
                constant(value.constant._array().item(), value.dtype, value.shape)
                if is_literal
                else load(schedule.table(value.constant._array()))
            )
    inlined: dict[Value, Pending] = {}
    for node in graph.nodes:
        schedule.origins = Origins(node, [inlined[x] for x in node.inputs.values() if x in inlined])
        first_new = len(schedule.stages)
        for value, result in zip(node.outputs, _lower(schedule, node, known), strict=True):
            assert (math.prod(result.shape), result.dtype) == (value.size, value.dtype), node.op
            result = computed_once(schedule, result)
            is_inlined = uses[value] <= 1 and result.node_count <= LARGEST_EXPRESSION
            known[value] = (
                result if is_inlined or _is_scaling(result) else schedule.materialized(result)
            )
            if known[value].arguments:
                inlined[value] = schedule.origins.pending(known[value])
        schedule.origins.claim_copies(schedule.stages[first_new:])
    for value in graph.outputs:
        schedule.origins = Origins(None, [inlined[value]] if value in inlined else [])
        yield schedule.reshaped(known[value], value.shape)


def _is_scaling(expression: Expression) -> bool:
    """Whether it is a stored tensor times a number, which is cheaper to redo than to store."""
    ops = sorted(argument.op for argument in expression.arguments)
    is_dense = all(view == view.buffer.whole() for view in expression.views())
    return expression.op == "multiply" and ops == ["constant", "load"] and is_dense


def _lower(schedule: Schedule, node: Node, known: dict[Value, Expression]) -> Sequence[Expression]:
    if node.kernel is ATTENTION:
        given = {x: schedule.reshaped(known[x], x.shape) for x in node.inputs.values()}
        return attend(schedule, node.attrs["part"], given)
    inputs = {key: known[value] for key, value in node.inputs.items()}
    if can_lower(node) and (split := lower_split(schedule, node, inputs)) is not None:
        return [split]
    inputs = {key: schedule.reshaped(x, node.inputs[key].shape) for key, x in inputs.items()}
    if node.kernel is REFUSE:
        refuse(schedule, inputs["is_wrong"], inputs["values"], **node.attrs)
        return []
    if node.kernel is PATCH:
        return [patch(schedule, **regroup_lists(inputs), **node.attrs)]
    if (settled := lower_empty(schedule, node, inputs)) is not None:
        return settled
    if is_native_control(node):
        # A wrong value might keep a loop from ending.
        if node.op == "While":
            schedule.run_checks()
        return schedule.call_control(node, list(inputs.values()))
    if not can_lower(node):
        return schedule.call_host(node, list(inputs.values()))
    result = rule_for(node)(schedule, node.outputs[0], **regroup_lists(inputs), **node.attrs)
    return result if isinstance(result, list) else [result]
