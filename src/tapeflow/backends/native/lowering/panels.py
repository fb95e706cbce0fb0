"""Laying out the operands of a matrix product that change from call to call.

A tile walks down a few columns of `b`. Where rows are long, no prefetcher follows that, and the
lines may all fall into a small part of each cache. So `b` is copied into panels one tile wide,
which then serve as the product's batches. A transposed `a` is copied into strips likewise.
"""

import math

from tapeflow.backends.native.expressions import Expression, load
from tapeflow.backends.native.lowering.reduction import largest_divisor
from tapeflow.backends.native.schedule import Schedule
from tapeflow.backends.native.views import View
from tapeflow.core.dtypes import Shape

# The constants were chosen on the training steps of the MLP, the LSTM and the transformer.
# A copy pays if it has this many elements, and meets this many rows or columns of the other side.
_SMALLEST_COPIED, _FEWEST_MET = 1 << 15, 128
# Rows that meet every panel in turn, and stay in the second-level cache meanwhile.
_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 192
# One cache line.
_STRIP_ROWS = 16


def laid_out(schedule: Schedule, a: View, b: View) -> tuple[View, View] | None:
    """Lay out `a`, with axes (*rows, depth), and `b`, with (depth, columns), if that pays.

    They come back as (blocks, panels, strips, rows, depth) and (blocks, panels, depth, columns).
    """
    (depth, columns), rows = b.shape, math.prod(a.shape[:-1])
    # As wide as the tile that suits the registers best: 4 vectors if there are 32, else 2.
    width = schedule.target.lanes * schedule.target.registers // 8
    # One copy serves all the products with the same `b`, such as those of a recurrent layer.
    schedule.rows_met[b] += rows
    has_panels = (
        b.buffer.contents is None
        and columns % width == 0
        and columns > width
        and depth * columns >= _SMALLEST_COPIED
        and (schedule.rows_met[b] >= _FEWEST_MET or b.strides[-1] != 1)
    )
    has_strips = (
        a.strides[-2] == 1
        and a.strides[-1] > 2 * _STRIP_ROWS
        and rows % _STRIP_ROWS == 0
        and rows * depth >= _SMALLEST_COPIED
        and columns >= _FEWEST_MET // 2
    )
    if not (has_panels or has_strips):
        return None
    strip, block, width = _STRIP_ROWS if has_strips else 1, rows, width if has_panels else columns
    if has_panels:
        panels = schedule.reshaped(load(b), (depth, columns // width, width))
        b = schedule.copy(schedule.permuted(panels, (1, 0, 2)))
        block = largest_divisor(rows // strip, _MOST_BLOCK_ROWS // strip) * strip
        block = block if block >= _FEWEST_BLOCK_ROWS else rows
    batches = (rows // block, columns // width)
    left = schedule.reshaped(load(a), (batches[0], 1, block // strip, strip, depth))
    if has_strips:
        a = schedule.copy(schedule.permuted(left, (0, 1, 2, 4, 3))).permuted((0, 1, 2, 4, 3))
    else:
        a = schedule.view(left)
    return a.broadcast((*batches, *a.shape[2:])), b.broadcast((*batches, depth, width))


def gathered(schedule: Schedule, product: Expression, shape: Shape) -> Expression:
    """Put the panels of a product side by side. Its stage stores them so, which takes no copy."""
    return schedule.reshaped(schedule.permuted(product, (0, 2, 3, 1, 4)), shape)
