"""Lowering of local response normalisation."""

from typing import Any

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.reduction import reduce_last
from tapeflow.compiler.fusion.rules import lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Value
from tapeflow.kernels.normalization import response_settings


@lowering("LRN", accepts=lambda node: bool(node.outputs[0].shape))
def local_response(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    radius, bias, alpha, beta = response_settings(**attrs)
    x, (*pixels, channels) = schedule.materialized(x), out.shape
    radius = min(radius, channels - 1)
    squares = schedule.padded(x.apply("square"), [*[(0, 0)] * len(pixels), (radius, radius)], 0)
    *outer, (_, step) = squares.axes
    nearby = load(squares.with_axes([*outer, (channels, step), (2 * radius + 1, step)]))
    base = reduce_last(schedule, "sum", nearby, 1).apply("multiply", alpha).apply("add", bias)
    return x.apply("multiply", base.apply("power", -beta))
