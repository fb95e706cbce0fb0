"""Layers that combine several inputs."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar, TypeAlias, Unpack

from tapeflow.core.dtypes import joined_dtype
from tapeflow.core.errors import ShapeError
from tapeflow.core.tensor import Tensor
from tapeflow.kernels.checks import choice, integer, number
from tapeflow.layers import op_shapes
from tapeflow.layers.base import Layer, LayerOptions
from tapeflow.layers.kinds import FloatLayer
from tapeflow.layers.mask_passing import aligned_mask
from tapeflow.layers.normalization import unit_length
from tapeflow.layers.shapes import axis_setting, broadcast_open_shapes, distinct_sizes, inner_axes
from tapeflow.layers.symbolic import OpenShape
from tapeflow.ops.arithmetic import add, maximum, minimum, mul, sub
from tapeflow.ops.creation import ones
from tapeflow.ops.logic import logical_and, logical_or, where
from tapeflow.ops.operands import float_operand
from tapeflow.ops.shapes import broadcast_to
from tapeflow.ops.slicing import concat

_Masks: TypeAlias = list[Tensor | None] | None


def _raised(shape: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Bring a shape to `rank`, with axes of size 1 after the batch."""
    return (*shape[:1], *(1,) * (rank - len(shape)), *shape[1:])


class _Merge(Layer):
    _takes_list = True
    _input_count: ClassVar[int | None] = None
    _has_one_input = False

    def _check_count(self, shapes: list[OpenShape]) -> None:
        if not shapes or self._input_count not in (None, len(shapes)):
            wanted = self._input_count or "one or more"
            raise ValueError(f"{self.name}: takes {wanted} inputs, but got {len(shapes)}")
        self._has_one_input |= len(shapes) == 1

    def _set_mask_mode(self, mask_mode: str) -> None:
        choice(self.name, "mask_mode", mask_mode, ("all", "any"))
        self.mask_mode = mask_mode

    def _joined(self, masks: Sequence[Tensor | None]) -> Tensor | None:
        present = [mask for mask in masks if mask is not None]
        if not present or (self.mask_mode == "any" and len(present) < len(masks)):
            return None
        return reduce(logical_and if self.mask_mode == "all" else logical_or, present)

    def _output_dtypes(self, input_dtypes: list[str]) -> list[str]:
        return [joined_dtype(self.name, input_dtypes)]


