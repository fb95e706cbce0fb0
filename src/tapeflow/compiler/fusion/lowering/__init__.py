"""From a graph's nodes to stages."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import NamedTuple

from tapeflow.backends.cpu.indices import REFUSE
from tapeflow.compiler.fusion.constants import Weight
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.complex_numbers import without_complex
from tapeflow.compiler.fusion.lowering.empty import lower_empty
from tapeflow.compiler.fusion.lowering.index_checks import refuse
from tapeflow.compiler.fusion.lowering.repeats import computed_once, lower_split
from tapeflow.compiler.fusion.origins import Origins, Pending
from tapeflow.compiler.fusion.schedule import LARGEST_EXPRESSION, Schedule
from tapeflow.compiler.fusion.stages import HostStage, Stage
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.discovery import import_modules_of
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import regroup_lists

import_modules_of(__name__)


class Lowered(NamedTuple):
    inputs: list[Buffer]
    stages: list[Stage | HostStage]
    outputs: list[Buffer]


def lower(schedule: Schedule, graph: Graph) -> Lowered:
    inputs = [Buffer(value.shape, value.dtype, is_external=True) for value in graph.inputs]
    weights = [
        Buffer(x.shape, x.dtype, constant=Weight(i, x.form)) for i, x in enumerate(graph.weights)
    ]
    given = [load(buffer.whole()) for buffer in (*inputs, *weights)]
    outputs = [schedule.export(y) for y in lower_nodes(schedule, graph, given)]
    schedule.run_checks()
    return Lowered(inputs, schedule.stages, outputs)


def lower_nodes(
    schedule: Schedule, graph: Graph, given: Sequence[Expression]
) -> Iterator[Expression]:
    """Add the graph's stages, given its inputs and weights. Yield its outputs."""
    graph = prepared(schedule, without_complex(graph))
    uses, values = graph.use_counts(), [*graph.inputs, *graph.weights]
    known = dict(zip(values, given, strict=True))
    for value in uses:
        if value.constant is not None:
            is_literal = value.size == 1 and value.dtype in schedule.rules.dtypes
            known[value] = (
                constant(value.constant._array().item(), value.dtype, value.shape)
                if is_literal
                else load(schedule.table(value.constant._array()))
            )
    inlined: dict[Value, Pending] = {}
    for node in graph.nodes:
        schedule.origins = Origins(node, [inlined[x] for x in node.inputs.values() if x in inlined])
        first_new = len(schedule.stages)
        for value, result in zip(node.outputs, lower_node(schedule, node, known), strict=True):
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


@singledispatch
def prepared(schedule: Schedule, graph: Graph) -> Graph:
    """Return the graph with the backend's own nodes in it, which its `lower_node` then meets."""
    return graph


@singledispatch
def lower_node(
    schedule: Schedule, node: Node, known: Mapping[Value, Expression]
) -> Sequence[Expression]:
    inputs = {key: known[value] for key, value in node.inputs.items()}
    if (
        schedule.rules.can_lower(node)
        and (split := lower_split(schedule, node, inputs)) is not None
    ):
        return [split]
    inputs = {key: schedule.reshaped(x, node.inputs[key].shape) for key, x in inputs.items()}
    if node.kernel is REFUSE:
        refuse(schedule, inputs["is_wrong"], inputs["values"], **node.attrs)
        return []
    if (settled := lower_empty(schedule, node, inputs)) is not None:
        return settled
    if not schedule.rules.can_lower(node):
        return schedule.call_host(node, list(inputs.values()))
    result = schedule.rules.rule_for(node)(
        schedule, node.outputs[0], **regroup_lists(inputs), **node.attrs
    )
    return result if isinstance(result, list) else [result]
