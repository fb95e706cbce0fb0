"""Between real values and the integers that stand for them: `real = (integer - zero) * scale`."""

from tapeflow.core.errors import ModelFormatError, ShapeError
from tapeflow.core.sizes import assume_same_shape, surely
from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.attributes import NARROW
from tapeflow.graphdef.onnx.integers import Types
from tapeflow.graphdef.registry import graph_op
from tapeflow.graphdef.rounding import ROUNDINGS
from tapeflow.kernels.checks import axis_index, choice
from tapeflow.ops.creation import stop_gradient
from tapeflow.ops.logic import where
from tapeflow.ops.operands import float_operand, with_dtype
from tapeflow.ops.shapes import repeat


def centered(x: Tensor, zero: Tensor | None) -> Tensor:
    x = float_operand("dequantize", x)
    return x if zero is None else x - zero


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return centered(x, zero) * scale


def saturated(steps: Tensor, zero: Tensor | None, kind: str) -> Tensor:
    """Round a real value over its scale to an integer of the type `kind`. Halves go to even."""
    if kind not in NARROW:
        raise ModelFormatError(
            f"quantising to {kind or 'an unknown type'} is not supported; use 8-bit integers"
        )
    whole = ROUNDINGS["even"](steps)
    whole = whole if zero is None else whole + zero
    return with_dtype(whole.clip_by_value(*NARROW[kind]), "int32")


def spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shape scales or zero points to broadcast with `x`: one in all, per slice, or per block."""
    if surely(values.size == 1):
        return values.reshape(())
    axis = axis_index("quantization", axis, x.shape)
    size = x.shape[axis]
    if block_size < 1:
        return values.reshape((size, *[1] * (x.ndim - axis - 1)))
    blocks = (*x.shape[:axis], -(-size // block_size), *x.shape[axis + 1 :])
    if not assume_same_shape(values.shape, blocks):
        raise ShapeError(f"blocks of {block_size} need scales of {blocks}, got {values.shape}")
    return repeat(values, min(block_size, size), axis).slice(0, x.shape)


def result_type(zero: Tensor | None, input_types: Types, output_types: Types) -> str:
    return output_types[0] or ("uint8" if zero is None else input_types[2])


@graph_op("QuantizeLinear", domain="com.microsoft")
@graph_op("QuantizeLinear", domain="onnx")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    input_types: Types,
    output_types: Types,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`output_types` tells what `output_dtype` does, and `saturate` is for 8-bit floats alone."""
    choice("QuantizeLinear", "precision", precision, (0, 1))
    kind = result_type(zero, input_types, output_types)
    zero = None if zero is None else spread(zero, x, axis, block_size)
    return saturated(x / spread(scale, x, axis, block_size), zero, kind)


@graph_op("DequantizeLinear", domain="com.microsoft")
@graph_op("DequantizeLinear", domain="onnx")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """Each `output_dtype` that ONNX allows is computed as float32."""
    zero = None if zero is None else spread(zero, x, axis, block_size)
    return dequantized(x, spread(scale, x, axis, block_size), zero)


@graph_op("DynamicQuantizeLinear", domain="onnx")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return uint8 values that span those of `x` and 0, their scale and their zero point."""
    fixed = stop_gradient(x)
    low, high = fixed.min().minimum(0), fixed.max().maximum(0)
    scale = where(high == low, 1, (high - low) / 255)
    zero = saturated(-low / scale, None, "uint8")
    return saturated(x / scale, zero, "uint8"), scale, zero
