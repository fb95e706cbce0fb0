"""Layers that vary images at random during training, and otherwise return them as floats."""

import math
from collections.abc import Sequence
from typing import ClassVar, TypeAlias, Unpack

import numpy as np

from tapeflow.core.backend import DeviceBuffer
from tapeflow.core.tensor import Tensor
from tapeflow.core.user_warnings import warn_user
from tapeflow.kernels.checks import choice, number
from tapeflow.layers.interpolation import interpolate, interpolation_name
from tapeflow.layers.kinds import FloatLayer, SpatialLayer
from tapeflow.layers.randomness import RandomLayer, RandomOptions
from tapeflow.layers.symbolic import OpenShape
from tapeflow.ops.activation import clip_by_value
from tapeflow.ops.creation import fill
from tapeflow.ops.logic import where
from tapeflow.ops.operands import float_operand
from tapeflow.ops.random import random_uniform
from tapeflow.ops.slicing import reverse, stack
from tapeflow.ops.warping import transform

# (lowest, highest), or one number `f` for (-f, f).
Range: TypeAlias = float | Sequence[float]
_Matrix: TypeAlias = tuple[tuple[Tensor | float, Tensor | float], ...]

# As shares of a value range. Noise or resizing overshoots it a little, and standardised pictures
# reach about 3 of 255.
_MOST_OVERSHOOT, _LEAST_SHARE = 0.5, 1 / 64


class _Augmentation(RandomLayer, SpatialLayer, FloatLayer):
    _rank = 2

    def _range(self, name: str, bounds: Range, lowest: float = -math.inf) -> tuple[float, float]:
        if not isinstance(bounds, Sequence):
            bounds = -number(self.name, name, bounds), bounds
        ends = [number(self.name, name, end) for end in bounds]
        if len(ends) != 2 or not lowest <= ends[0] <= ends[1]:
            raise ValueError(
                f"{self.name}: {name} must be a range (low, high) from {lowest} up, got {bounds}"
            )
        return ends[0], ends[1]

    def _vary(self, x: Tensor) -> Tensor:
        """Vary a batch whose channels come last."""
        return x

    def compute_output_shape(self, input_shape: OpenShape) -> OpenShape:
        self._shape_to_last(input_shape)
        return input_shape

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = float_operand(self.name, inputs)
        return self._from_last(self._vary(self._to_last(x))) if training else x


class _RandomSize(_Augmentation):
    _axis: ClassVar[int]

    def __init__(
        self,
        factor: Range,
        interpolation: str = "bilinear",
        *,
        half_pixel_centers: bool = False,
        **options: Unpack[RandomOptions],
    ) -> None:
        super().__init__(**options)
        self.factor = self._range("factor", factor, -1)
        self.interpolation = interpolation_name(self.name, interpolation, half_pixel_centers)
        self.half_pixel_centers = bool(half_pixel_centers)

    def compute_output_shape(self, input_shape: OpenShape) -> OpenShape:
        sizes = enumerate(super().compute_output_shape(input_shape))
        return tuple(None if axis == self._axis else size for axis, size in sizes)

    def _vary(self, x: Tensor) -> Tensor:
        sizes = list(x.shape)
        stretch = 1 + float(random_uniform((), *self.factor))
        sizes[self._axis] = max(round(sizes[self._axis] * stretch), 1)
        return interpolate(x, sizes[1:3], self.interpolation, self.half_pixel_centers)


class RandomWidth(_RandomSize):
    """Stretches each batch's width by `1 + f`, with `f` drawn from the range `factor`.

    Unlike in TF.js, it does so only in training, which `jit` cannot compile since the size varies.

    Args:
        factor: The range (low, high) of `f`, from -1 up. One number `n` means (-n, n).
        interpolation: "bilinear" or "nearest". `half_pixel_centers` allows the others of
            `Resizing`.
        half_pixel_centers: Selects Keras's interpolation over TF.js's.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's, but in training with a width of `round(width * (1 + f))`, at least 1.
    """

    _axis = 2


class RandomHeight(_RandomSize):
    """`RandomWidth` for the height: stretches it by `1 + f`, in training only.

    Args:
        factor: The range (low, high) of `f`, from -1 up. One number `n` means (-n, n).
        interpolation: "bilinear" or "nearest". `half_pixel_centers` allows the others of
            `Resizing`.
        half_pixel_centers: Selects Keras's interpolation over TF.js's.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's, but in training with a height of `round(height * (1 + f))`, at least 1.
    """

    _axis = 1


