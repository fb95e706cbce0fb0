"""Packing the operands of a matrix product that change from call to call.

A tile walks down a few columns of `b`. Where rows are long, no prefetcher follows that, and the
lines may all fall into a small part of each cache. So `b` is copied into panels one tile wide,
which then serve as the product's batches. A transposed `a` is copied into strips likewise.
"""

import math

from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.lowering.parts import largest_divisor
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import Shape
from tapeflow.core.varying import varies

# The constants were chosen on the training steps of the MLP, the LSTM and the transformer.
# A copy pays if it has this many elements, and meets this many rows or columns of the other side.
_SMALLEST_COPIED, _FEWEST_MET = 1 << 15, 128
# Rows that meet every panel in turn, and stay in the second-level cache meanwhile.
_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 192
# A `b` larger than this leaves that cache, so even panels of an awkward width pay.
_LARGEST_CACHED = 1 << 17
_LEAST_LANE_USE = 0.75
# At best one cache line.
_STRIP_ROWS = (16, *range(15, 7, -1), *range(17, 33))


def packed(schedule: CpuSchedule, a: View, b: View) -> tuple[View, View] | None:
    """Pack `a`, with axes (*batch, *rows, depth), and `b` (*batch, depth, columns), if it pays.

    After the batch, they come back with the axes (blocks, panels, strips, rows, depth) and
    (blocks, panels, depth, columns).
    """
    *batch, depth, columns = b.shape
    rank = len(batch)
    rows = math.prod(a.shape[rank:-1])
    if any(size > 1 and stride == 0 for size, stride in (*a.axes[:rank], *b.axes[:rank])):
        return None
    if varies(rows, depth, columns, schedule.repeats):
        return None
    # One copy serves all the products with the same `b`, such as those of a recurrent layer.
    schedule.rows_met[b] += rows * schedule.repeats
    fewest = _FEWEST_MET // 2 if depth * columns > _LARGEST_CACHED else _FEWEST_MET
    is_reused = schedule.rows_met[b] >= fewest or b.strides[-1] != 1
    width = _panel_width(b, schedule.target) if is_reused else columns
    strip, block = _strip_rows(a, rows, columns), rows
    if width == columns and strip == 1:
        return None
    if width < columns:
        panels = schedule.reshaped(load(b), (*batch, 1, depth, columns // width, width))
        b = schedule.copy(
            schedule.permuted(panels, (*range(rank + 1), rank + 2, rank + 1, rank + 3))
        )
        block = largest_divisor(rows // strip, _MOST_BLOCK_ROWS // strip) * strip
        block = block if block >= _FEWEST_BLOCK_ROWS else rows
    else:
        b = b.with_axes([*b.axes[:rank], (1, 0), (1, 0), *b.axes[rank:]])
    left = schedule.reshaped(load(a), (*batch, rows // block, 1, block // strip, strip, depth))
    swap = (*range(rank + 3), rank + 4, rank + 3)
    a = (
        schedule.copy(schedule.permuted(left, swap)).permuted(swap)
        if strip > 1
        else schedule.view(left)
    )
    batches = (*batch, rows // block, columns // width)
    return a.broadcast((*batches, *a.shape[-3:])), b.broadcast((*batches, depth, width))


def unpacked(schedule: CpuSchedule, product: Expression, shape: Shape) -> Expression:
    """Put the panels of a product side by side. Its stage stores them so, which takes no copy."""
    *outer, panel, strip, row, column = range(len(product.shape))
    return schedule.reshaped(schedule.permuted(product, (*outer, strip, row, panel, column)), shape)


def _panel_width(b: View, target: Target) -> int:
    """Return a divisor of the columns: all of them, if `b` should stay as it is."""
    depth, columns = b.shape[-2:]
    # The tile that suits the registers best has 4 vectors if there are 32, and else 2.
    best = target.lanes * target.registers // 8
    if b.buffer.constant is not None or depth * columns < _SMALLEST_COPIED:
        return columns
    if columns % best == 0:
        return best
    if depth * columns <= _LARGEST_CACHED or columns <= 2 * best:
        return columns

    def lane_use(width: int) -> float:
        return width / (width + -width % target.lanes)

    widths = (n for n in range(best // 2, 2 * best + 1) if columns % n == 0)
    usable = (n for n in widths if lane_use(n) >= _LEAST_LANE_USE)
    return max(usable, key=lambda n: (lane_use(n), -abs(n - best)), default=columns)


def _strip_rows(a: View, rows: int, columns: int) -> int:
    """Return a divisor of the rows: 1, if `a` should stay as it is."""
    size, is_transposed = (
        rows * a.shape[-1],
        a.strides[-2] == 1 and a.strides[-1] > max(_STRIP_ROWS),
    )
    is_reused = columns >= _FEWEST_MET // 2
    if not is_transposed or size < (2 * _SMALLEST_COPIED if is_reused else _LARGEST_CACHED):
        return 1
    return next((count for count in _STRIP_ROWS if rows % count == 0), 1)
