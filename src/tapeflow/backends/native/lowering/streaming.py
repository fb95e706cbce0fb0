"""Choosing the products that stream a large matrix which changes: see `codegen.streaming`."""

import math

from tapeflow.backends.native.codegen.streaming import tile_vectors
from tapeflow.backends.native.lowering.parts import DEEPEST_PART
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.backends.native.stages import Streaming
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Shape
from tapeflow.core.varying import varies

# Chosen on Adam steps of dense networks. A smaller matrix stays in cache; more rows repay packing.
_SMALLEST_STREAMED, _MOST_ROWS = 1 << 18, 256
# With a narrower matrix, threads would have too few strips or tiles to share.
_NARROWEST = 256
# Each tile of the large matrix meets all of the small one, which should stay in cache.
_LARGEST_PACKED = 1 << 17


def streamed(schedule: CpuSchedule, a: View, b: View, shape: Shape) -> Expression | None:
    """Return `a`, with axes (*rows, depth), times the matrix `b`, if it is such a product."""
    if len(b.shape) > 2 or schedule.is_generic or schedule.repeats > 1 or schedule.target.is_wasm:
        return None
    if a.buffer.constant is not None or b.buffer.constant is not None:
        return None
    rows, (depth, columns) = math.prod(a.shape[:-1]), b.shape
    if varies(rows, depth, columns) or (depth > DEEPEST_PART and b.strides[1] == 1):
        return None
    # Where many products share `b`, as in a recurrent layer, one packed copy serves them all.
    has_few_rows = schedule.rows_met[b] + rows <= _MOST_ROWS and 1 in b.strides
    if has_few_rows and _is_large(depth, columns):
        schedule.rows_met[b] += rows
        a = schedule.view(schedule.reshaped(load(a), (rows, depth)))
        if b.strides[1] == 1:
            product = schedule.compute(Streaming(_by_rows(schedule, a), b), (rows, columns))
        else:
            transposed = _in_parts(schedule, b.permuted((1, 0)), a.permuted((1, 0)))
            product = schedule.permuted(transposed, (1, 0))
        return schedule.reshaped(product, shape)
    is_gradient = len(a.shape) == 2 and a.strides[0] == 1
    if is_gradient and depth <= _MOST_ROWS and _is_large(rows, columns):
        return schedule.reshaped(_tall(schedule, _by_rows(schedule, a), b), shape)
    return None


def _is_large(rows: int, columns: int) -> bool:
    return rows * columns >= _SMALLEST_STREAMED and min(rows, columns) >= _NARROWEST


def _by_rows(schedule: CpuSchedule, a: View) -> View:
    return a if a.strides[1] == 1 or a.shape[1] == 1 else schedule.copy(load(a))


def _in_parts(schedule: CpuSchedule, a: View, b: View) -> Expression:
    """Cut a long depth into parts. Each part's epilogue adds those before it."""
    depth = b.shape[0]
    size = math.ceil(depth / math.ceil(math.prod(b.shape) / _LARGEST_PACKED))
    first, *others = (slice(start, start + size) for start in range(0, depth, size))
    total = _tall(schedule, a.sliced(slice(None), first), b.sliced(first))
    for cut in others:
        earlier = schedule.materialized(total)
        total = earlier + _tall(schedule, a.sliced(slice(None), cut), b.sliced(cut))
    return total


def _tall(schedule: CpuSchedule, a: View, b: View) -> Expression:
    depth, columns = b.shape
    width = tile_vectors(columns, schedule.target) * schedule.target.lanes
    panels = Buffer((math.ceil(columns / width), depth, width), "float32").whole()
    (whole, rest), (down, across) = divmod(columns, width), b.strides
    source = b.with_axes([(whole, width * across), (depth, down), (width, across)])
    schedule.store(panels.sliced(slice(whole)), load(source))
    edge = b.with_axes([(1, 0), (depth, down), (rest, across)], whole * width * across)
    schedule.store(panels.sliced(slice(whole, None), slice(None), slice(rest)), load(edge))
    return schedule.compute(Streaming(a, panels), (a.shape[0], columns))