class RandomFlip(_Augmentation):
    """Mirrors each image with a chance of one half in each direction, in training only.

    Args:
        mode: "horizontal" swaps left and right, "vertical" top and bottom, and
            "horizontal_and_vertical" draws for both.
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        *,
        data_format: str = "channels_last",
        **options: Unpack[RandomOptions],
    ) -> None:
        super().__init__(**options)
        choice(self.name, "mode", mode, ("horizontal", "vertical", "horizontal_and_vertical"))
        self.mode = mode
        self._set_data_format(data_format)

    def _vary(self, x: Tensor) -> Tensor:
        for axis, direction in ((1, "vertical"), (2, "horizontal")):
            if direction in self.mode:
                x = where(random_uniform((x.shape[0], 1, 1, 1)) < 0.5, reverse(x, axis), x)
        return x


class _RandomTone(_Augmentation):
    _unwatched = _Augmentation._unwatched | {"_checked_range"}
    # The `value_range` that has been held against real pictures.
    _checked_range: tuple[float, float] | None = None

    def __init__(
        self,
        factor: Range,
        value_range: Sequence[float] = (0, 255),
        *,
        data_format: str = "channels_last",
        **options: Unpack[RandomOptions],
    ) -> None:
        super().__init__(**options)
        self.factor = self._factor(factor)
        self.value_range = self._range("value_range", value_range)
        self._set_data_format(data_format)

    def _factor(self, factor: Range) -> tuple[float, float]:
        return self._range("factor", factor, -1)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and self._checked_range != self.value_range:
            self._check_range(inputs)
        return super().call(inputs, training)

    def _check_range(self, x: Tensor) -> None:
        """Warn if the first pictures that are not blank are on another scale than `value_range`."""
        # An export's tensors have no values. A trace's do, and a look at them changes no result.
        data = x._data if type(x) is Tensor else None
        is_absent = isinstance(data, DeviceBuffer) and not data.backend._has_own_memory
        pixels = None if is_absent else x._array()
        if not isinstance(pixels, np.ndarray) or not pixels.size or not pixels.any():
            return
        low, high = self._checked_range = self.value_range
        least, most = float(pixels.min()), float(pixels.max())
        margin = (high - low) * _MOST_OVERSHOOT
        is_outside = least < low - margin or most > high + margin
        if is_outside or max(-least, most) < (high - low) * _LEAST_SHARE:
            warn_user(
                f"{self.name}: value_range is ({low:g}, {high:g}), but the pictures' values lie "
                f"from {least:.3g} to {most:.3g}. Give it their range, such as value_range=(0, 1) "
                "for those of image_folder."
            )


class RandomBrightness(_RandomTone):
    """Adds to each image a random share of `value_range`, and clips to it, in training only.

    Args:
        factor: The range (low, high) of that share, from -1 up. One number `n` means (-n, n).
        value_range: The lowest and the highest value of a pixel. Pictures on another scale, such
            as 0 to 1, bring a warning.
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def _vary(self, x: Tensor) -> Tensor:
        low, high = self.value_range
        shift = random_uniform((x.shape[0], 1, 1, 1), *self.factor) * (high - low)
        return clip_by_value(x + shift, low, high)


class RandomContrast(_RandomTone):
    """Scales each image about its channels' means and clips it, in training only.

    Args:
        factor: The scale lies from `1 - factor[0]` to `1 + factor[1]`. One number, from 0 to 1,
            stands for both.
        value_range: The lowest and the highest value of a pixel, to clip to.
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def _factor(self, factor: Range) -> tuple[float, float]:
        pair = factor if isinstance(factor, Sequence) else (factor, factor)
        ends = [number(self.name, "factor", end) for end in pair]
        if len(ends) != 2 or not (0 <= ends[0] <= 1 and ends[1] >= 0):
            raise ValueError(f"{self.name}: factor must lie from 0 to 1, got {factor}")
        return ends[0], ends[1]

    def _vary(self, x: Tensor) -> Tensor:
        mean = x.mean((1, 2), keep_dims=True)
        scale = random_uniform((x.shape[0], 1, 1, 1), 1 - self.factor[0], 1 + self.factor[1])
        return clip_by_value((x - mean) * scale + mean, *self.value_range)


class _RandomWarp(_Augmentation):
    def _set_sampling(
        self, fill_mode: str, interpolation: str, fill_value: float, data_format: str
    ) -> None:
        choice(self.name, "fill_mode", fill_mode, ("reflect", "wrap", "constant", "nearest"))
        self.fill_mode, self.fill_value = fill_mode, number(self.name, "fill_value", fill_value)
        choice(self.name, "interpolation", interpolation, ("bilinear", "nearest"))
        self.interpolation = interpolation
        self._set_data_format(data_format)

    def _warp(
        self, x: Tensor, matrix: _Matrix, shift: Sequence[Tensor | float] = (0.0, 0.0)
    ) -> Tensor:
        """Read each pixel `(column, row)` at `matrix @ pixel - shift`, about the image's centre."""
        batch, height, width, _ = x.shape
        centre = (width - 1) / 2, (height - 1) / 2
        terms: list[Tensor | float] = []
        for (a, b), middle, moved in zip(matrix, centre, shift, strict=True):
            terms += a, b, middle - a * centre[0] - b * centre[1] - moved
        columns = [t if isinstance(t, Tensor) else fill((batch,), t) for t in (*terms, 0.0, 0.0)]
        return transform(x, stack(columns, 1), self.interpolation, self.fill_mode, self.fill_value)


