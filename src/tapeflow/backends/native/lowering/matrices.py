"""Lowering of matrix products."""

import math

from tapeflow.backends.native.expressions import Expression, load
from tapeflow.backends.native.fusion import Schedule
from tapeflow.backends.native.lowering.panels import packed, unpacked
from tapeflow.backends.native.lowering.reduction import combine_parts, largest_divisor, reduce_last
from tapeflow.backends.native.lowering.registry import NUMERIC, has_one_dtype, lowering
from tapeflow.backends.native.lowering.streaming import streamed
from tapeflow.backends.native.stages import Contraction
from tapeflow.backends.native.views import View, merged_axes
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Value
from tapeflow.core.varying import typical, varies

# A deep sum is cut into parts of at least this depth. Each part then stays in cache for all its
# tiles, threads have parts to share, and less rounding error builds up in float32.
_PART_DEPTH = 1024
_MOST_PARTIAL_SUMS = 1 << 20
# With a small result, parts cost little, and are made so that each has so many elements of `b`.
_SMALLEST_PART, _LARGEST_PART = 16 * 1024, 48 * 1024
# A vector of a dot product, summed in double precision, costs as much as this many in a tile.
_LANES_PER_DOT = 8


def contract(schedule: Schedule, a: View, b: View, depth_rank: int) -> Expression:
    """Sum `a`, with axes (*batch, *rows, *depth), times `b`, with (*batch, *depth, columns)."""
    if is_narrow(schedule, b) and len(b.shape) == depth_rank + 1:
        ((run, stride), *_) = reversed(
            merged_axes(a.shape[-depth_rank:], [a.strides[-depth_rank:]])
        )
        if stride == (1,) and typical(run) >= schedule.target.lanes:
            return _dot_products(schedule, a, b, depth_rank)
    if b.buffer.constant is None and b.shape[-1] > 1 and b.strides[-1] != 1:
        b = schedule.copy(load(b))
    row_rank, batch_rank = len(a.shape) - depth_rank, len(b.shape) - depth_rank - 1
    shape, depth = (*a.shape[:row_rank], b.shape[-1]), a.shape[row_rank:]
    outer = next((axis for axis, size in enumerate(depth) if size > 1), 0)
    sums = typical(math.prod(shape))
    most = min(typical(math.prod(depth)) // _PART_DEPTH, _MOST_PARTIAL_SUMS // sums)
    most = most if most >= 4 else 1
    if b.buffer.constant is None and 2 * sums <= _LARGEST_PART:
        part = min(max(16 * sums, _SMALLEST_PART), _LARGEST_PART)
        most = max(most, typical(math.prod(b.shape[batch_rank:])) // part // 4 * 4)
    parts = largest_divisor(depth[outer], most)
    if parts == 1:
        return schedule.compute(Contraction(a, b, depth_rank), shape)
    a, b = _cut(a, row_rank + outer, parts), _cut(b, batch_rank + outer, parts)
    partial = schedule.compute(Contraction(a, b, depth_rank), (parts, *shape))
    return combine_parts(schedule, "sum", partial)


def is_narrow(schedule: Schedule, b: View) -> bool:
    """Whether the columns would leave so much of a vector empty that the depth should fill it."""
    lanes = schedule.target.lanes
    if varies(b.shape[-1]):
        return False
    return b.shape[-1] * _LANES_PER_DOT <= lanes <= typical(math.prod(b.shape[:-1])) // 2


def _dot_products(schedule: Schedule, a: View, b: View, depth_rank: int) -> Expression:
    rows, depth = a.axes[:-depth_rank], a.axes[-depth_rank:]
    left = a.with_axes([*rows, (b.shape[-1], 0), *depth])
    right = schedule.copy(load(b.permuted((depth_rank, *range(depth_rank)))))
    products = load(left).apply("multiply", load(right.broadcast(left.shape)))
    return reduce_last(schedule, "sum", products, depth_rank)


def _cut(view: View, axis: int, parts: int) -> View:
    """Cut an axis into equal parts, and put the parts' axis first."""
    axes = view.axes
    size, stride = axes[axis]
    axes[axis] = (size // parts, stride)
    return view.with_axes([(parts, stride * size // parts), *axes])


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
    if (product := streamed(schedule, left, right, out.shape)) is not None:
        return product
    if operands := packed(schedule, left, right):
        return unpacked(schedule, contract(schedule, *operands, 1), out.shape)
    return contract(schedule, left, right, 1)


def _with_each_key(
    schedule: Schedule, query: View, b: Expression, is_transposed: bool, shape: Shape
) -> Expression | None:
    """Multiply one row by a stack of matrices whose columns lie in one piece, like a cache's keys.

    Each is read once, where a register tile would need a transposed copy first.
    """
    *outer, rows, columns = b.shape
    if not is_transposed:
        b = b.with_views((*outer, columns, rows), lambda view: _matrices(view, True))
    is_along = all(view.strides[-1] == 1 for view in b.views())
    is_stack = bool(outer) and any(view.buffer.constant is None for view in b.views())
    if not (is_along and is_stack and typical(b.shape[-1]) >= schedule.target.lanes):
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
    *batch, rows, columns = view.axes
    return view.with_axes([*batch, columns, rows]) if is_transposed else view
