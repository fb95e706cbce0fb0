"""Lowering of the kernels that rank and search."""

import math

import numpy as np

from tapeflow.backends.native.codegen.sorting import SearchKernel, SortingKernel, sorting_space
from tapeflow.backends.native.lowering.routines import part_of, run_routine
from tapeflow.backends.native.schedule import CpuSchedule, lowering
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import fits_offsets, taken
from tapeflow.compiler.fusion.lowering.index_checks import refuse
from tapeflow.compiler.fusion.lowering.reduction import find_extreme
from tapeflow.compiler.fusion.rules import ANY, NUMERIC
from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.graph import Value
from tapeflow.kernels.tokens import ABSENT, UNKNOWN_TOKEN, Vocabulary

# Counting takes a vector for each key and each vector of keys. Up to this many, it beats radix.
_MOST_COUNTED_VECTORS = 1500
_MOST_TASKS = 16
_NAN_KEY = 0x7FC00000


def rising_keys(x: Expression) -> Expression:
    """Return int32 keys in the order of `x`, where both zeros are equal, and NaN is largest."""
    if x.dtype != "float32":
        return x.cast("int32")
    size = x.apply("abs").apply("bits", dtype="int32")
    return x.compare("==", x).select((x < 0).select(-size, size), _NAN_KEY)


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


def _first_positions(schedule: CpuSchedule, keys: Expression, wanted: int) -> Expression:
    found = schedule.view(smallest_first(schedule, keys, wanted))
    return load(found.with_axes([*found.axes[:-1], (wanted, 1)], 1))


@lowering("TopK", ANY, fits_offsets)
def topk(
    schedule: CpuSchedule, out: Value, x: Expression, *, k: int | None = 1, sorted: bool = True
) -> list[Expression]:
    x, last = schedule.materialized(x), len(x.shape) - 1
    if out.shape[-1] == 1:
        indices = schedule.materialized(find_extreme(schedule, "max", x, last, out.shape))
    else:
        indices = _first_positions(schedule, ~rising_keys(x), out.shape[-1])
    return [taken(schedule, x, indices, last, last), indices]


@lowering("ArgSort", ANY, fits_offsets)
def argsort(schedule: CpuSchedule, out: Value, x: Expression) -> Expression:
    return _first_positions(schedule, rising_keys(x), x.shape[-1])


@lowering("SearchSorted", NUMERIC, fits_offsets)
def search_sorted(
    schedule: CpuSchedule,
    out: Value,
    sorted_sequence: Expression,
    values: Expression,
    *,
    side: str | None = None,
) -> Expression:
    dtype = "float32" if "float32" in (sorted_sequence.dtype, values.dtype) else "int32"
    (rows, length), count = sorted_sequence.shape, values.shape[-1]
    tasks = rows * math.ceil(count / schedule.target.lanes)
    places = run_routine(
        schedule,
        SearchKernel(dtype, side == "right"),
        [sorted_sequence.cast(dtype), values.cast(dtype)],
        (length, count),
        out.size,
        tasks=tasks,
        cost=tasks * length.bit_length() * 30,
    )
    return schedule.reshaped(places, out.shape)


@lowering("LookUp", ("int32",), lambda node: len(node.attrs["vocabulary"]) > 0)
def look_up(
    schedule: CpuSchedule, out: Value, keys: Expression, *, vocabulary: Vocabulary, is_strict: bool
) -> Expression:
    tokens = np.array(vocabulary.tokens, np.int64)
    order = np.argsort(tokens)
    # A token beyond int32 matches no key.
    positions = np.where(tokens[order] == tokens[order].astype(np.int32), order, ABSENT)
    order, positions = order[positions != ABSENT], positions[positions != ABSENT]
    rising, numbers = (
        load(schedule.table(np.append(x, last).astype(np.int32)))
        for x, last in ((tokens[order], INT32_MAX), (positions, ABSENT))
    )
    flat = schedule.materialized(schedule.reshaped(keys, (1, out.size)))
    row = schedule.reshaped(rising, (1, *rising.shape))
    nearest = search_sorted(schedule, Value(flat.shape, "int32"), row, flat)
    is_known = taken(schedule, rising, nearest).compare("==", flat)
    found = schedule.materialized(is_known.select(taken(schedule, numbers, nearest), ABSENT))
    if is_strict:
        refuse(schedule, found < 0, flat, UNKNOWN_TOKEN, "ValueError")
    return schedule.reshaped(found, out.shape)
