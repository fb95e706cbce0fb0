"""Steps of a Keras model that only its files can bring in."""

import inspect
from typing import Any, Unpack

import numpy as np

from tapeflow.core.dtypes import dtype_name, float_dtype, joined_dtype
from tapeflow.core.errors import ShapeError
from tapeflow.core.names import look_up
from tapeflow.core.tensor import Tensor, as_tensor
from tapeflow.kernels.checks import integer, number
from tapeflow.layers.base import Layer, LayerOptions
from tapeflow.layers.op_functions import FUNCTIONS, Function
from tapeflow.layers.recurrent import first_of
from tapeflow.layers.shapes import broadcast_open_shapes, known_size
from tapeflow.layers.symbolic import OpenShape, open_shape
from tapeflow.ops.creation import fill
from tapeflow.pickles import pickled

_NUMBER_SETTINGS = {
    *("alpha", "constant_values", "epsilon", "max_value"),
    *("negative_slope", "threshold", "x_max", "x_min"),
}


@pickled
class KerasOp(Layer):
    """One of `FUNCTIONS`. Each None among `operands` is an input; the others are constants."""

    _takes_list = True
    _unwatched = Layer._unwatched | {"operands", "settings"}

    def __init__(
        self,
        function: str,
        operands: list[Any],
        settings: dict[str, Any],
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        compute = look_up(self.name, "function", function, FUNCTIONS).compute
        self.function, self.operands, self.settings = function, operands, dict(settings)
        self._constants = [x if x is None else self._constant(x) for x in operands]
        for key in self.settings.keys() & _NUMBER_SETTINGS:
            number(self.name, key, settings[key])
        try:
            inspect.signature(compute).bind(*operands, **settings)
        except TypeError as error:
            raise ValueError(
                f"{self.name}: this call of {function} is not supported: {error}"
            ) from None

    @property
    def _function(self) -> Function:
        # Not kept, since many are lambdas, which do not pickle.
        return look_up(self.name, "function", self.function, FUNCTIONS)

    def compute_output_shape(self, input_shape: Any) -> Any:
        shapes = self._filled(input_shape, [x if x is None else x.shape for x in self._constants])
        try:
            return self._function.shape(*shapes, **self.settings)
        except (ValueError, TypeError) as error:
            raise ShapeError(f"{self.name}: {error}") from None

    def call(self, inputs: list[Tensor], training: bool = False) -> Any:
        return self._function.compute(*self._filled(inputs, self._constants), **self.settings)

    def _check_shape(self, input_shape: Any, keywords: dict[str, Any]) -> None:
        """The rules need a size's value, so the ops are left to check free ones."""
        super()._check_shape(list(map(open_shape, input_shape)), keywords)

    def _constant(self, value: Any) -> Tensor:
        """Whole numbers stay integers, so that they suit indices and keep an input's dtype."""
        return as_tensor(self.name, np.asarray(value))

    def _filled(self, inputs: list[Any], constants: list[Any]) -> list[Any]:
        if len(inputs) != sum(x is None for x in constants):
            raise ValueError(f"{self.name}: cannot take {len(inputs)} inputs")
        remaining = iter(inputs)
        return [next(remaining) if x is None else x for x in constants]

    def _output_dtypes(self, input_dtypes: list[str]) -> list[str]:
        dtypes = self._filled(input_dtypes, [x if x is None else x.dtype for x in self._constants])
        common = joined_dtype(self.name, dtypes)
        dtype = self.settings.get("dtype") or self._function.dtype or common
        return [float_dtype(common) if dtype == "float" else dtype_name(self.name, dtype)]


@pickled
class KerasMask(Layer):
    """Passes its first input on, with the mask of the second if there is one, or else with none."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        return first_of(input_shape)

    def call(self, inputs: Any, training: bool = False) -> Any:
        return first_of(inputs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask[-1] if isinstance(mask, list) else None

    def _is_list_of_inputs(self, inputs: Any) -> bool:
        return isinstance(inputs, list)


@pickled
class LayerScale(Layer):
    """A learned factor for each channel, as the ConvNeXt models of `keras.applications` have."""

    def __init__(
        self, init_values: float, projection_dim: int, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.init_values = number(self.name, "init_values", init_values)
        self.projection_dim = integer(self.name, "projection_dim", projection_dim, minimum=1)

    def build(self, input_shape: OpenShape) -> None:
        self.gamma = self.add_weight(
            "gamma", (self.projection_dim,), lambda shape: fill(shape, self.init_values)
        )

    def compute_output_shape(self, input_shape: OpenShape) -> OpenShape:
        known_size(self.name, input_shape, -1, self.projection_dim)
        return input_shape

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return inputs * self.gamma


@pickled
class CustomScaleLayer(Layer):
    """`a + b * scale`, the residual sum of InceptionResNetV2 in `keras.applications`."""

    _takes_list = True

    def __init__(self, scale: float, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.scale = number(self.name, "scale", scale)

    def compute_output_shape(self, input_shape: list[OpenShape]) -> OpenShape:
        if len(input_shape) != 2:
            raise ValueError(f"{self.name}: takes 2 inputs, but got {len(input_shape)}")
        return broadcast_open_shapes(self.name, input_shape)

    def call(self, inputs: list[Tensor], training: bool = False) -> Tensor:
        return inputs[0] + inputs[1] * self.scale


@pickled
class KerasAugmentation(Layer):
    """Stands for RandomHue and its kin, which change their input only in training."""

    def __init__(self, kind: str, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.kind = kind

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training:
            raise ValueError(
                f"{self.name}: Keras's {self.kind} can predict here, but not train; "
                "make a model of the layers after it, and train that"
            )
        return inputs


KERAS_STEPS = (KerasOp, KerasMask, LayerScale, CustomScaleLayer, KerasAugmentation)
