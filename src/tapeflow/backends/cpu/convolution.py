"""Convolution kernels. Padding is zeros that take part, so an infinite weight makes it NaN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapeflow.backends.cpu.conversion import alike, as_float
from tapeflow.backends.cpu.matrices import product
from tapeflow.backends.cpu.windows import by_tap, patches
from tapeflow.core.dtypes import Array, Computed
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.convolution import ConvolutionLayout
from tapeflow.kernels.windows import (
    Window,
    check_output_shape,
    output_shape,
    phases,
)


class _Layout(ConvolutionLayout):
    def read(self, images: Array) -> Array:
        return as_float(np.moveaxis(images, 1, -1) if self.is_channels_first else images)

    def write(self, images: Array) -> Array:
        return np.moveaxis(images, -1, 1) if self.is_channels_first else images


@kernel("Conv2D")
@kernel("Conv3D")
def convolve(x: Array, filter: Array, **attrs: Any) -> Computed:
    layout = _Layout(f"conv{x.ndim - 2}d", **attrs)
    x, filter = alike(layout.read(x), filter)
    return layout.write(_correlate(x, filter, layout.window(x.shape, filter.shape)))


@kernel("Conv2DBackpropInput")
@kernel("Conv3DBackpropInputV2")
def backprop_input(
    dy: Array, filter: Array, *, input_shape: Sequence[int], **attrs: Any
) -> Computed:
    op = f"Conv{dy.ndim - 2}DBackpropInput"
    layout = _Layout(op, **attrs)
    dy, filter = alike(layout.read(dy), filter)
    dx = np.empty(layout.shape(input_shape), dy.dtype)
    window = layout.window(dx.shape, filter.shape)
    check_output_shape(op, dy.shape, len(dx), window, filter.shape[-1])
    for phase in phases(window):
        dx[:, *phase.positions] = _correlate(dy, filter[phase.taps].mT, phase.window)
    return layout.write(dx)


@kernel("Conv2DBackpropFilter")
@kernel("Conv3DBackpropFilterV2")
def backprop_filter(x: Array, dy: Array, *, filter_shape: Sequence[int], **attrs: Any) -> Computed:
    op = f"Conv{dy.ndim - 2}DBackpropFilter"
    layout = _Layout(op, **attrs)
    x, dy = alike(layout.read(x), layout.read(dy))
    window = layout.window(x.shape, filter_shape)
    check_output_shape(op, dy.shape, len(x), window, filter_shape[-1])
    seen, pixels = patches(x, window), dy.ndim - 1
    return _product(_matrix(seen, pixels).T, _matrix(dy, pixels)).reshape(
        *seen.shape[pixels:], dy.shape[-1]
    )


@kernel("DepthwiseConv2dNative")
def depthwise(x: Array, filter: Array, **attrs: Any) -> Computed:
    layout = _Layout("depthwise_conv2d", **attrs)
    x, filter = alike(layout.read(x), filter)
    window = layout.window(x.shape, filter.shape)
    return layout.write(_correlate_channels(x.repeat(filter.shape[-1], -1), filter, window))


@kernel("DepthwiseConv2dNativeBackpropInput")
def depthwise_backprop_input(
    dy: Array, filter: Array, *, input_shape: Sequence[int], **attrs: Any
) -> Computed:
    op = "DepthwiseConv2dNativeBackpropInput"
    layout = _Layout(op, **attrs)
    dy, filter = alike(layout.read(dy), filter)
    dx = np.empty(layout.shape(input_shape), dy.dtype)
    window = layout.window(dx.shape, filter.shape)
    channels, multiplier = filter.shape[-2:]
    check_output_shape(op, dy.shape, len(dx), window, channels * multiplier)
    for phase in phases(window):
        part = _correlate_channels(dy, filter[phase.taps], phase.window)
        dx[:, *phase.positions] = part.reshape(*part.shape[:-1], channels, multiplier).sum(-1)
    return layout.write(dx)


@kernel("DepthwiseConv2dNativeBackpropFilter")
def depthwise_backprop_filter(
    x: Array, dy: Array, *, filter_shape: Sequence[int], **attrs: Any
) -> Computed:
    op = "DepthwiseConv2dNativeBackpropFilter"
    layout = _Layout(op, **attrs)
    x, dy = alike(layout.read(x), layout.read(dy))
    window = layout.window(x.shape, filter_shape)
    channels, multiplier = filter_shape[-2:]
    check_output_shape(op, dy.shape, len(x), window, channels * multiplier)
    dfilter = np.empty(filter_shape, x.dtype)
    for tap, seen in by_tap(x.repeat(multiplier, -1), window):
        dfilter[tap] = (seen * dy).sum((0, 1, 2), np.float64).reshape(channels, multiplier)
    return dfilter


def _correlate(x: Array, filter: Array, window: Window) -> Array:
    seen, axes = patches(x, window), len(window) + 1
    y = _product(_matrix(seen, axes), _matrix(filter, axes))
    return y.reshape(*seen.shape[:axes], filter.shape[-1])


def _matrix(x: Array, row_axes: int) -> Array:
    return x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))


def _product(a: Array, b: Array) -> Array:
    # BLAS skips a product with a lone 0, which would hide an infinity or a NaN in the other factor.
    return a * b if 1 in (a.size, b.size) else product(a, b)


def _correlate_channels(x: Array, filter: Array, window: Window) -> Array:
    y = np.zeros(output_shape(len(x), window, x.shape[-1]), x.dtype)
    for tap, seen in by_tap(x, window):
        y += seen * filter[tap].reshape(-1)
    return y
