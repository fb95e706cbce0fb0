"""What a GPU lowers in its own way. `fusion.lowering` has the rules of every backend."""

import math
from collections.abc import Sequence

from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering import lower_nodes
from tapeflow.compiler.fusion.lowering.gathering import taken
from tapeflow.compiler.fusion.lowering.index_checks import first_wrong
from tapeflow.compiler.fusion.lowering.reduction import reduce_axes
from tapeflow.compiler.fusion.rules import ANY, SHARED_RULES, Rules
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, positions
from tapeflow.core.graph import Graph, Node, Value

GPU_RULES = Rules(ANY, SHARED_RULES)
# Lowering takes about a second for so many nodes. A longer scan runs in several submissions.
_MOST_UNROLLED_NODES = 8192


class GpuSchedule(Schedule):
    def __init__(self) -> None:
        super().__init__(GPU_RULES, LANES)

    def export(self, expression: Expression, *, copies: bool = False) -> Buffer:
        """A result shares its buffer with one that has the same elements in another shape."""
        view = expression.view
        is_all = view is not None and math.prod(view.shape) == math.prod(view.buffer.shape)
        if view is not None and is_all and view == view.buffer.whole().reshaped(view.shape):
            expression = load(view.buffer.whole())
        return super().export(expression, copies=copies)


def _is_short(node: Node) -> bool:
    return bool(node.attrs["length"] * len(node.attrs["body"].nodes) <= _MOST_UNROLLED_NODES)


@GPU_RULES.register("Scan", ANY, _is_short)
def scan(
    schedule: Schedule,
    out: Value,
    carries: Sequence[Expression] = (),
    sequences: Sequence[Expression] = (),
    captured: Sequence[Expression] = (),
    *,
    body: Graph,
    length: int,
    reverse: bool | None = False,
) -> list[Expression]:
    """A queue has no loops, so the steps are written out. They share their shaders."""
    count, fixed = len(carries), list(map(schedule.materialized, captured))
    read = list(map(schedule.view, sequences))
    stacks = [Buffer((length, *y.shape), y.dtype).whole() for y in body.outputs[count:]]
    for step in range(length)[:: -1 if reverse else 1]:
        items = [load(x.with_axes(x.axes[1:], step * x.strides[0])) for x in read]
        given = [*map(schedule.materialized, carries), *items, *fixed]
        outputs = list(lower_nodes(schedule, body, given))
        carries = outputs[:count]
        for stack, y in zip(stacks, outputs[count:], strict=True):
            schedule.store(stack.with_axes(stack.axes[1:], step * stack.strides[0]), y)
    return [*carries, *map(load, stacks)]


@first_wrong.register
def _first_wrong(
    schedule: GpuSchedule, is_wrong: Expression, values: Expression, count: int, depth: int
) -> Expression:
    places = is_wrong.select(load(positions(is_wrong.shape)), count)
    first = schedule.materialized(reduce_axes(schedule, "min", places, None, (1,)))
    rows = schedule.reshaped(values, (count, depth))
    row = taken(schedule, rows, first.apply("minimum", count - 1))
    report = Buffer((1 + depth,), "int32").whole()
    schedule.store(report.sliced(slice(1)), (first < count).cast("int32"))
    schedule.store(report.sliced(slice(1, None)), schedule.reshaped(row, (depth,)))
    return load(report)
