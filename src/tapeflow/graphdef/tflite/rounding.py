"""Rounding to whole steps, as LiteRT's kernels do it. Gradients pass straight through.

A quantised tensor is float32, and holds *steps*: the file's integers less their zero point.
"""

import math

from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.registry import graph_op
from tapeflow.graphdef.rounding import ROUNDINGS, floor
from tapeflow.graphdef.traits import declare
from tapeflow.kernels.checks import check_rank, choice
from tapeflow.kernels.resizing import height_and_width
from tapeflow.ops import grids
from tapeflow.ops.creation import stop_gradient, tensor
from tapeflow.ops.integer_products import Quantized
from tapeflow.ops.logic import where
from tapeflow.ops.operands import with_dtype

# XNNPACK's sums have multipliers of 21 bits. Either half of one, times a step, fits a float32.
_MULTIPLIER_BITS, _HALF = 21, 1024
_INT16, _SHARES = 2**15, 2048


@graph_op("Quantize", domain="tflite")
def quantize(x: Tensor, factor: Tensor, *, low: float, high: float, ties: str = "even") -> Tensor:
    choice("Quantize", "ties", ties, list(ROUNDINGS))
    return ROUNDINGS[ties](with_dtype(x, "float32") * factor).clip_by_value(low, high)


@graph_op("FixedPointMul", domain="tflite")
def fixed_point_mul(x: Tensor, fraction: Tensor, power: Tensor, *, ties: str) -> Tensor:
    """The kernels without XNNPACK round twice: after a fraction, and after a power of two."""
    choice("FixedPointMul", "ties", ties, list(ROUNDINGS))
    return ROUNDINGS[ties](ROUNDINGS["up"](with_dtype(x, "float32") * fraction) * power)


@graph_op("QuantizedAdd", domain="tflite")
def quantized_add(a: Tensor, b: Tensor, *, a_factor: float, b_factor: float) -> Tensor:
    """Return `a * a_factor + b * b_factor`, rounded as by XNNPACK's integer multipliers."""
    unit = 2.0 ** (math.frexp(max(abs(a_factor), abs(b_factor)))[1] - _MULTIPLIER_BITS)
    (a_high, a_low), (b_high, b_low) = (
        divmod(round(factor / unit), _HALF) for factor in (a_factor, b_factor)
    )
    total = a * a_high + b * b_high + floor((a * a_low + b * b_low) * (1 / _HALF))
    return ROUNDINGS["up"](total * (unit * _HALF))


@graph_op("QuantizedHardSwish", domain="tflite")
def hard_swish(x: Tensor, *, scale: float, ratio: float) -> Tensor:
    """LiteRT works in int16. `scale` is that of `x`, and `ratio` is it over the result's."""

    def times(value: Tensor, fraction: float) -> Tensor:
        return ROUNDINGS["up"](value * (min(round(fraction * _INT16), _INT16 - 1) / _INT16))

    def shifted(value: Tensor, exponent: int) -> Tensor:
        return ROUNDINGS["away"](value * 2.0**exponent).clip_by_value(-_INT16, _INT16 - 1)

    # The gate runs over all of int16 as the real value goes from -3 to 3.
    fine, (fraction, exponent) = x * 128, math.frexp(scale / 128 * _INT16 / 3)
    gate = times(shifted(fine, max(exponent - 1, 0)), fraction)
    gate = floor((shifted(gate, min(exponent, 1)) + _INT16) * 0.5)
    fraction, exponent = math.frexp(ratio / 128)
    product = gate * times(fine, fraction) * (1 / _INT16)
    return shifted(where(product < 0, -floor(-product), floor(product)), exponent)


@graph_op("QuantizedResize", domain="tflite", value_inputs=["size"])
def resize(x: Tensor, size: list[int], *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Bilinear, with each neighbour's share in whole 2048ths."""
    check_rank("QuantizedResize", "x", x.shape, 4)
    for axis, new in enumerate(height_and_width("QuantizedResize", "size", size), 1):
        old, count = tensor([x.shape[axis], new], dtype="int32").cast("float32").unstack()
        ends = (count > 1).cast("float32") * align_corners
        scale = (old - ends) / (count - ends)
        places = grids.range(0, new, dtype="int32") * scale
        if half_pixel_centers:
            places = (places + (scale * 0.5 - 0.5)).relu()
        before = places.floor()
        first, second = (
            x.gather(at.minimum(old - 1).cast("int32"), axis) for at in (before, before + 1)
        )
        share = ((places - before) * _SHARES).round() / _SHARES
        x = first + (second - first) * share.reshape((new, *[1] * (3 - axis)))
    return ROUNDINGS["up"](x)


def quantize_rows(x: Tensor, axes: int, is_symmetric: bool = False) -> tuple[Quantized, Tensor]:
    """Return `x` in steps, and their size. Each slice along the last `axes` has its own range."""
    last, fixed = list(range(x.ndim - axes, x.ndim)), stop_gradient(x)
    if is_symmetric:
        reach = fixed.abs().max(last, True)
        reach = where(reach == 0, 127, reach)
        return Quantized(ROUNDINGS["away"](x * (127 / reach)), -128), reach / 127
    low, high = fixed.min(last, True).minimum(0), fixed.max(last, True).maximum(0)
    factor = where(low == high, 1, 255 / (high - low))
    # Zero is one of the 256 levels, so the greatest value may lie just past the last.
    first_step = (low * factor).round()
    steps = ROUNDINGS["even"](x * factor).minimum(first_step + 255)
    return Quantized(steps, first_step), 1 / factor


declare("rearrange", "Quantize", domain="tflite")
