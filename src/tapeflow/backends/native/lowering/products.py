"""Choosing how a CPU computes a product or a convolution."""

import math

from tapeflow.backends.native.lowering.panels import packed, unpacked
from tapeflow.backends.native.lowering.parts import DEEPEST_PART, combine_parts, largest_divisor
from tapeflow.backends.native.lowering.streaming import streamed
from tapeflow.backends.native.lowering.winograd import convolve_tiles, tile_side
from tapeflow.backends.native.narrow import must_stay_narrow
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.convolution import correlate
from tapeflow.compiler.fusion.lowering.matrices import contract, multiplied
from tapeflow.compiler.fusion.lowering.reduction import reduce_last
from tapeflow.compiler.fusion.lowering.windows import PaddedImage
from tapeflow.compiler.fusion.stages import Contraction
from tapeflow.compiler.fusion.views import View, merged_axes
from tapeflow.core.dtypes import Shape
from tapeflow.core.varying import typical, varies
from tapeflow.kernels.windows import Window, output_shape

# A deep sum is cut into parts of at least this depth. Each part then stays in cache for all its
# tiles, threads have parts to share, and less rounding error builds up in float32.
_PART_DEPTH = 1024
_MOST_PARTIAL_SUMS = 1 << 20
# A depth that no divisor cuts finely enough, as a prime or a free size, has these and a rest.
_UNEVEN_PARTS = 256
# With a small result, parts cost little, and are made so that each has so many elements of `b`.
_SMALLEST_PART, _LARGEST_PART = 16 * 1024, 48 * 1024
# A vector of a dot product, summed in double precision, costs as much as this many in a tile.
_LANES_PER_DOT = 8


@contract.register
def _contract(schedule: CpuSchedule, a: View, b: View, depth_rank: int) -> Expression:
    if _has_few_columns(schedule, b) and len(b.shape) == depth_rank + 1:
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

    def summed(axis: int, parts: int, start: int, length: int) -> Expression:
        """Sum that many parts of that `length` along an axis of the depth."""
        left = _cut(a, row_rank + axis, parts, start, length)
        right = _cut(b, batch_rank + axis, parts, start, length)
        if parts == 1:
            return schedule.compute(Contraction(left, right, depth_rank), shape)
        partial = schedule.compute(Contraction(left, right, depth_rank), (parts, *shape))
        return combine_parts(schedule, "sum", partial)

    if math.prod(depth) > DEEPEST_PART * parts:
        longest = max(range(depth_rank), key=lambda axis: typical(depth[axis]))
        size = depth[longest]
        count = min(_UNEVEN_PARTS, math.isqrt(typical(size)), _MOST_PARTIAL_SUMS // sums)
        if count > parts:
            # A rest of at least 2 needs no guard, where the size is free.
            done = (length := (size - 2) // count) * count
            return summed(longest, count, 0, length) + summed(longest, 1, done, size - done)
    if parts == 1:
        return schedule.compute(Contraction(a, b, depth_rank), shape)
    return summed(outer, parts, 0, depth[outer] // parts)


def _has_few_columns(schedule: CpuSchedule, b: View) -> bool:
    """Whether the columns would leave so much of a vector empty that the depth should fill it."""
    lanes = schedule.target.lanes
    if varies(b.shape[-1]):
        return False
    return b.shape[-1] * _LANES_PER_DOT <= lanes <= typical(math.prod(b.shape[:-1])) // 2


def _dot_products(schedule: CpuSchedule, a: View, b: View, depth_rank: int) -> Expression:
    rows, depth = a.axes[:-depth_rank], a.axes[-depth_rank:]
    left = a.with_axes([*rows, (b.shape[-1], 0), *depth])
    right = schedule.copy(load(b.permuted((depth_rank, *range(depth_rank)))))
    products = load(left).apply("multiply", load(right.broadcast(left.shape)))
    return reduce_last(schedule, "sum", products, depth_rank)


def _cut(view: View, axis: int, parts: int, start: int, length: int) -> View:
    """Take equal parts of an axis. If they are several, their axis comes first."""
    axes, stride = view.axes, view.strides[axis]
    axes[axis] = (length, stride)
    return view.with_axes([(parts, stride * length), *axes] if parts > 1 else axes, start * stride)


@multiplied.register
def _multiplied(schedule: CpuSchedule, a: View, b: View, shape: Shape) -> Expression:
    if (product := streamed(schedule, a, b, shape)) is not None:
        return product
    if operands := packed(schedule, a, b):
        return unpacked(schedule, contract(schedule, *operands, 1), shape)
    return contract(schedule, a, b, 1)


@correlate.register
def _correlate(schedule: CpuSchedule, x: Expression, weights: View, window: Window) -> Expression:
    side = tile_side(schedule, x.shape[0], window, weights)
    is_plain = _has_few_columns(schedule, weights) or must_stay_narrow(weights, schedule.target)
    if side is not None and not is_plain:
        return convolve_tiles(schedule, x, weights, window, side)
    patches = PaddedImage(schedule, x, [window]).patches(window)
    if _is_folded(schedule, weights):
        product = Contraction(patches, weights, len(window) + 1)
        return schedule.compute(product, output_shape(x.shape[0], window, weights.shape[-1]))
    return contract(schedule, patches, weights, len(window) + 1)


def _is_folded(schedule: CpuSchedule, weights: View) -> bool:
    """Whether a filter with very few outputs is quicker in folded tiles than as dot products."""
    inputs, outputs = weights.shape[-2:]
    if (
        weights.buffer.constant is None
        or schedule.is_generic
        or not _has_few_columns(schedule, weights)
    ):
        return False
    # A fold divides the inputs, and should fill at least half of a vector.
    return inputs * outputs % (schedule.target.lanes // 2) == 0
