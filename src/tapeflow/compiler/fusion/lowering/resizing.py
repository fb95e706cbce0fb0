"""Lowering of resizes and their gradients, which look pixels up in a table per axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapeflow.backends.cpu.resizing import Stretch, stretches
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import fits_offsets, lookup_source
from tapeflow.compiler.fusion.lowering.reduction import reduce_axes
from tapeflow.compiler.fusion.rules import ANY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Lookup, Pick
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Value

# With fewer channels than this, a vector takes in several pixels, each lane with its own offset.
_FEWEST_CHANNELS = 5
# The old pixel of each new one; or the two around it, and the share of the second.
Pixels = Callable[[Stretch], Sequence[Array]]


@lowering("ResizeNearestNeighbor", ANY, fits_offsets)
def resize_nearest(schedule: Schedule, out: Value, images: Expression, **attrs: Any) -> Expression:
    changed = stretches("resize_nearest_neighbor", images.shape, **attrs)
    return _resized(schedule, images, changed, lambda stretch: [stretch.nearest()])


@lowering("ResizeBilinear", ANY, fits_offsets)
def resize_bilinear(schedule: Schedule, out: Value, images: Expression, **attrs: Any) -> Expression:
    changed = stretches("resize_bilinear", images.shape, **attrs)
    return _resized(schedule, images.cast("float32"), changed, Stretch.neighbors)


@lowering("ResizeNearestNeighborGrad", accepts=fits_offsets)
def resize_nearest_grad(
    schedule: Schedule, out: Value, dy: Expression, images: Expression, **attrs: Any
) -> Expression:
    for stretch in _backwards(dy.shape, out.shape, attrs):
        dy = _summed_into(schedule, dy, stretch, stretch.nearest(), np.ones(stretch.new))
    return dy


@lowering("ResizeBilinearGrad", accepts=fits_offsets)
def resize_bilinear_grad(
    schedule: Schedule, out: Value, dy: Expression, images: Expression, **attrs: Any
) -> Expression:
    for stretch in _backwards(dy.shape, out.shape, attrs):
        first, second, share = stretch.neighbors()
        dy = _summed_into(schedule, dy, stretch, np.r_[first, second], np.r_[1 - share, share])
    return dy


def _resized(
    schedule: Schedule, images: Expression, changed: Sequence[Stretch], pixels: Pixels
) -> Expression:
    # Lane-by-lane loads are slow, so they get a pass of their own where the rows are fewest.
    is_narrow = images.shape[-1] < _FEWEST_CHANNELS
    for together in [[stretch] for stretch in changed] if is_narrow else [changed]:
        if together:
            tables = {stretch.axis: pixels(stretch) for stretch in together}
            images = _looked_up(schedule, images, tables)
    return images


def _looked_up(
    schedule: Schedule, images: Expression, tables: dict[int, Sequence[Array]]
) -> Expression:
    source = lookup_source(schedule, images)
    axes = source.axes
    for axis, (first, *_) in tables.items():
        axes[axis] = (len(first), 0)
    shape, within = tuple(size for size, _ in axes), np.zeros(1, int)
    if 2 in tables and shape[3] < _FEWEST_CHANNELS:
        within, axes[3] = np.arange(shape[3]) * source.strides[3], (shape[3], 0)

    def spread(values: Array, axis: int) -> View:
        return schedule.table(values[:, None] if axis == 1 else values).broadcast(shape)

    picks = []
    for axis, found in tables.items():
        offsets = [
            (old[:, None] * source.strides[axis] + within).astype(np.int32) for old in found[:2]
        ]
        shares = [x.astype(np.float32)[:, None].repeat(len(within), 1) for x in found[2:]]
        views = [spread(table, axis) for table in (*offsets, *shares)]
        picks.append(Pick(tuple(views[:2]), *views[2:]))
    return schedule.compute(
        Lookup(source, source.with_axes(axes), tuple(picks)), shape, images.dtype
    )


def _backwards(dy: Shape, images: Shape, attrs: dict[str, Any]) -> list[Stretch]:
    return stretches("resize", images, **{**attrs, "size": dy[1:3]})[::-1]


def _summed_into(
    schedule: Schedule, dy: Expression, stretch: Stretch, pixels: Array, weights: Array
) -> Expression:
    """Add slice `i % new` of `dy`, times `weights[i]`, to the old pixel `pixels[i]`.

    Each old pixel collects its terms in turns, so no two threads add to one sum.
    """
    order = np.argsort(pixels, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(pixels[order], pixels[order])
    sources = np.zeros((stretch.old, turns.max() + 1), int)
    # A turn that has no term is marked by its negative weight.
    factors = np.full(sources.shape, -1, np.float32)
    sources[pixels[order], turns] = order % stretch.new
    factors[pixels[order], turns] = weights[order]

    before, after = dy.shape[: stretch.axis], dy.shape[stretch.axis + 1 :]
    taken = _looked_up(schedule, dy, {stretch.axis: [sources.ravel()]})
    taken = schedule.reshaped(taken, (*before, *sources.shape, *after))
    table = schedule.table(factors.reshape(*factors.shape, *(1 for _ in after)))
    factor = load(table.broadcast(taken.shape))
    terms = factor.compare(">=", 0).select(taken.apply("multiply", factor), 0)
    return reduce_axes(schedule, "sum", terms, stretch.axis + 1, (*before, stretch.old, *after))
