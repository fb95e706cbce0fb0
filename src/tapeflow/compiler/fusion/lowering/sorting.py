"""Lowering of the kernels that rank and search."""

from functools import singledispatch

import numpy as np

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import fits_offsets, taken
from tapeflow.compiler.fusion.lowering.index_checks import refuse
from tapeflow.compiler.fusion.lowering.reduction import find_extreme
from tapeflow.compiler.fusion.rules import ANY, NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.graph import Value
from tapeflow.kernels.tokens import ABSENT, UNKNOWN_TOKEN, Vocabulary

_INFINITY_KEY, _NAN_KEY = 0x7F800000, 0x7FC00000


def rising_keys(x: Expression) -> Expression:
    """Return int32 keys in the order of `x`, where both zeros are equal, and NaN is largest."""
    if x.dtype != "float32":
        return x.cast("int32")
    # From the bits alone, since a GPU may take a subnormal number for 0.
    bits = x.apply("bits", dtype="int32")
    size = bits.apply("and", INT32_MAX)
    return (size <= _INFINITY_KEY).select((bits < 0).select(-size, size), _NAN_KEY)


@singledispatch
def first_positions(schedule: Schedule, keys: Expression, wanted: int) -> Expression:
    """Return where each row's `wanted` smallest keys are. Of equal ones, the earlier is first."""
    raise NotImplementedError(type(schedule).__name__)


@singledispatch
def insertion_points(
    schedule: Schedule, rows: Expression, values: Expression, *, is_after_equals: bool = False
) -> Expression:
    """Return how many items of a sorted row come before each of the values for that row."""
    raise NotImplementedError(type(schedule).__name__)


@lowering("TopK", ANY, fits_offsets)
def topk(
    schedule: Schedule, out: Value, x: Expression, *, k: int | None = 1, sorted: bool = True
) -> list[Expression]:
    x, last = schedule.materialized(x), len(x.shape) - 1
    if out.shape[-1] == 1:
        indices = schedule.materialized(find_extreme(schedule, "max", x, last, out.shape))
    else:
        indices = first_positions(schedule, ~rising_keys(x), out.shape[-1])
    return [taken(schedule, x, indices, last, last), indices]


@lowering("ArgSort", ANY, fits_offsets)
def argsort(schedule: Schedule, out: Value, x: Expression) -> Expression:
    return first_positions(schedule, rising_keys(x), x.shape[-1])


@lowering("SearchSorted", NUMERIC, fits_offsets)
def search_sorted(
    schedule: Schedule,
    out: Value,
    sorted_sequence: Expression,
    values: Expression,
    *,
    side: str | None = None,
) -> Expression:
    dtype = "float32" if "float32" in (sorted_sequence.dtype, values.dtype) else "int32"
    rows, wanted = sorted_sequence.cast(dtype), values.cast(dtype)
    return insertion_points(schedule, rows, wanted, is_after_equals=side == "right")


@lowering("LookUp", ("int32",), lambda node: len(node.attrs["vocabulary"]) > 0)
def look_up(
    schedule: Schedule, out: Value, keys: Expression, *, vocabulary: Vocabulary, is_strict: bool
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
    nearest = insertion_points(schedule, row, flat)
    is_known = taken(schedule, rising, nearest).compare("==", flat)
    found = schedule.materialized(is_known.select(taken(schedule, numbers, nearest), ABSENT))
    if is_strict:
        refuse(schedule, found < 0, flat, UNKNOWN_TOKEN, "ValueError")
    return schedule.reshaped(found, out.shape)
