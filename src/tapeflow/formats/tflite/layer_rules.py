"""The operators that have weights, which may be floats or integers.

Integer weights are kept as real values and rounded again in the graph. So they can be trained, and
stay on the file's grid.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.core.errors import ModelFormatError
from tapeflow.formats.tflite.building import Builder, Operand, Order
from tapeflow.formats.tflite.constants import STATEFUL
from tapeflow.formats.tflite.quantized_rules import fixed_point, reciprocal, step_range
from tapeflow.formats.tflite.rules import Result, Steps, Use, activation_name, rule
from tapeflow.formats.tflite.tensors import BYTES, TensorInfo
from tapeflow.graphdef.node import Port

# From a file's (outputs, height, width, inputs).
_TO_HWIO, TO_HWOI = (1, 2, 3, 0), (1, 2, 0, 3)
_LSTM_WEIGHTS, _LSTM_NORMS = 17, range(20, 24)


def _is_integer(x: Operand, weights: Operand) -> bool:
    """Whether LiteRT multiplies small integers. Products with int16 are left to floats."""
    is_small = x.info.is_float or (x.info.is_quantized and x.info.dtype in BYTES)
    return is_small and weights.info.is_quantized and "16" not in weights.info.dtype


def _signed(x: Operand, weights: Operand) -> Operand:
    """The first dynamic-range files called their signed weights uint8."""
    if x.info.is_float and weights.info.dtype == "uint8" and weights.is_constant:
        info = replace(weights.info, dtype="int8")
        return Operand(info, info)
    return weights


def _integer_product(
    g: Builder, name: str, inputs: list[Any], weights: Operand, order: Order, **attrs: Any
) -> tuple[Port, Array]:
    """The last of `inputs` is the data. Also return the weights' scale for each output."""
    *others, x = inputs
    scale = weights.info.scale
    scale = scale.transpose(order) if order and scale.ndim else scale
    if (scale.ndim and scale.size != scale.shape[-1]) or x.info.scale.ndim:
        raise ModelFormatError("only the outputs of its weights may have scales of their own")
    scale, (low, high) = scale.reshape(scale.shape[-1:]), step_range(weights.info)
    steps = g.add("tflite::Quantize", g.real(weights, order), reciprocal(scale), low=low, high=high)
    operands = [*others, g.steps(x), steps, scale if x.info.is_float else None]
    x_low = 0 if x.info.is_float else step_range(x.info)[0]
    # A zero point outside its type leaves steps that no byte holds.
    if all(-255 <= step <= 0 for step in (x_low, low)) and high - low <= 255:
        attrs["lowest"] = int(x_low), -128 if low >= -128 and high <= 127 else int(low)
    return g.add(f"tflite::{name}", *operands, largest_weight=int(max(-low, high)), **attrs), scale


def _finished(g: Builder, op: Use, x: Operand, sums: Port, scale: Array, bias: Any) -> Result:
    if x.info.is_float:
        return biased(g, sums, bias)
    sums = sums if bias is None else g.add("Add", sums, bias)
    if op.output.is_float:
        return g.add("Mul", sums, x.info.scale * scale)
    if not op.output.is_quantized:
        return sums
    return Steps(sums, x.info.scale * scale / op.output.scale)


def _without_xnnpack(g: Builder, result: Result, ties: str) -> Result:
    """Round as the kernels do to which LiteRT leaves what XNNPACK does not take."""
    if not isinstance(result, Steps):
        return result
    return Steps(fixed_point(g, result.port, result.factor, ties))


def biased(g: Builder, port: Port, bias: Operand | None) -> Port:
    return port if bias is None else g.add("BiasAdd", port, _real(g, bias))


def _real(g: Builder, bias: Operand) -> Operand | Array:
    """A bias of wide integers has a scale too."""
    if bias.info.is_float or bias.info.is_quantized:
        return bias
    if not isinstance(bias.source, TensorInfo):
        raise ModelFormatError("its integer bias is not a constant")
    return np.asarray(g.store.stored(bias.source) * bias.info.scale, np.float32)


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def convolve(g: Builder, op: Use) -> Result:
    """A depthwise filter is (1, height, width, outputs), and so a grouped one with one input."""
    x, filter, bias = op[0], _signed(op[0], op[1]), op.optional(2)
    if _is_integer(x, filter):
        order = _TO_HWIO if op.operator.name == "CONV_2D" else TO_HWOI
        product = _integer_product(g, "IntegerConv2D", [x], filter, order, **op.window())
        return _finished(g, op, x, *product, bias)
    kernel = g.real(filter, _TO_HWIO)
    if op.operator.name == "CONV_2D":
        return biased(g, g.add("Conv2D", x, kernel, **op.window()), bias)
    if (channels := x.info.shape[-1:]) != filter.info.shape[-1:]:
        kernel = g.add("Reshape", kernel, (*filter.info.shape[1:3], *channels, -1))
    return biased(g, g.add("DepthwiseConv2dNative", x, kernel, **op.window()), bias)


@rule("TRANSPOSE_CONV")
def convolve_back(g: Builder, op: Use) -> Result:
    sizes, filter, x, bias = op[0], op[1], op[2], op.optional(3)
    if _is_integer(x, filter):
        name = "IntegerConv2DTranspose"
        product = _integer_product(g, name, [sizes, x], filter, _TO_HWIO, **op.window())
        result = _finished(g, op, x, *product, bias)
        return result if sizes.is_constant else _without_xnnpack(g, result, "up")
    y = g.add("Conv2DBackpropInput", sizes, g.real(filter, TO_HWOI), x, **op.window())
    return biased(g, y, bias)


