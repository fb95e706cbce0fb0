"""What a CPU lowers in its own way. `fusion.lowering` has the rules of every backend."""

from collections.abc import Mapping, Sequence

from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.lowering.attention import attend
from tapeflow.backends.native.lowering.attention_regions import ATTENTION, with_fused_attention
from tapeflow.backends.native.lowering.patches import PATCH, patch, with_patches
from tapeflow.backends.native.schedule import CPU_RULES, CpuSchedule
from tapeflow.compiler.fusion.constants import Constant
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering import Lowered, lower, lower_node, lower_nodes, prepared
from tapeflow.compiler.fusion.rules import EVERY
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.discovery import import_modules_of
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import regroup_lists

import_modules_of(__name__)
can_lower = CPU_RULES.can_lower


def lower_graph(graph: Graph, target: Target, *, is_generic: bool = False) -> Lowered:
    return lower(CpuSchedule(target, is_generic=is_generic), graph)


def lower_body(
    graph: Graph, target: Target, constants: Mapping[Value, Constant], repeats: int
) -> Lowered:
    """Like `lower_graph`, but some inputs are constants, and each output gets its own buffer."""
    schedule = CpuSchedule(target, repeats=repeats)
    inputs = [Buffer(x.shape, x.dtype, x not in constants, constants.get(x)) for x in graph.inputs]
    outputs: list[Buffer] = []
    for y in lower_nodes(schedule, graph, [load(x.whole()) for x in inputs]):
        buffer = y.view and y.view.buffer
        is_taken = buffer and (buffer.constant is not None or buffer in (*inputs, *outputs))
        outputs.append(schedule.export(y, copies=bool(is_taken)))
    schedule.run_checks()
    return Lowered(inputs, schedule.stages, outputs)


@prepared.register
def _with_own_nodes(schedule: CpuSchedule, graph: Graph) -> Graph:
    return with_fused_attention(with_patches(graph))


@lower_node.register
def _lower_own_node(
    schedule: CpuSchedule, node: Node, known: Mapping[Value, Expression]
) -> Sequence[Expression]:
    if not (node.kernel is ATTENTION or node.kernel is PATCH or _is_native_control(node)):
        return lower_node.dispatch(Schedule)(schedule, node, known)
    given = {x: schedule.reshaped(known[x], x.shape) for x in node.inputs.values()}
    if node.kernel is ATTENTION:
        return attend(schedule, node.attrs["part"], given)
    inputs = {key: given[x] for key, x in node.inputs.items()}
    if node.kernel is PATCH:
        return [patch(schedule, **regroup_lists(inputs), **node.attrs)]
    # A wrong value might keep a loop from ending.
    if node.op == "While":
        schedule.run_checks()
    return schedule.call_control(node, list(inputs.values()))


def _is_native_control(node: Node) -> bool:
    """Whether it is a loop or a branch that can keep all its values in the arena."""
    if node.op not in ("Scan", "While", "Cond") or node.attrs.get("length") == 0:
        return False
    inner = (y for body in node.bodies.values() for call in body.nodes for y in call.outputs)
    outer = (*node.inputs.values(), *node.outputs)
    return all(x.dtype in EVERY for x in outer) and all(y.dtype != "string" for y in inner)