class _Elementwise(_Merge):
    _combine: ClassVar[Callable[[Tensor, Tensor], Tensor]]
    _verb: ClassVar[str] = "merge"

    def __init__(self, *, mask_mode: str = "all", **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self._set_mask_mode(mask_mode)

    def compute_output_shape(self, input_shape: list[OpenShape]) -> OpenShape:
        self._check_count(input_shape)
        rank = max(map(len, input_shape))
        shapes = [_raised(shape, rank) for shape in input_shape]
        return broadcast_open_shapes(self.name, shapes, self._verb)

    def call(self, inputs: list[Tensor], training: bool = False, mask: _Masks = None) -> Tensor:
        rank = max(x.ndim for x in inputs)

        def raised(x: Tensor) -> Tensor:
            return x if x.ndim == rank else x.reshape(_raised(x.shape, rank))

        if mask is None or self.mask_mode == "all":
            return self._merge([raised(x) for x in inputs], [None] * len(inputs))
        masks = [
            None if kept is None else raised(aligned_mask(self.name, kept, x))
            for kept, x in zip(mask, inputs, strict=True)
        ]
        return self._merge([raised(x) for x in inputs], masks)

    def _merge(self, inputs: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        return reduce(type(self)._combine, inputs)

    def _reads_mask(self) -> bool:
        return self.mask_mode == "any"

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        if mask is None:
            return None
        rank = max(x.ndim for x in inputs)
        return self._joined(
            [
                None
                if kept is None
                else kept.reshape(_raised(kept.shape, kept.ndim + rank - x.ndim))
                for kept, x in zip(mask, inputs, strict=True)
            ]
        )


class Add(_Elementwise):
    """The sum of a list of inputs.

    Args:
        mask_mode: In this and every merge, the output's mask keeps a step if "all" the inputs'
            masks do, as in Keras 2. With "any", as in Keras 3, it is kept unless every input masks
            it.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that broadcast. One of lower rank gains axes after the batch.
        Output: The shape that they broadcast to.
    """

    _combine = add
    _verb = "add"


class Subtract(_Elementwise):
    """The first of two inputs less the second.

    Args:
        mask_mode: "all" or "any"; see `Add`.
        **options: See `Layer`.

    Shapes:
        Input: A list of two shapes that broadcast, as in `Add`.
        Output: The shape that they broadcast to.
    """

    _combine = sub
    _input_count = 2


class Multiply(_Elementwise):
    """The product of a list of inputs.

    Args:
        mask_mode: "all" or "any"; see `Add`. With "any", masked steps take no part.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that broadcast, as in `Add`.
        Output: The shape that they broadcast to.
    """

    def _merge(self, inputs: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        pairs = zip(inputs, masks, strict=True)
        y = reduce(mul, (x if mask is None else where(mask, x, 1) for x, mask in pairs))
        joined = self._joined(masks)
        return y if joined is None else where(joined, y, 0)


class Average(FloatLayer, _Elementwise):
    """The mean of a list of inputs.

    Args:
        mask_mode: "all" or "any"; see `Add`.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that broadcast, as in `Add`.
        Output: The shape that they broadcast to.
    """

    def _merge(self, inputs: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        return reduce(add, (float_operand(self.name, x) for x in inputs)) / len(inputs)


class _Extreme(_Elementwise):
    def _merge(self, inputs: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        y, seen = inputs[0], masks[0]
        for x, mask in zip(inputs[1:], masks[1:], strict=True):
            other = x if mask is None else where(mask, x, y)
            y = type(self)._combine(y if seen is None else where(seen, y, other), other)
            seen = self._joined([seen, mask])
        return y


class Maximum(_Extreme):
    """The largest of a list of inputs, at each position.

    Args:
        mask_mode: "all" or "any"; see `Add`. With "any", masked steps take no part.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that broadcast, as in `Add`.
        Output: The shape that they broadcast to.
    """

    _combine = maximum


class Minimum(_Extreme):
    """The smallest of a list of inputs, at each position.

    Args:
        mask_mode: "all" or "any"; see `Add`. With "any", masked steps take no part.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that broadcast, as in `Add`.
        Output: The shape that they broadcast to.
    """

    _combine = minimum


class Concatenate(_Merge):
    """Joins a list of inputs along `axis`.

    Args:
        axis: Counts the batch as 0, or from the end if negative.
        mask_mode: "all" or "any"; see `Add`.
        **options: See `Layer`.

    Shapes:
        Input: A list of shapes that differ only along `axis`.
        Output: That shape, with the sum of their sizes along `axis`.
    """

    def __init__(
        self, axis: int = -1, *, mask_mode: str = "all", **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.axis = integer(self.name, "axis", axis)
        self._set_mask_mode(mask_mode)

    def compute_output_shape(self, input_shape: list[OpenShape]) -> OpenShape:
        self._check_count(input_shape)
        try:
            return op_shapes.joined(*input_shape, axis=self.axis)
        except ValueError:
            raise ShapeError(
                f"{self.name}: cannot join shapes {input_shape} along axis {self.axis}"
            ) from None

    def call(self, inputs: list[Tensor], training: bool = False) -> Tensor:
        return concat(inputs, self.axis)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        if mask is None:
            return None
        axis = self.axis % inputs[0].ndim
        rank = max(kept.ndim for kept in mask if kept is not None)
        if axis >= rank:
            return self._joined(mask)
        parts = [
            ones(x.shape[:rank], "bool") if kept is None else broadcast_to(kept, x.shape[:rank])
            for kept, x in zip(mask, inputs, strict=True)
        ]
        return concat(parts, axis)


class Dot(_Merge):
    """For each sample, the products of two inputs summed over `axes`.

    Args:
        axes: One axis for both inputs, or one for each. The batch cannot be one.
        normalize: Whether to scale both to length 1 first, which gives the cosine.
        epsilon: The least that a squared length counts as there: 1e-7 in TF.js, 1e-12 in Keras 2
            and 1e-14 in Keras 3.
        **options: See `Layer`.

    Shapes:
        Input: A list of two shapes that agree in the batch and along `axes`.
        Output: The batch, then the other axes of the first input, then of the second; (batch, 1) if
            there are none.

    >>> tf.layers.Dot(1)([tf.tensor([[1, 2]]), tf.tensor([[3, 4]])]).tolist()
    [[11.0]]
    """

    _input_count = 2

    def __init__(
        self,
        axes: int | Sequence[int],
        normalize: bool = False,
        *,
        epsilon: float = 1e-7,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axes = axis_setting(self.name, "axes", axes)
        if isinstance(self.axes, tuple) and len(self.axes) != 2:
            raise ShapeError(f"{self.name}: axes must be one number or two, got {axes}")
        self.normalize = bool(normalize)
        self.epsilon = number(self.name, "epsilon", epsilon)
        self._rank = 0

    def _summed_axes(self, a: OpenShape, b: OpenShape) -> tuple[int, int]:
        first, second = self.axes if isinstance(self.axes, tuple) else (self.axes, self.axes)
        return inner_axes(self.name, first, a)[0], inner_axes(self.name, second, b)[0]

    def compute_output_shape(self, input_shape: list[OpenShape]) -> OpenShape:
        self._check_count(input_shape)
        a, b = input_shape
        i, j = self._summed_axes(a, b)
        if any(len(distinct_sizes(pair)) > 1 for pair in ((a[i], b[j]), (a[0], b[0]))):
            raise ShapeError(
                f"{self.name}: shapes {a} and {b} must agree in the batch and in axes {i} and {j}"
            )
        self._rank = max(self._rank, len(a), len(b))
        rest = (*a[1:i], *a[i + 1 :], *b[1:j], *b[j + 1 :])
        return b[0] if a[0] is None else a[0], *(rest or (1,))

    def call(self, inputs: list[Tensor], training: bool = False) -> Tensor:
        matrices, sizes = [], []
        for x, axis in zip(inputs, self._summed_axes(*(x.shape for x in inputs)), strict=True):
            others = [i for i in range(1, x.ndim) if i != axis]
            rest = [x.shape[i] for i in others]
            scaled = unit_length(x, (axis,), self.epsilon) if self.normalize else x
            rows = scaled.transpose((0, *others, axis))
            matrices.append(rows.reshape((x.shape[0], math.prod(rest), x.shape[axis])))
            sizes += rest
        y = matrices[0].matmul(matrices[1], transpose_b=True)
        return y.reshape((y.shape[0], *(sizes or [1])))
