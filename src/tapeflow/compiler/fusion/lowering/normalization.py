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
    x = schedule.materialized(x)
    base = nearby_sum(schedule, x.apply("square"), radius) * alpha + bias
    return x * base.apply("power", -beta)


def nearby_sum(schedule: Schedule, x: Expression, radius: int) -> Expression:
    """Sum the channels within `radius` of each."""
    *pixels, channels = x.shape
    radius = min(radius, channels - 1)
    padded = schedule.padded(x, [*[(0, 0)] * len(pixels), (radius, radius)], 0)
    *outer, (_, step) = padded.axes
    nearby = load(padded.with_axes([*outer, (channels, step), (2 * radius + 1, step)]))
    return reduce_last(schedule, "sum", nearby, 1)
