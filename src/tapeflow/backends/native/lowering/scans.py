"""Lowering of running sums and products."""

import math
from functools import partial

from tapeflow.backends.native.codegen.scans import ScanKernel
from tapeflow.backends.native.lowering.routines import run_routine
from tapeflow.backends.native.schedule import CpuSchedule, lowering
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.rules import NUMERIC
from tapeflow.core.graph import Value

# Each sum waits for the one before.
_STEP_COST = 4


def _scan(
    is_product: bool,
    schedule: CpuSchedule,
    out: Value,
    x: Expression,
    *,
    axis: int | None = 0,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expression:
    axis = (axis or 0) % len(x.shape)
    length, columns = x.shape[axis], math.prod(x.shape[axis + 1 :])
    first, step = ((length - 1) * columns, -columns) if reverse else (0, columns)
    tasks = math.prod(x.shape[:axis]) * math.ceil(columns / schedule.target.lanes)
    kernel = ScanKernel(x.dtype, is_product, bool(exclusive), columns == 1)
    sizes, cost = (length, columns, first, step), tasks * length * _STEP_COST
    totals = run_routine(schedule, kernel, [x], sizes, out.size, x.dtype, tasks=tasks, cost=cost)
    return schedule.reshaped(totals, out.shape)


lowering("Cumsum", NUMERIC)(partial(_scan, False))
lowering("Cumprod", NUMERIC)(partial(_scan, True))
