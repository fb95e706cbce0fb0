"""Lowering of convolutions and their gradients."""

from functools import singledispatch
from typing import Any

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.matrices import contract
from tapeflow.compiler.fusion.lowering.reduction import reduce_axes, reduce_last
from tapeflow.compiler.fusion.lowering.windows import PaddedImage, by_phase, padded_for_phases
from tapeflow.compiler.fusion.rules import lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Depthwise
from tapeflow.compiler.fusion.views import View
from tapeflow.core.graph import Node, Value
from tapeflow.kernels.windows import (
    CHANNELS_FIRST,
    Phase,
    Window,
    kernel_window,
    output_shape,
    phases,
)

# The depthwise kernel keeps a row of taps in registers. A wider filter is a plain reduction.
_WIDEST_UNROLLED_FILTER = 16


def _is_channels_last(node: Node) -> bool:
    return node.attrs.get("data_format") not in CHANNELS_FIRST


@lowering("Conv2D", accepts=_is_channels_last)
@lowering("Conv3D", accepts=_is_channels_last)
def convolve(
    schedule: Schedule, out: Value, x: Expression, filter: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", x.shape, filter.shape, attrs)
    return correlate(schedule, x, schedule.view(filter), window)


@singledispatch
def correlate(schedule: Schedule, x: Expression, weights: View, window: Window) -> Expression:
    patches = PaddedImage(schedule, x, [window]).patches(window)
    return contract(schedule, patches, weights, len(window) + 1)


@lowering("Conv2DBackpropInput", accepts=_is_channels_last)
@lowering("Conv3DBackpropInputV2", accepts=_is_channels_last)
def backprop_input(
    schedule: Schedule, out: Value, dy: Expression, filter: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", out.shape, filter.shape, attrs)
    rank = len(window)
    swapped = schedule.view(filter).permuted((*range(rank), rank + 1, rank))
    if all(slide.stride == 1 for slide in window):
        (only,) = phases(window)
        return correlate(schedule, dy, swapped.sliced(*only.taps), only.window)
    padded = padded_for_phases(schedule, dy, window)

    def compute(phase: Phase) -> Expression:
        return contract(
            schedule, padded.patches(phase.window), swapped.sliced(*phase.taps), rank + 1
        )

    return by_phase(schedule, out.shape, window, compute)


@lowering("Conv2DBackpropFilter", accepts=_is_channels_last)
@lowering("Conv3DBackpropFilterV2", accepts=_is_channels_last)
def backprop_filter(
    schedule: Schedule, out: Value, x: Expression, dy: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", x.shape, out.shape, attrs)
    return contract(schedule, _by_tap(schedule, x, window), schedule.view(dy), len(window) + 1)


@lowering("DepthwiseConv2dNative", accepts=_is_channels_last)
def depthwise(
    schedule: Schedule, out: Value, x: Expression, filter: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", x.shape, filter.shape, attrs)
    image = PaddedImage(schedule, _repeat_channels(schedule, x, filter.shape[-1]), [window])
    return _correlate_channels(schedule, image, _flat_filter(schedule, filter), window, x.shape[0])


@lowering("DepthwiseConv2dNativeBackpropInput", accepts=_is_channels_last)
def depthwise_backprop_input(
    schedule: Schedule, out: Value, dy: Expression, filter: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", out.shape, filter.shape, attrs)
    padded, weights = padded_for_phases(schedule, dy, window), _flat_filter(schedule, filter)

    def compute(phase: Phase) -> Expression:
        taps = weights.sliced(*phase.taps)
        return _correlate_channels(schedule, padded, taps, phase.window, out.shape[0])

    dx = by_phase(schedule, (*out.shape[:-1], dy.shape[-1]), window, compute)
    if filter.shape[-1] == 1:
        return dx
    copies = schedule.reshaped(dx, (*out.shape, filter.shape[-1]))
    return reduce_axes(schedule, "sum", copies, -1, out.shape)


@lowering("DepthwiseConv2dNativeBackpropFilter", accepts=_is_channels_last)
def depthwise_backprop_filter(
    schedule: Schedule, out: Value, x: Expression, dy: Expression, **attrs: Any
) -> Expression:
    window = kernel_window("conv2d", x.shape, out.shape, attrs)
    seen = load(_by_tap(schedule, _repeat_channels(schedule, x, out.shape[-1]), window))
    shares = load(schedule.view(dy).permuted((3, 0, 1, 2)).broadcast(seen.shape))
    sums = reduce_last(schedule, "sum", seen.apply("multiply", shares), 3)
    return schedule.reshaped(sums, out.shape)


def _by_tap(schedule: Schedule, x: Expression, window: Window) -> View:
    """Return the patches with the axes (*taps, channels, batch, *outputs)."""
    pixels = len(window) + 1
    order = (*range(pixels, 2 * pixels), *range(pixels))
    return PaddedImage(schedule, x, [window]).patches(window).permuted(order)


def _repeat_channels(schedule: Schedule, x: Expression, multiplier: int) -> Expression:
    if multiplier == 1:
        return x
    repeated = schedule.broadcast(schedule.reshaped(x, (*x.shape, 1)), (*x.shape, multiplier))
    return schedule.reshaped(repeated, (*x.shape[:-1], x.shape[-1] * multiplier))


def _flat_filter(schedule: Schedule, filter: Expression) -> View:
    height, width, channels, multiplier = filter.shape
    return schedule.view(schedule.reshaped(filter, (height, width, channels * multiplier)))


def _correlate_channels(
    schedule: Schedule, image: PaddedImage, weights: View, window: Window, batch: int
) -> Expression:
    if window[-1].taps <= _WIDEST_UNROLLED_FILTER:
        shape = output_shape(batch, window, weights.shape[-1])
        return schedule.compute(Depthwise(image.origin(window), weights, window), shape)
    seen = image.taps(window)
    factors = load(weights.permuted((2, 0, 1)).broadcast(seen.shape))
    return reduce_last(schedule, "sum", seen.apply("multiply", factors), 2)
