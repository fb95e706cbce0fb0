"""Lowering of the kernels that cut a signal into frames, and add frames up again."""

import math

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.reduction import reduce_last
from tapeflow.compiler.fusion.lowering.striding import sliced
from tapeflow.compiler.fusion.rules import ANY, NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Value


@lowering("Frame", ANY)
def frame(
    schedule: Schedule, out: Value, x: Expression, *, frame_length: int, frame_step: int
) -> Expression:
    signal = schedule.view(x)
    *batch, (_, stride) = signal.axes
    frames = [(out.shape[-2], frame_step * stride), (frame_length, stride)]
    return load(signal.with_axes([*batch, *frames]))


@lowering("FrameGrad", NUMERIC)
def overlap_and_add(
    schedule: Schedule, out: Value, dy: Expression, *, signal_length: int, frame_step: int
) -> Expression:
    """Each step's worth of the signal is the sum of one piece from each of a few frames."""
    *batch, count, length = dy.shape
    pieces, steps = math.ceil(length / frame_step), math.ceil(signal_length / frame_step)
    margins = [(pieces - 1, max(steps - count, 0)), (0, pieces * frame_step - length)]
    frames = schedule.padded(dy, [*((0, 0) for _ in batch), *margins], 0)
    *outer, (_, row), (_, column) = frames.axes
    axes = [*outer, (steps, row), (frame_step, column), (pieces, frame_step * column - row)]
    sums = reduce_last(schedule, "sum", load(frames.with_axes(axes, (pieces - 1) * row)), 1)
    whole = schedule.reshaped(sums, (*batch, steps * frame_step))
    return sliced(schedule, whole, [*(slice(None) for _ in batch), slice(signal_length)])
