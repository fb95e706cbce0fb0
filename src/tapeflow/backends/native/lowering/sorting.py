"""Ranking and searching on a CPU."""

import math

from tapeflow.backends.native.codegen.sorting import SearchKernel, SortingKernel, sorting_space
from tapeflow.backends.native.lowering.routines import part_of, run_routine
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.sorting import first_positions, insertion_points
from tapeflow.core.dtypes import INT32_MAX

# Counting takes a vector for each key and each vector of keys. Up to this many, it beats radix.
_MOST_COUNTED_VECTORS = 1500
_MOST_TASKS = 16


def smallest_first(
    schedule: CpuSchedule, keys: Expression, wanted: int, largest: int = INT32_MAX
) -> Expression:
    """Return for each row how many keys were found, up to `wanted`, and then their positions."""
    (*batch, length), lanes = keys.shape, schedule.target.lanes
    rows, capacity = math.prod(batch), min(length, wanted + 16) + lanes
    is_counted = min(capacity, length) ** 2 <= _MOST_COUNTED_VECTORS * lanes
    if not is_counted:
        capacity = min(length, 3 * wanted) + lanes
    rows_per_task = math.ceil(rows / _MOST_TASKS)
    tasks = math.ceil(rows / rows_per_task)
    found = run_routine(
        schedule,
        SortingKernel(is_counted),
        [keys],
        (rows, length, wanted, capacity, largest, rows_per_task),
        rows * (wanted + 1) + tasks * sorting_space(capacity, lanes),
        tasks=tasks,
        cost=rows * (length + 32 * capacity),
    )
    table = load(part_of(schedule, found, 0, (rows, wanted + 1), (wanted + 1, 1)))
    return schedule.reshaped(table, (*batch, wanted + 1))


@first_positions.register
def _first_positions(schedule: CpuSchedule, keys: Expression, wanted: int) -> Expression:
    found = schedule.view(smallest_first(schedule, keys, wanted))
    return load(found.with_axes([*found.axes[:-1], (wanted, 1)], 1))


@insertion_points.register
def _insertion_points(
    schedule: CpuSchedule, rows: Expression, values: Expression, *, is_after_equals: bool = False
) -> Expression:
    (batch, length), count = rows.shape, values.shape[-1]
    tasks = batch * math.ceil(count / schedule.target.lanes)
    places = run_routine(
        schedule,
        SearchKernel(values.dtype, is_after_equals),
        [rows, values],
        (length, count),
        batch * count,
        tasks=tasks,
        cost=tasks * length.bit_length() * 30,
    )
    return schedule.reshaped(places, values.shape)
