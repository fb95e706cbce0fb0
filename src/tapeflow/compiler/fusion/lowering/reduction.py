"""Lowering of reductions. The work that feeds one is fused into its loop."""

import math
from functools import singledispatch

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.rules import EVERY, WIDE_FLOAT, WIDE_NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Reduction
from tapeflow.compiler.fusion.views import positions
from tapeflow.core.dtypes import INT32_MAX, Shape
from tapeflow.core.graph import Value
from tapeflow.kernels.checks import Axes, axis_indices


def reduce_last(
    schedule: Schedule, kind: str, source: Expression, count: int, divisor: int = 1
) -> Expression:
    """Reduce the last `count` axes of `source`."""
    rank = len(source.shape) - count
    flat = (*source.shape[:rank], math.prod(source.shape[rank:]))
    if all(view.reshaped(flat) for view in source.views()):
        source = source.with_views(flat, lambda view: view.reshaped(flat) or view)
    return reduced(schedule, Reduction(kind, source, divisor), rank)


@singledispatch
def reduced(schedule: Schedule, core: Reduction, rank: int) -> Expression:
    """Reduce all but the first `rank` axes."""
    return schedule.compute(core, core.source.shape[:rank], core.source.dtype)


def reduce_axes(
    schedule: Schedule, kind: str, x: Expression, axis: Axes, shape: Shape, divisor: int = 1
) -> Expression:
    """Reduce `x` over `axis`, and give the result `shape`."""
    axes = axis_indices(kind, axis, x.shape)
    if math.prod(x.shape[index] for index in axes) == 1:
        return schedule.reshaped(x, shape)
    # Straight to the result's shape, so that elementwise work on it is fused into the stage.
    order = (*(index for index in range(len(x.shape)) if index not in axes), *axes)
    moved = (*shape, *(x.shape[index] for index in axes))
    source = x.with_views(moved, lambda view: view.permuted(order).reshaped(moved) or view)
    return reduce_last(schedule, kind, source, len(axes), divisor)


@lowering("Sum", EVERY)
def total(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "sum", x.cast(out.dtype), axis, out.shape)


@lowering("Prod", WIDE_NUMERIC)
def product(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "product", x, axis, out.shape)


@lowering("Mean", WIDE_FLOAT)
def mean(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "sum", x, axis, out.shape, math.prod(x.shape) // out.size)


@lowering("Max", EVERY)
def largest(
    schedule: Schedule,
    out: Value,
    x: Expression,
    *,
    reduction_indices: Axes = None,
    keep_dims: bool = False,
) -> Expression:
    return reduce_axes(schedule, "max", _as_number(x), reduction_indices, out.shape).cast(x.dtype)


@lowering("Min", EVERY)
def smallest(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "min", _as_number(x), axis, out.shape).cast(x.dtype)


@lowering("ArgMax", EVERY)
def argmax(schedule: Schedule, out: Value, x: Expression, *, axis: int | None = None) -> Expression:
    return find_extreme(schedule, "max", x, axis or 0, out.shape)


@lowering("ArgMin", EVERY)
def argmin(schedule: Schedule, out: Value, x: Expression, *, axis: int | None = None) -> Expression:
    return find_extreme(schedule, "min", x, axis or 0, out.shape)


@lowering("All", ("bool",))
def every(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "min", x.cast("int32"), axis, out.shape).cast("bool")


@lowering("Any", ("bool",))
def some(
    schedule: Schedule, out: Value, x: Expression, *, axis: Axes = None, keep_dims: bool = False
) -> Expression:
    return reduce_axes(schedule, "max", x.cast("int32"), axis, out.shape).cast("bool")


@lowering("Softmax")
def softmax(schedule: Schedule, out: Value, logits: Expression, *, dim: int = -1) -> Expression:
    logits, axis = schedule.materialized(logits), dim % len(out.shape)
    shifted = logits.apply("subtract", _spread(schedule, "max", logits, axis))
    powers = schedule.materialized(shifted.apply("exp"))
    sums = _reduced(schedule, "sum", powers, axis)
    # One division for each row. A sum is between 1 and the length, so its inverse is normal.
    return powers.apply(
        "multiply", schedule.broadcast(sums.like(1).apply("divide", sums), out.shape)
    )


def first_match_candidates(x: Expression, extreme: Expression, index: Expression) -> Expression:
    """Return `index` where `x` holds the extreme (as any NaN does), and INT32_MAX elsewhere."""
    return x.compare("==", extreme).apply("or", x.compare("!=", x)).select(index, INT32_MAX)


def find_extreme(
    schedule: Schedule, kind: str, x: Expression, axis: int, shape: Shape
) -> Expression:
    x, axis = schedule.materialized(_as_number(x)), axis % len(x.shape)
    trailing = (1,) * (len(x.shape) - axis - 1)
    index = load(positions((x.shape[axis], *trailing)).broadcast(x.shape))
    candidates = first_match_candidates(x, _spread(schedule, kind, x, axis), index)
    return reduce_axes(schedule, "min", candidates, axis, shape)


def _as_number(x: Expression) -> Expression:
    return x.cast("int32") if x.dtype == "bool" else x


def _spread(schedule: Schedule, kind: str, x: Expression, axis: int) -> Expression:
    """Reduce one axis, and repeat the result along it."""
    return schedule.broadcast(_reduced(schedule, kind, x, axis), x.shape)


def _reduced(schedule: Schedule, kind: str, x: Expression, axis: int) -> Expression:
    return reduce_axes(schedule, kind, x, axis, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
