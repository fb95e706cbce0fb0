"""Layers that normalise."""

import math
from collections.abc import Sequence
from typing import Unpack

from tapeflow.core.errors import ShapeError
from tapeflow.core.tensor import Tensor
from tapeflow.core.variable import assign_together
from tapeflow.kernels.checks import integer, number
from tapeflow.layers.base import LayerOptions
from tapeflow.layers.initializers import Initializer, find_initializer
from tapeflow.layers.kinds import FloatLayer
from tapeflow.layers.mask_passing import aligned_mask
from tapeflow.layers.shapes import axis_setting, inner_axes, known_size
from tapeflow.layers.symbolic import OpenShape
from tapeflow.ops.logic import where
from tapeflow.ops.normalization import batch_norm, moments, standardize
from tapeflow.ops.operands import float_operand
from tapeflow.ops.shapes import broadcast_to
from tapeflow.ops.unary import rsqrt


def unit_length(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """Scale `x` to length 1 over `axes`, taking its squared length as at least `epsilon`."""
    x = float_operand("normalize", x)
    return x * rsqrt(x.square().sum(axes, keep_dims=True).maximum(epsilon))


class AlongAxes(FloatLayer):
    """A layer whose weights have a value for each position along `axis`."""

    _passes_mask = True
    axis: int | tuple[int, ...] | None
    _sizes: tuple[int, ...] | None = None
    _input_rank = 0

    def _axes(self, shape: OpenShape) -> tuple[int, ...]:
        return inner_axes(self.name, () if self.axis is None else self.axis, shape)

    def _weight_shape(self, shape: OpenShape) -> tuple[int, ...]:
        """Return the sizes along the axes. Those of the first input hold for later ones."""
        axes = self._axes(shape)
        pairs = zip(axes, self._sizes or [None] * len(axes), strict=True)
        self._sizes = tuple(known_size(self.name, shape, axis, size) for axis, size in pairs)
        self._input_rank = max(self._input_rank, len(shape))
        return self._sizes

    def compute_output_shape(self, input_shape: OpenShape) -> OpenShape:
        self._weight_shape(input_shape)
        return input_shape

    def _spread(self, weight: Tensor, x: Tensor) -> Tensor:
        """Return a weight in a shape that broadcasts along the other axes of `x`."""
        axes = self._axes(x.shape)
        shape = tuple(
            x.shape[axis] if axis in axes else 1
            for axis in range(min(axes, default=x.ndim), x.ndim)
        )
        return weight if weight.shape == shape else weight.reshape(shape)


class _Affine(AlongAxes):
    """A normalisation that ends by multiplying by `gamma` and adding `beta`."""

    def _set_affine(
        self, epsilon: float, center: bool, scale: bool, beta: Initializer, gamma: Initializer
    ) -> None:
        self.epsilon = number(self.name, "epsilon", epsilon)
        self.center, self.scale = bool(center), bool(scale)
        self._beta_initializer = find_initializer(self.name, beta)
        self._gamma_initializer = find_initializer(self.name, gamma)

    def build(self, input_shape: OpenShape) -> None:
        shape = self._weight_shape(input_shape)
        self.gamma = (
            self.add_weight("gamma", shape, self._gamma_initializer) if self.scale else None
        )
        self.beta = self.add_weight("beta", shape, self._beta_initializer) if self.center else None

    def _affine(self, y: Tensor) -> Tensor:
        if self.gamma is not None:
            y = y * self._spread(self.gamma, y)
        return y if self.beta is None else y + self._spread(self.beta, y)

    def _standardized(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return standardize(x, axes=tuple(axes), epsilon=self.epsilon)


class BatchNormalization(_Affine):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, for each position along `axis`.

    Training uses the batch's statistics and updates their moving averages. Inference uses those
    averages, and so does training while the layer is not `trainable`.

    Args:
        axis: That of the channels. The statistics are taken over all the others.
        momentum: The share of a moving average that each step keeps.
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        unbiased_variance: Whether to scale the variance that is averaged by n / (n - 1), as Keras 2
            does for inputs of four or five axes.
        ignore_mask: Whether the statistics count masked steps, as in TF.js. Keras leaves them out.
        beta_initializer: The first values of `beta`.
        gamma_initializer: The first values of `gamma`.
        moving_mean_initializer: The moving mean's first values.
        moving_variance_initializer: The moving variance's first values.
        **options: See `Layer`.

    Shapes:
        Input: (batch, ...), with known sizes along `axis`.
        Output: The input's.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        *,
        unbiased_variance: bool = False,
        ignore_mask: bool = False,
        beta_initializer: Initializer = "zeros",
        gamma_initializer: Initializer = "ones",
        moving_mean_initializer: Initializer = "zeros",
        moving_variance_initializer: Initializer = "ones",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis = integer(self.name, "axis", axis)
        self.momentum = number(self.name, "momentum", momentum)
        self._set_affine(epsilon, center, scale, beta_initializer, gamma_initializer)
        self.unbiased_variance, self.ignore_mask = bool(unbiased_variance), bool(ignore_mask)
        self._moving_initializers = {
            "moving_mean": find_initializer(self.name, moving_mean_initializer),
            "moving_variance": find_initializer(self.name, moving_variance_initializer),
        }
        self._is_on_last_axis = True

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        self._is_on_last_axis = self.axis in (-1, len(input_shape) - 1)
        self.moving_mean, self.moving_variance = (
            self.add_weight(name, self._weight_shape(input_shape), initializer, trainable=False)
            for name, initializer in self._moving_initializers.items()
        )

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor | None = None) -> Tensor:
        mean: Tensor = self.moving_mean
        variance: Tensor = self.moving_variance
        if training and self.trainable:
            mean, variance = self._learn_moments(inputs, None if self.ignore_mask else mask)
        mean, variance = self._spread(mean, inputs), self._spread(variance, inputs)
        beta, gamma = (w if w is None else self._spread(w, inputs) for w in (self.beta, self.gamma))
        return batch_norm(inputs, mean, variance, beta, gamma, self.epsilon)

    def _learn_moments(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the batch's mean and variance, and move the averages towards them."""
        axes = [axis for axis in range(x.ndim) if axis not in self._axes(x.shape)]
        correction: Tensor | float
        if mask is None:
            mean, variance = moments(x, axes)
            size = math.prod(x.shape[axis] for axis in axes)
            correction = size / max(size - 1, 1)
        else:
            mask = broadcast_to(aligned_mask(self.name, mask, x), x.shape)
            count = mask.cast("float32").sum(axes).maximum(1)
            mean = where(mask, x, 0).sum(axes) / count
            variance = where(mask, x - self._spread(mean, x), 0).square().sum(axes) / count
            correction = count / (count - 1).maximum(1)
        averaged = variance * correction if self.unbiased_variance else variance
        assign_together(
            (average, average + (current.cast("float32") - average) * (1 - self.momentum))
            for average, current in ((self.moving_mean, mean), (self.moving_variance, averaged))
        )
        return mean, variance

    def _reads_mask(self) -> bool:
        # Only the statistics of training do, and a saved model predicts the same without.
        return False


class LayerNormalization(_Affine):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, by each sample's values on `axis`.

    Args:
        axis: The axis or axes that the statistics are taken over, and that the weights span.
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        rms_scaling: Whether to compute `gamma * x / sqrt(variance + epsilon)`, as in Keras 3,
            whatever `center` and `scale` say.
        beta_initializer: The first values of `beta`.
        gamma_initializer: The first values of `gamma`.
        **options: See `Layer`.

    Shapes:
        Input: (batch, ...), with known sizes along `axis`.
        Output: The input's.
    """

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        *,
        rms_scaling: bool = False,
        beta_initializer: Initializer = "zeros",
        gamma_initializer: Initializer = "ones",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis = axis_setting(self.name, "axis", axis)
        self.rms_scaling = bool(rms_scaling)
        center, scale = center and not rms_scaling, scale or rms_scaling
        self._set_affine(epsilon, center, scale, beta_initializer, gamma_initializer)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        axes = self._axes(inputs.shape)
        if not self.rms_scaling:
            return self._affine(self._standardized(inputs, axes))
        variance = moments(inputs, axes, keep_dims=True).variance
        return self._affine(inputs * rsqrt(variance + self.epsilon))


class GroupNormalization(_Affine):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, by groups of a sample's channels.

    The statistics are those of a group at all positions. `gamma` and `beta` are per channel.

    Args:
        groups: The number of groups, which must divide the channels. -1 makes a group per channel.
        axis: That of the channels.
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        beta_initializer: The first values of `beta`.
        gamma_initializer: The first values of `gamma`.
        **options: See `Layer`.

    Shapes:
        Input: (batch, ...), with known sizes along `axis`.
        Output: The input's.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        *,
        beta_initializer: Initializer = "zeros",
        gamma_initializer: Initializer = "ones",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.groups = -1 if groups == -1 else integer(self.name, "groups", groups, minimum=1)
        self.axis = integer(self.name, "axis", axis)
        self._set_affine(epsilon, center, scale, beta_initializer, gamma_initializer)

    def build(self, input_shape: OpenShape) -> None:
        (channels,) = self._weight_shape(input_shape)
        if channels % self.groups:
            raise ShapeError(
                f"{self.name}: {channels} channels do not split into {self.groups} groups"
            )
        super().build(input_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        shape, (axis,) = inputs.shape, self._axes(inputs.shape)
        groups = shape[axis] if self.groups == -1 else self.groups
        x = inputs.reshape((*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))
        y = self._standardized(x, [i for i in range(1, x.ndim) if i != axis])
        return self._affine(y.reshape(shape))


class RMSNormalization(AlongAxes):
    """`scale * x / sqrt(mean(x ** 2) + epsilon)`, with the mean over `axis`.

    Args:
        axis: The axis or axes that the mean is taken over, and that the learned `scale` spans.
        epsilon: Added to the mean square, so that nothing is divided by 0.
        **options: See `Layer`.

    Shapes:
        Input: (batch, ...), with known sizes along `axis`.
        Output: The input's.
    """

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.axis = axis_setting(self.name, "axis", axis)
        self.epsilon = number(self.name, "epsilon", epsilon)

    def build(self, input_shape: OpenShape) -> None:
        self.scale = self.add_weight("scale", self._weight_shape(input_shape), "ones")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = float_operand(self.name, inputs)
        power = x.square().mean(self._axes(x.shape), keep_dims=True)
        return x * rsqrt(power + self.epsilon) * self._spread(self.scale, x)


class UnitNormalization(FloatLayer):
    """Scales each sample to length 1 over `axis`: `x / sqrt(max(sum(x ** 2), epsilon))`.

    Args:
        axis: The axis or axes that the sum is taken over. The batch cannot be one.
        epsilon: The least that the squared length counts as: 1e-12 in Keras 2, and 1e-24 in Keras
            3.
        **options: See `Layer`.

    Shapes:
        Input: (batch, ...).
        Output: The input's.
    """

    _passes_mask = True

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        *,
        epsilon: float = 1e-12,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis = axis_setting(self.name, "axis", axis)
        self.epsilon = number(self.name, "epsilon", epsilon)

    def compute_output_shape(self, input_shape: OpenShape) -> OpenShape:
        inner_axes(self.name, self.axis, input_shape)
        return input_shape

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return unit_length(inputs, inner_axes(self.name, self.axis, inputs.shape), self.epsilon)