class RandomRotation(_RandomWarp):
    """Turns each image anticlockwise by a random angle, in training only.

    Args:
        factor: The range (low, high) of the angle, in full turns. One number `n` means (-n, n).
        fill_mode: What lies beyond the image's edges: "reflect", "wrap", "nearest" or "constant".
        interpolation: "bilinear" or "nearest".
        fill_value: The value there, for "constant".
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def __init__(
        self,
        factor: Range,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        *,
        fill_value: float = 0.0,
        data_format: str = "channels_last",
        **options: Unpack[RandomOptions],
    ) -> None:
        super().__init__(**options)
        self.factor = self._range("factor", factor)
        self._set_sampling(fill_mode, interpolation, fill_value, data_format)

    def _vary(self, x: Tensor) -> Tensor:
        angle = random_uniform(x.shape[:1], *self.factor) * math.tau
        cos, sin = angle.cos(), angle.sin()
        return self._warp(x, ((cos, -sin), (sin, cos)))


class _RandomPerAxis(_RandomWarp):
    def __init__(
        self,
        height_factor: Range,
        width_factor: Range | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        *,
        fill_value: float = 0.0,
        data_format: str = "channels_last",
        **options: Unpack[RandomOptions],
    ) -> None:
        super().__init__(**options)
        self.height_factor = self._range("height_factor", height_factor, -1)
        self.width_factor = (
            None if width_factor is None else self._range("width_factor", width_factor, -1)
        )
        self._set_sampling(fill_mode, interpolation, fill_value, data_format)

    def _draw(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's share for the height and for the width."""
        down = random_uniform(x.shape[:1], *self.height_factor)
        if self.width_factor is None:
            return down, down
        return down, random_uniform(x.shape[:1], *self.width_factor)


class RandomTranslation(_RandomPerAxis):
    """Moves each image down and right by random shares of its size, in training only.

    Args:
        height_factor: The range (low, high) of the share of the height, from -1 up. One number `n`
            means (-n, n).
        width_factor: The same for the width. With None, both shares are the same.
        fill_mode: What lies beyond the image's edges: "reflect", "wrap", "nearest" or "constant".
        interpolation: "bilinear" or "nearest".
        fill_value: The value there, for "constant".
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def _vary(self, x: Tensor) -> Tensor:
        down, right = self._draw(x)
        return self._warp(x, ((1.0, 0.0), (0.0, 1.0)), (right * x.shape[2], down * x.shape[1]))


class RandomZoom(_RandomPerAxis):
    """Zooms each image out by random shares, or in by negative ones, in training only.

    Args:
        height_factor: The range (low, high) of the share for the height, from -1 up. One number `n`
            means (-n, n).
        width_factor: The same for the width. With None, the image keeps its proportions.
        fill_mode: What lies beyond the image's edges: "reflect", "wrap", "nearest" or "constant".
        interpolation: "bilinear" or "nearest".
        fill_value: The value there, for "constant".
        data_format: "channels_last", or "channels_first" for channels right after the batch.
        seed: Makes the layer's draws the same in every run, whatever else is drawn.
        **options: See `Layer`.

    Shapes:
        Input: (batch, height, width, channels).
        Output: The input's.
    """

    def _vary(self, x: Tensor) -> Tensor:
        taller, wider = self._draw(x)
        return self._warp(x, ((wider + 1, 0.0), (0.0, taller + 1)))
