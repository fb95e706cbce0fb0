"""Elementwise work on repeated values, done without writing the repeats out.

No strides describe a tiled axis, but they do describe it as two: the copy and the position. So a
tiled tensor keeps those split axes, and passes them on through elementwise work, until some other
kernel needs its true shape.
"""

from collections.abc import Mapping

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.maths.operations import COSTS
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import merged_axes
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import InputKey, regroup_lists


def merged_if_free(schedule: Schedule, split: Expression, shape: Shape) -> Expression:
    """Give an expression its true shape, unless that takes a copy that is worth avoiding."""
    axes = merged_axes(split.shape, [view.strides for view in split.views()])
    if _can_view(split, shape) or axes[-1][0] < schedule.lanes:
        return schedule.reshaped(split, shape)
    return split


def lower_split(
    schedule: Schedule, node: Node, inputs: Mapping[InputKey, Expression]
) -> Expression | None:
    """Lower a node in the split axes of one of its inputs, if it has such a one and can."""
    out = node.outputs[0]
    split = {key: x for key, x in inputs.items() if x.shape != node.inputs[key].shape}
    if not split or any(node.inputs[key].size != out.size for key in split):
        return None
    first, *others = split.values()
    if node.op == "Reshape":
        return merged_if_free(schedule, first, out.shape)
    if not schedule.rules.is_elementwise(node) or any(
        other.shape != first.shape for other in others
    ):
        return None
    rest = {key: schedule.broadcast(x, out.shape) for key, x in inputs.items() if key not in split}
    if not all(_can_view(x, first.shape) for x in rest.values()):
        return None
    alike = split | {key: schedule.reshaped(x, first.shape) for key, x in rest.items()}
    result = schedule.rules.rule_for(node)(
        schedule, Value(first.shape, out.dtype), **regroup_lists(alike), **node.attrs
    )
    assert isinstance(result, Expression)
    return result


def computed_once(schedule: Schedule, expression: Expression) -> Expression:
    """Compute a costly function of repeated values before repeating them."""
    if expression.op not in COSTS:
        return expression
    strides = zip(*(view.strides for view in expression.views()), strict=True)
    shape = tuple(size if any(s) else 1 for size, s in zip(expression.shape, strides, strict=False))
    if len(shape) != len(expression.shape) or shape == expression.shape:
        return expression
    once = expression.with_views(shape, lambda view: view.sliced(*map(slice, shape)))
    return schedule.broadcast(once, expression.shape)


def _can_view(expression: Expression, shape: Shape) -> bool:
    return all(view.reshaped(shape) is not None for view in expression.views())
