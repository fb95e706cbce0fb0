"""Lowering of the kernels that write, add or count at given indices.

A row whose index is out of range is left out: see `index_checks`.
"""

import math
from collections.abc import Sequence
from functools import singledispatch

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.index_checks import checked_offsets, refuse
from tapeflow.compiler.fusion.lowering.reduction import reduce_axes
from tapeflow.compiler.fusion.rules import ANY, NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, positions
from tapeflow.core.dtypes import INT32_MAX, Shape
from tapeflow.core.graph import Node, Value

_LEFT_OUT = -1
_INDICES = ("indices", "sparse_indices", "segment_ids")


@singledispatch
def segment_sums(schedule: Schedule, x: Expression, ids: Expression, segments: int) -> Expression:
    """Return a matrix with the sum of each segment's rows. A negative id is in none."""
    raise NotImplementedError(type(schedule).__name__)


@singledispatch
def overwritten(
    schedule: Schedule, base: Expression, ids: Expression, rows: Expression
) -> Expression:
    """Return `base` with the rows at their ids, of which the last counts, and no negative one."""
    raise NotImplementedError(type(schedule).__name__)


def _has_plain_indices(node: Node) -> bool:
    fits = all(x.size <= INT32_MAX for x in (*node.inputs.values(), *node.outputs))
    return fits and all(x.dtype == "int32" for key, x in node.inputs.items() if key in _INDICES)


@lowering("ScatterNd", ANY, _has_plain_indices)
def scatter_nd(
    schedule: Schedule,
    out: Value,
    indices: Expression,
    updates: Expression,
    *,
    shape: Sequence[int],
) -> Expression:
    ids, count = _positions(schedule, "scatter_nd", indices, out.shape)
    return schedule.reshaped(_sum_rows(schedule, updates, ids, count), out.shape).cast(out.dtype)


@lowering("UnsortedSegmentSum", ANY, _has_plain_indices)
def segment_sum(
    schedule: Schedule, out: Value, x: Expression, segment_ids: Expression, *, num_segments: int
) -> Expression:
    ids, count = schedule.materialized(segment_ids), out.shape[0]
    message = f"unsorted_segment_sum: segment id {{0}} is out of range for size {count}"
    refuse(schedule, ids >= count, ids, message)
    sums = _sum_rows(schedule, x, (ids < count).select(ids, _LEFT_OUT), count)
    return schedule.reshaped(sums, out.shape)


@lowering("TensorScatterUpdate", ANY, _has_plain_indices)
def scatter_update(
    schedule: Schedule, out: Value, tensor: Expression, indices: Expression, updates: Expression
) -> Expression:
    ids, _ = _positions(schedule, "tensor_scatter_update", indices, out.shape)
    return overwritten(schedule, tensor.cast(out.dtype), ids, updates.cast(out.dtype))


@lowering("SparseToDense", ANY, _has_plain_indices)
def sparse_to_dense(
    schedule: Schedule,
    out: Value,
    sparse_indices: Expression,
    sparse_values: Expression,
    default_value: Expression,
    *,
    output_shape: Sequence[int],
) -> Expression:
    count = (*sparse_indices.shape, 1)[0]
    coordinates = schedule.reshaped(sparse_indices, (count, len(out.shape)))
    ids, _ = _positions(schedule, "sparse_to_dense", coordinates, out.shape)
    background = schedule.broadcast(default_value.cast(out.dtype), out.shape)
    values = schedule.broadcast(sparse_values.cast(out.dtype), (count,))
    return overwritten(schedule, background, ids, values)


def _counts_integers(node: Node) -> bool:
    return node.inputs["x"].dtype == "int32" and node.inputs["x"].size > 0


@lowering("Bincount", NUMERIC, _counts_integers, takes_empty=True)
def bincount(
    schedule: Schedule, out: Value, x: Expression, weights: Expression, *, size: int
) -> Expression:
    return _counts(schedule, "bincount", out, x, None if 0 in weights.shape else weights)


@lowering("DenseBincount", NUMERIC, _counts_integers, takes_empty=True)
def dense_bincount(
    schedule: Schedule,
    out: Value,
    x: Expression,
    weights: Expression,
    *,
    size: int,
    binary_output: bool = False,
) -> Expression:
    is_plain = binary_output or 0 in weights.shape
    counts = _counts(schedule, "dense_bincount", out, x, None if is_plain else weights)
    return counts.apply("minimum", 1) if binary_output else counts


def _counts(
    schedule: Schedule, op: str, out: Value, x: Expression, weights: Expression | None
) -> Expression:
    size, rows = out.shape[-1], math.prod(out.shape[:-1])
    x = schedule.materialized(schedule.reshaped(x, (rows, math.prod(x.shape) // rows)))
    lowest = schedule.materialized(reduce_axes(schedule, "min", x, None, (1,)))
    refuse(
        schedule,
        lowest < 0,
        lowest,
        f"{op}: x must hold no negative value, got {{0}}",
        "ValueError",
    )
    starts = load(positions((rows, 1)).broadcast(x.shape)) * size
    bins = ((x >= 0) & (x < size)).select(x + starts, _LEFT_OUT)
    sums = _sum_rows(schedule, weights or x.like(1), bins, out.size)
    return schedule.reshaped(sums, out.shape).cast(out.dtype)


def _positions(
    schedule: Schedule, op: str, indices: Expression, shape: Shape
) -> tuple[Expression, int]:
    """Return the row that each index names, of the rows that the indexed axes merge into."""
    if len(indices.shape) == 1:
        indices = schedule.reshaped(indices, (*indices.shape, 1))
    indexed = Buffer(shape[: indices.shape[-1]], "int32").whole()
    is_inside, offsets = checked_offsets(
        schedule, op, schedule.materialized(indices), indexed.shape, indexed.strides
    )
    return is_inside.select(offsets, _LEFT_OUT), math.prod(indexed.shape)


def _sum_rows(schedule: Schedule, x: Expression, ids: Expression, segments: int) -> Expression:
    """Bools are counted."""
    return segment_sums(schedule, x.cast("int32") if x.dtype == "bool" else x, ids, segments)
