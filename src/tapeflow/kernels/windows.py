"""The geometry of a window that slides over an image, shared by ops and by every backend."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tapeflow.core.dtypes import INT32_MAX, Shape
from tapeflow.core.errors import ShapeError
from tapeflow.core.size_limit import check_size
from tapeflow.core.sizes import assume, assume_same_shape, maximum, surely
from tapeflow.core.user_warnings import warn_user
from tapeflow.kernels.checks import check_rank, choice, integer, integers

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[Sequence[int]]

# By the number of spatial axes: the format with channels last, then the one with channels first.
DATA_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}
CHANNELS_FIRST = tuple(first for _, first in DATA_FORMATS.values())
# A window or a pad wider than this can make the padded images huge, however small the result.
_WIDE = 32


class Slide(NamedTuple):
    """Along one axis, tap `t` of output `o` reads input `o * stride + t * dilation - before`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @property
    def after(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        reach = (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return reach - self.before - self.size


Window: TypeAlias = tuple[Slide, ...]


class Phase(NamedTuple):
    """The input positions with one remainder by the stride, which the same taps read.

    The gradient at `positions` is `window` slid over the output's gradient, with the filter's
    `taps`. That is an ordinary convolution, with no zeros put between the gradient's values.
    """

    positions: tuple[slice, ...]
    taps: tuple[slice, ...]
    window: Window


def output_shape(batch: int, window: Window, channels: int) -> Shape:
    return (batch, *(slide.outputs for slide in window), channels)


def check_output_shape(op: str, dy_shape: Shape, batch: int, window: Window, channels: int) -> None:
    """Check the `dy` of a backward kernel, which has no op in front of it."""
    expected = output_shape(batch, window, channels)
    if not assume_same_shape(dy_shape, expected):
        raise ShapeError(f"{op}: dy has shape {dy_shape}, but the output has shape {expected}")


def phases(window: Window) -> Iterator[Phase]:
    """Split the input positions by phase. One that no tap reads has a window of no taps."""
    for per_axis in itertools.product(*map(_axis_phases, window)):
        yield Phase(*zip(*per_axis, strict=True))


def _axis_phases(slide: Slide) -> list[tuple[slice, slice, Slide]]:
    shared = math.gcd(slide.stride, slide.dilation)
    result = []
    for start in range(min(slide.stride, slide.size)):
        offsets = {tap: tap * slide.dilation - start - slide.before for tap in range(slide.taps)}
        taps = [tap for tap, offset in offsets.items() if offset % slide.stride == 0]
        last_tap_first = slice(taps[-1], None, -(slide.stride // shared)) if taps else slice(0)
        before = offsets[taps[-1]] // slide.stride if taps else 0
        count = -((start - slide.size) // slide.stride)
        back = Slide(slide.outputs, len(taps), 1, slide.dilation // shared, before, count)
        result.append((slice(start, None, slide.stride), last_tap_first, back))
    return result


def convolution_window(
    op: str,
    x_shape: Sequence[int],
    filter_shape: Sequence[int],
    *,
    strides: Sizes,
    pad: Padding,
    dilations: Sizes | None = 1,
    dim_rounding_mode: str | None = None,
) -> Window:
    """Check a channels-last convolution's shapes and attributes, and return its geometry."""
    x_shape, filter_shape = tuple(x_shape), tuple(filter_shape)
    check_rank(op, "filter", filter_shape, len(x_shape))
    if not assume(x_shape[-1] == filter_shape[-2]):
        raise ShapeError(
            f"{op}: x has shape {x_shape} with {x_shape[-1]} channels, but the filter has shape "
            f"{filter_shape} and expects {filter_shape[-2]}"
        )
    return _window(op, x_shape, filter_shape[:-2], strides, pad, dilations, dim_rounding_mode)


def kernel_window(
    kernel: str, x_shape: Sequence[int], filter_shape: Sequence[int], attrs: Mapping[str, Any]
) -> Window:
    """Return the geometry of a channels-last convolution kernel's call, from all its attributes."""
    names = ("strides", "pad", "dilations", "dim_rounding_mode")
    settings = {name: attrs[name] for name in names if name in attrs}
    return convolution_window(kernel, x_shape, filter_shape, **settings)


def pool_window(
    op: str,
    x_shape: Sequence[int],
    *,
    filter_size: Sizes,
    strides: Sizes,
    pad: Padding,
    dim_rounding_mode: str | None = None,
    dilations: Sizes | None = 1,
    data_format: str | None = None,
) -> Window:
    """Check a channels-last pool's shape and attributes, and return its geometry."""
    if data_format is not None:
        choice(op, "data_format", data_format, [last for last, _ in DATA_FORMATS.values()])
    return _window(op, tuple(x_shape), filter_size, strides, pad, dilations, dim_rounding_mode)


def per_axis(op: str, name: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
    """Return one positive size for each of `rank` axes."""
    result = integers(op, name, sizes, minimum=1)
    if len(result) not in (1, rank):
        raise ShapeError(f"{op}: {name} must be one number or {rank}, got {sizes}")
    if any(surely(size > INT32_MAX) for size in result):
        raise ShapeError(f"{op}: {name} must fit in int32, got {sizes}")
    return result * rank if len(result) == 1 else result


def frozen_padding(op: str, pad: Padding, data_format: str = "NHWC") -> Padding:
    """Return `pad` in an immutable form, with explicit pairs in channels-last order."""
    if isinstance(pad, str):
        return pad
    if not isinstance(pad, list | tuple):
        return integer(op, "pad", pad, minimum=0)
    pairs = [integers(op, "pad", pair, minimum=0) for pair in pad]
    if len(pairs) < 3 or any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"{op}: an explicit pad needs a pair for each axis of a batch, got {pad}")
    channels = pairs.pop(1 if data_format in CHANNELS_FIRST else -1)
    if any((*pairs[0], *channels)):
        # TF.js reads only the spatial pairs, so code and files with such a pad work there.
        warn_user(
            f"{op}: only spatial axes are padded, so the pairs {pairs[0]} for the batch and "
            f"{channels} for the channels in pad={pad} have no effect. Is data_format right?"
        )
    return ((0, 0), *pairs[1:], (0, 0))


def _window(
    op: str,
    shape: Shape,
    filter_size: Sizes,
    strides: Sizes,
    pad: Padding,
    dilations: Sizes | None,
    rounding: str | None,
) -> Window:
    rank = len(shape) - 2
    choice(op, "dim_rounding_mode", rounding, (None, "floor", "round", "ceil"))
    if rounding is not None and isinstance(pad, str):
        raise ValueError(f"{op}: dim_rounding_mode needs a numeric pad, got {pad!r}")
    all_taps = per_axis(op, "the filter's size", filter_size, rank)
    window, is_wide = [], False
    for size, taps, stride, dilation, pair in zip(
        shape[1:-1],
        all_taps,
        per_axis(op, "strides", strides, rank),
        per_axis(op, "dilations", 1 if dilations is None else dilations, rank),
        _padding_pairs(op, pad, rank),
        strict=True,
    ):
        span = (taps - 1) * dilation + 1
        if pair is None:
            outputs = -(-size // stride)
            before = maximum((outputs - 1) * stride + span - size, 0) // 2
        else:
            before = pair[0]
            bias = {"round": stride // 2, "ceil": stride - 1}.get(rounding or "", 0)
            outputs = (size + sum(pair) - span + bias) // stride + 1
        # TF.js defines the result for volumes alone.
        fits = (
            not surely(outputs <= 0) if rank == 3 else not surely(size > 0) or assume(outputs > 0)
        )
        if not fits and size:
            misfit = (
                f"{op}: a window of {all_taps}, which spans {span} along an axis of size {size}, "
                f"does not fit in x of shape {shape} with pad={pad!r}"
            )
            if rank != 3:
                raise ShapeError(misfit)
            warn_user(f"{misfit}, so the result is empty")
        window.append(Slide(size, taps, stride, dilation, before, maximum(outputs, 0)))
        is_wide |= surely(span + sum(pair or ()) > _WIDE)
    if is_wide:
        padded = (slide.before + slide.size + slide.after for slide in window)
        check_size(op, (shape[0], *padded, shape[-1]), math.prod(shape))
    return tuple(window)


def _padding_pairs(op: str, pad: Padding, rank: int) -> Sequence[Any]:
    """Return `(before, after)` for each axis, or None where "same" decides."""
    pad = frozen_padding(op, pad)
    if isinstance(pad, str):
        choice(op, "pad", pad, ("same", "valid"))
        return [None if pad == "same" else (0, 0)] * rank
    if isinstance(pad, int):
        return [(pad, pad)] * rank
    if len(pad) != rank + 2:
        raise ShapeError(f"{op}: an explicit pad needs {rank + 2} pairs, got {len(pad)}")
    return pad[1:-1]
