"""Running sums and products on a CPU."""

import math

from tapeflow.backends.native.codegen.scans import ScanKernel
from tapeflow.backends.native.lowering.routines import run_routine
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.scans import Accumulation, accumulated

# Each sum waits for the one before.
_STEP_COST = 4


@accumulated.register
def _accumulated(schedule: CpuSchedule, x: Expression, how: Accumulation) -> Expression:
    length, columns = x.shape[how.axis], math.prod(x.shape[how.axis + 1 :])
    first, step = ((length - 1) * columns, -columns) if how.is_reversed else (0, columns)
    tasks = math.prod(x.shape[: how.axis]) * math.ceil(columns / schedule.target.lanes)
    kernel = ScanKernel(x.dtype, how.is_product, how.is_exclusive, columns == 1)
    sizes, cost = (length, columns, first, step), tasks * length * _STEP_COST
    size = math.prod(x.shape)
    totals = run_routine(schedule, kernel, [x], sizes, size, x.dtype, tasks=tasks, cost=cost)
    return schedule.reshaped(totals, x.shape)
