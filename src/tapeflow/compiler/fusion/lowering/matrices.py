"""Lowering of matrix products."""

from functools import singledispatch

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.reduction import reduce_last
from tapeflow.compiler.fusion.rules import NUMERIC, has_one_dtype, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Contraction
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Value
from tapeflow.core.varying import typical


@lowering("BatchMatMul", NUMERIC, has_one_dtype)
def matmul(
    schedule: Schedule,
    out: Value,
    a: Expression,
    b: Expression,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expression:
    left = _matrices(schedule.view(a), transpose_a)
    if out.shape[-2] == 1 and (dots := _with_each_key(schedule, left, b, transpose_b, out.shape)):
        return dots
    right = _matrices(schedule.view(b), transpose_b)
    batch = out.shape[:-2]
    right = right.broadcast((*batch, *right.shape[-2:]))
    if out.dtype == "int32":
        return _whole_products(schedule, left, right, out.shape)
    # Trailing batch axes that share one b count as more rows.
    own = max((axis + 1 for axis in range(len(batch)) if right.strides[axis]), default=0)
    right = right.with_axes([*right.axes[:own], *right.axes[-2:]])
    left = left.broadcast((*batch, *left.shape[-2:]))
    return multiplied(schedule, left, right, out.shape)


@singledispatch
def multiplied(schedule: Schedule, a: View, b: View, shape: Shape) -> Expression:
    """Multiply stacks of matrices. Batch axes that `b` lacks are more rows of `a`."""
    return contract(schedule, a, b, 1)


@singledispatch
def contract(schedule: Schedule, a: View, b: View, depth_rank: int) -> Expression:
    """Sum `a`, with axes (*batch, *rows, *depth), times `b`, with (*batch, *depth, columns)."""
    return schedule.compute(Contraction(a, b, depth_rank), (*a.shape[:-depth_rank], b.shape[-1]))


def _with_each_key(
    schedule: Schedule, query: View, b: Expression, is_transposed: bool, shape: Shape
) -> Expression | None:
    """Multiply one row by a stack of matrices whose columns lie in one piece, like a cache's keys.

    Each is read once, where a register tile would need a transposed copy first.
    """
    *outer, rows, columns = b.shape
    if not is_transposed:
        b = b.with_views((*outer, columns, rows), View.transposed)
    is_along = all(view.strides[-1] == 1 for view in b.views())
    is_stack = bool(outer) and any(view.buffer.constant is None for view in b.views())
    if not (is_along and is_stack and typical(b.shape[-1]) >= schedule.lanes):
        return None
    terms = (*shape[:-2], *b.shape[-2:])
    products = schedule.broadcast(b, terms) * load(query.broadcast(terms))
    return schedule.reshaped(reduce_last(schedule, "sum", products, 1), shape)


def _whole_products(schedule: Schedule, a: View, b: View, shape: Shape) -> Expression:
    """Integers have no register tile, so their products are a plain reduction."""
    terms = (*shape, a.shape[-1])
    rows = a.with_axes([*a.axes[:-1], (1, 0), a.axes[-1]]).broadcast(terms)
    columns = b.with_axes([*b.axes[:-2], (1, 0), b.axes[-1], b.axes[-2]]).broadcast(terms)
    return reduce_last(schedule, "sum", load(rows) * load(columns), 1)


def _matrices(view: View, is_transposed: bool) -> View:
    return view.transposed() if is_transposed else view
