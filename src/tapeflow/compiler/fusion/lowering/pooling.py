"""Lowering of pools and their gradients, as reductions over a window's taps."""

import math
from itertools import product
from typing import Any

from tapeflow.backends.cpu.pooling import NO_PIXEL, pixel_counts, pixel_numbers
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.reduction import first_match_candidates, reduce_last
from tapeflow.compiler.fusion.lowering.windows import PaddedImage, by_phase, padded_for_phases
from tapeflow.compiler.fusion.rules import NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, View, positions
from tapeflow.core.dtypes import INT32_MIN, Shape
from tapeflow.core.graph import Value
from tapeflow.core.varying import varies
from tapeflow.kernels.morphology import dilation_window
from tapeflow.kernels.windows import Phase, Window, pool_window

_MOST_UNROLLED_TAPS = 9


@lowering("MaxPool", NUMERIC)
@lowering("MaxPool3D", NUMERIC)
def max_pool(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    window = pool_window("max_pool", x.shape, **attrs)
    taps = PaddedImage(schedule, x, [window], _lowest(x)).taps(window)
    return reduce_last(schedule, "max", taps, len(window))


@lowering("MaxPoolWithArgmax", NUMERIC)
def max_pool_with_argmax(
    schedule: Schedule,
    out: Value,
    x: Expression,
    *,
    include_batch_in_index: bool | None = False,
    **attrs: Any,
) -> list[Expression]:
    x = schedule.materialized(x)
    largest, window = max_pool(schedule, out, x, **attrs), pool_window("pool", x.shape, **attrs)
    winners = _winners(schedule, x, largest, window)
    indices = winners * x.shape[-1] + load(positions(x.shape[-1:]).broadcast(out.shape))
    if include_batch_in_index:
        images = load(positions((x.shape[0], 1, 1, 1)).broadcast(out.shape))
        indices += images * math.prod(x.shape[1:])
    return [largest, winners.compare("!=", NO_PIXEL).select(indices, -1)]


@lowering("Dilation2D", NUMERIC)
def dilate(
    schedule: Schedule, out: Value, x: Expression, filter: Expression, **attrs: Any
) -> Expression:
    window = dilation_window(x.shape, filter.shape, **attrs)
    seen = PaddedImage(schedule, x.cast(out.dtype), [window]).taps(window)
    offsets = schedule.view(filter.cast(out.dtype)).permuted((2, 0, 1)).broadcast(seen.shape)
    is_pixel = _pixel_numbers(schedule, window, seen.shape).compare("!=", NO_PIXEL)
    return reduce_last(schedule, "max", is_pixel.select(seen + load(offsets), _lowest(seen)), 2)


def _lowest(x: Expression) -> float:
    return -math.inf if x.dtype == "float32" else INT32_MIN


def _pixels(schedule: Schedule, window: Window) -> View:
    """Return an image of one channel whose pixels count up from 0."""
    sizes = [slide.size for slide in window]
    return positions((1, *sizes, 1)) if varies(*sizes) else schedule.table(pixel_numbers(window))


def _pixel_numbers(schedule: Schedule, window: Window, shape: Shape) -> Expression:
    """Return the number of the pixel that each tap sees."""
    pixels = load(_pixels(schedule, window))
    return schedule.broadcast(PaddedImage(schedule, pixels, [window], NO_PIXEL).taps(window), shape)


def _winners(schedule: Schedule, x: Expression, maxima: Expression, window: Window) -> Expression:
    """Return the number of the first pixel in each window that holds the pool's result."""
    seen = PaddedImage(schedule, x, [window], _lowest(x)).taps(window)
    largest = _for_each_tap(schedule.view(maxima), seen.shape)
    candidates = first_match_candidates(seen, largest, _pixel_numbers(schedule, window, seen.shape))
    return reduce_last(schedule, "min", candidates, len(window))


@lowering("AvgPool")
@lowering("AvgPool3D")
def avg_pool(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    window = pool_window("avg_pool", x.shape, **attrs)
    sums = reduce_last(
        schedule, "sum", PaddedImage(schedule, x, [window]).taps(window), len(window)
    )
    return _per_pixel(schedule, sums, window)


@lowering("MaxPoolGrad")
@lowering("MaxPool3DGrad")
def max_pool_grad(
    schedule: Schedule,
    out: Value,
    dy: Expression,
    input: Expression,
    output: Expression,
    **attrs: Any,
) -> Expression:
    window = pool_window("MaxPoolGrad", out.shape, **attrs)
    if _has_separate_windows(window) and _is_small(window):
        return _hand_to_winners(schedule, dy, schedule.view(input), output, window)
    pixels = _pixels(schedule, window)
    winners = _winners(schedule, input, output, window)

    padded_dy = padded_for_phases(schedule, dy, window)
    padded_winners = padded_for_phases(schedule, winners, window, NO_PIXEL)

    def compute(phase: Phase) -> Expression:
        shares = padded_dy.taps(phase.window)
        own = _for_each_tap(pixels.sliced(slice(None), *phase.positions), shares.shape)
        won = padded_winners.taps(phase.window).compare("==", own).select(shares, 0)
        return reduce_last(schedule, "sum", won, len(window))

    return by_phase(schedule, out.shape, window, compute)


def _is_small(window: Window) -> bool:
    return math.prod(slide.taps for slide in window) <= _MOST_UNROLLED_TAPS


def _has_separate_windows(window: Window) -> bool:
    return all(
        (slide.stride, slide.dilation, slide.before) == (slide.taps, 1, 0) and slide.after <= 0
        for slide in window
    )


def _hand_to_winners(
    schedule: Schedule, dy: Expression, image: View, maxima: Expression, window: Window
) -> Expression:
    """The winning taps are found along with the maxima, so that the image need not be kept."""
    cuts = [
        (
            slice(None),
            *(slice(t, s.outputs * s.stride, s.stride) for t, s in zip(tap, window, strict=True)),
        )
        for tap in product(*(range(slide.taps) for slide in window))
    ]
    maxima, winners = schedule.materialized(maxima), constant(-1, "int32", dy.shape)
    for tap, cut in reversed(list(enumerate(cuts))):
        seen = load(image.sliced(*cut))
        is_winner = seen.compare("==", maxima).apply("or", seen.apply("is_nan", dtype="bool"))
        winners = is_winner.select(winners.like(tap), winners)
    winners, dy = schedule.materialized(winners), schedule.materialized(dy)
    whole = Buffer(image.shape, "float32").whole()
    shares = (winners.compare("==", tap).select(dy, 0) for tap in range(len(cuts)))
    schedule.store_together(dict(zip((whole.sliced(*cut) for cut in cuts), shares, strict=True)))
    _zero_uncovered(schedule, whole, window)
    return load(whole)


@lowering("AvgPoolGrad")
@lowering("AvgPool3DGrad")
def avg_pool_grad(
    schedule: Schedule, out: Value, dy: Expression, input: Expression, **attrs: Any
) -> Expression:
    window = pool_window("AvgPoolGrad", out.shape, **attrs)
    if _has_separate_windows(window) and not _is_small(window):
        return _spread(schedule, _per_pixel(schedule, dy, window), out.shape, window)
    shares = padded_for_phases(schedule, _per_pixel(schedule, dy, window), window)

    def compute(phase: Phase) -> Expression:
        return reduce_last(schedule, "sum", shares.taps(phase.window), len(window))

    return by_phase(schedule, out.shape, window, compute)


def _spread(schedule: Schedule, shares: Expression, shape: Shape, window: Window) -> Expression:
    """Fill each window with its share. By phases, that would take a store for each tap."""
    whole = Buffer(shape, "float32").whole()
    source, (batch, *space, channels) = schedule.view(shares), whole.axes
    written, read = [batch], [source.axes[0]]
    for slide, (_, step), axis in zip(window, space, source.axes[1:-1], strict=True):
        written += [(slide.outputs, step * slide.taps), (slide.taps, step)]
        read += [axis, (slide.taps, 0)]
    schedule.store(
        whole.with_axes([*written, channels]), load(source.with_axes([*read, source.axes[-1]]))
    )
    _zero_uncovered(schedule, whole, window)
    return load(whole)


def _zero_uncovered(schedule: Schedule, whole: View, window: Window) -> None:
    covered = [slice(None), *(slice(slide.outputs * slide.stride) for slide in window)]
    schedule.fill_around(whole, covered, 0)


def _per_pixel(schedule: Schedule, totals: Expression, window: Window) -> Expression:
    sizes = [slide.size for slide in window]
    if varies(*sizes):
        ones = PaddedImage(schedule, constant(1, "float32", (1, *sizes, 1)), [window])
        counts = reduce_last(schedule, "sum", ones.taps(window), len(window))
    else:
        counts = load(schedule.table(pixel_counts(window)))
    return totals.apply("divide", schedule.broadcast(counts, totals.shape))


def _for_each_tap(image: View, shape: Shape) -> Expression:
    taps = [(1, 0)] * (len(shape) - len(image.shape))
    return load(image.with_axes([*image.axes, *taps]).broadcast(shape))
