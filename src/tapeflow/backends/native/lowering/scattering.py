"""Writing and adding rows at given indices on a CPU."""

import math

from tapeflow.backends.native.codegen.scattering import ScatterKernel, WideSumKernel
from tapeflow.backends.native.lowering.routines import part_of, run_routine
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.backends.native.stages import Linking, SegmentSum
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.scattering import overwritten, segment_sums

# Lanes run along a row, so a narrower one would leave most of them idle.
_NARROWEST_ROW = 8


@segment_sums.register
def _sum_rows(schedule: CpuSchedule, x: Expression, ids: Expression, segments: int) -> Expression:
    count = math.prod(ids.shape)
    width = math.prod(x.shape) // count
    # Floats that crowd into few segments are summed in double precision, as on `cpu`.
    if x.dtype == "int32" or (width < _NARROWEST_ROW and count <= segments):
        return _written(schedule, constant(0, x.dtype, (segments, width)), ids, x, adds=True)
    if width < _NARROWEST_ROW:
        size = segments * width
        length = 3 * size + schedule.target.lanes
        sums = run_routine(
            schedule, WideSumKernel(), (ids, x), (size, count, width), length, x.dtype
        )
        return load(part_of(schedule, sums, 0, (segments, width), (width, 1)))
    flat = schedule.view(schedule.reshaped(ids, (count,)))
    links = schedule.view(schedule.compute(Linking(flat), (segments + count,), "int32"))
    rows = schedule.view(schedule.reshaped(x, (count, width)))
    return schedule.compute(SegmentSum(rows, links), (segments, width))


@overwritten.register
def _written(
    schedule: CpuSchedule,
    base: Expression,
    ids: Expression,
    rows: Expression,
    *,
    adds: bool = False,
) -> Expression:
    size, count = math.prod(base.shape), math.prod(ids.shape)
    width, dtype = math.prod(rows.shape) // count, "int32" if base.dtype == "bool" else base.dtype
    kernel = ScatterKernel(dtype, adds, width < _NARROWEST_ROW)
    inputs = base.cast(dtype), ids, rows.cast(dtype)
    result = run_routine(schedule, kernel, inputs, (size, count, width), size, dtype)
    return schedule.reshaped(result, base.shape).cast(base.dtype)
