"""Matrix products and convolutions of quantised values. Their integer sums are exact."""

from typing import Any

from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.constants import known
from tapeflow.graphdef.node import Node
from tapeflow.graphdef.onnx import windows
from tapeflow.graphdef.onnx.convolution import convolved, plus
from tapeflow.graphdef.onnx.integers import Types
from tapeflow.graphdef.onnx.quantization import dynamic_quantize_linear, saturated, spread
from tapeflow.graphdef.onnx.recurrent import Cell, lstm_cell, run_cells
from tapeflow.graphdef.registry import graph_op
from tapeflow.kernels.checks import check_rank
from tapeflow.kernels.windows import Sizes
from tapeflow.ops.integer_products import Quantized, integer_convolution, integer_matmul

# For each type that fits in a byte, the least value of that byte.
_LOWEST = {"uint8": 0, **dict.fromkeys(("int8", "int4", "uint4", "int2", "uint2"), -128)}


def _per_row(values: Tensor) -> Tensor:
    return values.expand_dims(1) if values.ndim == 1 and values.size > 1 else _single(values)


def _single(values: Tensor) -> Tensor:
    return values.reshape(()) if values.shape == (1,) else values


def quantized(values: Tensor, zero: Tensor | None, types: Types, *positions: int) -> Quantized:
    """`positions` are those of the values and of their zero point, which have the same type."""
    kind = next((types[at] for at in positions if at < len(types) and types[at]), "")
    lowest = _LOWEST.get(kind)
    if zero is None:
        return Quantized(values, lowest)
    if (seen := known(zero)) is not None and seen.size and seen.min() == seen.max():
        return Quantized(values, lowest, int(seen.min()))
    return Quantized(values, lowest, zero)


def multiplied(a: Quantized, b: Quantized) -> Tensor:
    """A zero point is one for all, or else one for each row of `a` or column of `b`."""
    is_row, is_column = a.values.ndim == 1, b.values.ndim == 1
    y = integer_matmul(
        Quantized(
            a.values.expand_dims(0) if is_row else a.values,
            a.lowest,
            a.zero if isinstance(a.zero, int) else _per_row(a.zero),
        ),
        b._replace(values=b.values.expand_dims(1)) if is_column else b,
    )
    y = y.squeeze(-2) if is_row else y
    return y.squeeze(-1) if is_column else y


@graph_op("MatMulInteger", domain="onnx")
def matmul_integer(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    *,
    input_types: Types,
) -> Tensor:
    left, right = quantized(a, a_zero, input_types, 0, 2), quantized(b, b_zero, input_types, 1, 3)
    return multiplied(left, right)


@graph_op("MatMulIntegerToFloat", domain="com.microsoft")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    input_types: Types,
) -> Tensor:
    left, right = quantized(a, a_zero, input_types, 0, 4), quantized(b, b_zero, input_types, 1, 5)
    return plus(multiplied(left, right) * (a_scale * b_scale), bias)


@graph_op("DynamicQuantizeMatMul", domain="com.microsoft")
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    input_types: Types,
) -> Tensor:
    return plus(_times_bytes(a, quantized(b, b_zero, input_types, 1, 3), b_scale), bias)


def _times_bytes(a: Tensor, b: Quantized, b_scale: Tensor) -> Tensor:
    integers, scale, zero = dynamic_quantize_linear(a)
    return multiplied(Quantized(integers, 0, zero), b) * (scale * b_scale)


@graph_op("QLinearMatMul", domain="onnx")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    input_types: Types,
) -> Tensor:
    factor = _per_row(a_scale) * _single(b_scale) / _per_row(y_scale)
    left, right = quantized(a, a_zero, input_types, 0, 2), quantized(b, b_zero, input_types, 3, 5)
    return saturated(multiplied(left, right) * factor, _per_row(y_zero), input_types[7])


@graph_op("QGemm", domain="com.microsoft")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    input_types: Types,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Without `y_scale`, the result is real."""
    a, b = a.transpose() if transA else a, b.transpose() if transB else b
    left, right = quantized(a, a_zero, input_types, 0, 2), quantized(b, b_zero, input_types, 3, 5)
    sums, factor = plus(multiplied(left, right), c), a_scale * alpha * b_scale
    if y_scale is None:
        return sums * factor
    return saturated(sums * (factor / y_scale), y_zero, input_types[2 if y_zero is None else 8])


def convolved_sums(node: Node, x: Quantized, w: Quantized) -> Tensor:
    """`x` is channels-last, and has one zero point. `w` may have one for each output."""
    x_zero = x.zero if isinstance(x.zero, int) else x.zero.reshape(())
    w_zero = w.zero if isinstance(w.zero, int) else spread(w.zero, w.values, 0).flatten()

    def convolve(images: Tensor, filter: Tensor, *window: Any, dilations: Sizes) -> Tensor:
        operands = Quantized(images, x.lowest, x_zero), Quantized(filter, w.lowest, w_zero)
        return integer_convolution(*operands, *window, dilations=dilations)

    return convolved(node, x.values, w.values, convolve)


@graph_op("ConvInteger", domain="onnx")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    node: Node,
    input_types: Types,
) -> Tensor:
    images = quantized(windows.channels_last(x), x_zero, input_types, 0, 2)
    return windows.channels_first(
        convolved_sums(node, images, quantized(w, w_zero, input_types, 1, 3))
    )


@graph_op("QLinearConv", domain="com.microsoft")
@graph_op("QLinearConv", domain="onnx")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    input_types: Types,
    channels_last: int = 0,
) -> Tensor:
    images = quantized(x if channels_last else windows.channels_last(x), x_zero, input_types, 0, 2)
    sums = plus(convolved_sums(node, images, quantized(w, w_zero, input_types, 3, 5)), bias)
    y = saturated(sums * (x_scale * w_scale / y_scale), y_zero, input_types[7])
    return y if channels_last else windows.channels_first(y)


@graph_op("DynamicQuantizeLSTM", domain="com.microsoft")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    node: Node,
    input_types: Types,
) -> list[Tensor]:
    """The weights are transposed. The input is quantised once, and the state at each step."""
    check_rank(node.op, "the recurrent weights", r.shape, 3)

    def cell(at: int) -> Cell:
        def project(x: Tensor) -> Tensor:
            return _times_bytes(x, quantized(w[at], w_zero[at], input_types, 1), w_scale[at])

        def recur(h: Tensor) -> Tensor:
            return _times_bytes(h, quantized(r[at], r_zero[at], input_types, 2), r_scale[at])

        return lstm_cell(node, at, project, recur, b, p)

    shape = (r.shape[0], r.shape[2], r.shape[1])
    return run_cells(node, cell, x, sequence_lens, [initial_h, initial_c], shape)
