"""Gathering from a weight that stays in the narrow numbers of its file."""

import math

from tapeflow.backends.native.narrow import narrow_view
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import looked_up, lookup_source, taken
from tapeflow.core.dtypes import INT32_MAX


@taken.register
def _taken(
    schedule: CpuSchedule, x: Expression, indices: Expression, axis: int = 0, shared: int = 0
) -> Expression:
    narrow = x.view and narrow_view(x.view, schedule.target)
    if narrow is None or math.prod(narrow.stored.buffer.shape) > INT32_MAX:
        return looked_up(schedule, lookup_source(schedule, x), indices, axis, shared)
    shape = (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :])
    operands = [
        looked_up(schedule, view, indices, axis, shared)
        if any(view.strides)
        else load(view.with_axes([(size, 0) for size in shape]))
        for view in narrow.operands
    ]
    stored = looked_up(schedule, narrow.stored, indices, axis, shared)
    return narrow.widened(stored, operands, x.dtype)