@rule("CONV_3D")
def convolve_volumes(g: Builder, op: Use) -> Port:
    return biased(g, g.add("Conv3D", op[0], op[1], **op.window()), op.optional(2))


@rule("CONV_3D_TRANSPOSE")
def convolve_volumes_back(g: Builder, op: Use) -> Port:
    y = g.add("Conv3DBackpropInputV2", op[0], op[1], op[2], **op.window())
    return biased(g, y, op.optional(3))


@rule("FULLY_CONNECTED")
def fully_connected(g: Builder, op: Use) -> Result:
    x, weights, bias = op[0], _signed(op[0], op[1]), op.optional(2)
    if op.options.weights_format or op.options.quant_spec:
        raise ModelFormatError("the layout of its weights is not supported")
    if len(weights.info.shape) != 2:
        raise ModelFormatError("its weights are not a matrix")
    if not op.options.keep_dims:
        x = Operand(x.info, g.add("Reshape", g.steps(x), (-1, weights.info.shape[1])))
    if _is_integer(x, weights):
        product = _integer_product(g, "IntegerMatMul", [x], weights, (1, 0))
        return _finished(g, op, x, *product, bias)
    return biased(g, g.add("MatMul", x, weights, transpose_b=True), bias)


@rule("BATCH_MATMUL")
def batch_matmul(g: Builder, op: Use) -> Result:
    a, b = op[0], op[1]
    if not _is_integer(a, b):
        return g.add("BatchMatMulV2", a, b, adj_x=op.options.adj_x, adj_y=op.options.adj_y)
    if op.options.adj_x:
        a = Operand(a.info, g.add("Transpose", g.steps(a), _swapped(a)))
    order = _swapped(b) if op.options.adj_y else None
    result = _finished(g, op, a, *_integer_product(g, "IntegerMatMul", [a], b, order), None)
    return _without_xnnpack(g, result, "away") if b.info.zero_point.any() else result


def _swapped(matrices: Operand) -> tuple[int, ...]:
    rank = len(matrices.info.shape)
    return (*range(rank - 2), rank - 1, rank - 2)


@rule("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(g: Builder, op: Use) -> Port:
    return _recurrent(g, op, "SequenceRnn", [1, 2, 3], [4])


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(g: Builder, op: Use) -> Port:
    if op.options.is_diagonal:
        raise ModelFormatError("diagonal recurrent weights are not supported")
    attrs = _clips(op)
    if op.output.is_quantized:
        attrs |= {"output_step": op.output.scale.item(), "output_range": step_range(op.output)}
        # The cell is an int16, which saturates.
        most = 2**15 * op[19].info.scale.item()
        attrs["cell_clip"] = min(attrs["cell_clip"] or most, most)
    weights = [*range(1, 1 + _LSTM_WEIGHTS), *_LSTM_NORMS]
    return _recurrent(g, op, "SequenceLstm", weights, [18, 19], **attrs)


@rule("BIDIRECTIONAL_SEQUENCE_RNN")
def both_rnns(g: Builder, op: Use) -> Port:
    if op[1].info.is_quantized:
        raise ModelFormatError("quantised weights are not supported in it; convert it as floats")
    forward = _recurrent(g, op, "SequenceRnn", [1, 2, 3], [4])
    return _joined(g, op, forward, _recurrent(g, op, "SequenceRnn", [5, 6, 7], [8], True), 9)


@rule("BIDIRECTIONAL_SEQUENCE_LSTM")
def both_lstms(g: Builder, op: Use) -> Port:
    def direction(first: int, states: list[int], reverse: bool) -> Port:
        weights = [*range(first, first + _LSTM_WEIGHTS), *[len(op.inputs)] * len(_LSTM_NORMS)]
        return _recurrent(g, op, "SequenceLstm", weights, states, reverse, **_clips(op))

    return _joined(g, op, direction(1, [35, 36], False), direction(18, [37, 38], True), 39)


def _clips(op: Use) -> dict[str, Any]:
    return {"cell_clip": op.options.cell_clip, "projection_clip": op.options.projection_clip}


def _joined(g: Builder, op: Use, forward: Port, backward: Port, first_auxiliary: int) -> Port:
    if any(x is not None and 0 not in x.info.shape for x in op.inputs[first_auxiliary:]):
        raise ModelFormatError("an auxiliary input is not supported")
    if op.options.merges:
        return g.add("ConcatV2", forward, backward, -1)
    return g.add("IdentityN", forward, backward)


def _recurrent(
    g: Builder,
    op: Use,
    name: str,
    positions: list[int],
    states: list[int],
    reverse: bool = False,
    **attrs: Any,
) -> Port:
    x, options = op[0], op.options
    length = (x.info.sizes or ())[not options.time_major :][:1]
    if length == (1,) or not all(op[at].is_constant and op[at].info.is_variable for at in states):
        raise ModelFormatError(STATEFUL)
    given = [op.optional(position) for position in positions]
    weights = [None if w is None or 0 in w.info.shape else _signed(x, w) for w in given]
    is_dynamic = [x.info.is_float and w is not None and w.info.is_quantized for w in weights]
    return g.add(
        f"tflite::{name}",
        x,
        *(None if w is None else _real(g, w) for w in weights),
        scales=tuple(
            w.info.scale.item() if w and flag else 0.0
            for w, flag in zip(weights, is_dynamic, strict=True)
        ),
        activation=activation_name(options.cell_activation),
        time_major=options.time_major,
        asymmetric=options.asymmetric,
        reverse=reverse,
        **attrs,
    )
