"""Convolutions and matrix products with quantised weights.

Each takes its weights in steps. Without a `scale`, `x` is in steps too and the result is the exact
int32 sums. With the weights' `scale`, `x` is real and so is the result: `x` is quantised by its own
range on each call, which is what a dynamic-range model computes.

`lowest` has the least step that the type of `x` holds, and that of the weights, if both are bytes.
"""

from collections.abc import Callable

from tapeflow.core.errors import ModelFormatError, ShapeError
from tapeflow.core.sizes import maximum
from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.registry import graph_op
from tapeflow.graphdef.tflite.rounding import quantize_rows
from tapeflow.graphdef.traits import declare
from tapeflow.kernels.checks import check_rank, integers
from tapeflow.kernels.windows import check_output_shape, convolution_window
from tapeflow.ops.integer_products import Quantized, integer_convolution, integer_matmul

Ints = tuple[int, ...]
_MOST_STEPS = 255


@graph_op("IntegerMatMul", domain="tflite")
def matmul(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None = None,
    *,
    largest_weight: int,
    is_symmetric: bool = False,
    lowest: Ints = (),
) -> Tensor:
    def sums(steps: Quantized, weights: Quantized) -> Tensor:
        return integer_matmul(steps, weights, _MOST_STEPS * largest_weight)

    return _product(sums, x, weights, scale, lowest, 1, is_symmetric)


@graph_op("IntegerConv2D", domain="tflite")
def conv2d(
    x: Tensor,
    filter: Tensor,
    scale: Tensor | None = None,
    *,
    largest_weight: int,
    strides: Ints,
    dilations: Ints,
    padding: str,
    lowest: Ints = (),
) -> Tensor:
    """A depthwise filter has the shape (height, width, 1, outputs)."""

    def sums(steps: Quantized, weights: Quantized) -> Tensor:
        window, largest = (strides[1:-1], padding.lower()), _MOST_STEPS * largest_weight
        return integer_convolution(
            steps, weights, *window, dilations=dilations[1:-1], largest=largest
        )

    check_rank("IntegerConv2D", "x", x.shape, 4)
    return _product(sums, x, filter, scale, lowest, 3)


@graph_op("IntegerConv2DTranspose", domain="tflite", value_inputs=["sizes"])
def conv2d_transpose(
    sizes: list[int],
    x: Tensor,
    filter: Tensor,
    scale: Tensor | None = None,
    *,
    largest_weight: int,
    strides: Ints,
    padding: str,
    lowest: Ints = (),
) -> Tensor:
    """The filter is (height, width, inputs, outputs). It slides over `x` spread out with zeros."""
    op, shape = "IntegerConv2DTranspose", integers("conv2d_transpose", "sizes", sizes, minimum=0)
    check_rank(op, "filter", filter.shape, 4)
    forward = filter.transpose((0, 1, 3, 2)).shape
    window = convolution_window(op, shape, forward, strides=strides[1:-1], pad=padding.lower())
    if len(window) != 2:
        raise ShapeError(f"{op}: the result's shape is {shape}, but needs four axes")
    check_output_shape(op, x.shape, shape[0], window, filter.shape[2])

    def sums(steps: Quantized, weights: Quantized) -> Tensor:
        (batch, height, width, channels), (rows, columns) = x.shape, window
        gaps = [(0, 0), (0, 0), (0, rows.stride - 1), (0, 0), (0, columns.stride - 1), (0, 0)]
        spread = steps.values.reshape((batch, height, 1, width, 1, channels)).pad(gaps)
        spread = spread.reshape((batch, height * rows.stride, width * columns.stride, channels))
        margins = [
            (s.taps - 1 - s.before, maximum(s.size + s.before - s.outputs * s.stride, 0))
            for s in window
        ]
        padded = steps._replace(values=spread.pad([(0, 0), *margins, (0, 0)]))
        flipped = weights._replace(values=filter.reverse((0, 1)))
        y = integer_convolution(padded, flipped, 1, "valid", largest=_MOST_STEPS * largest_weight)
        return y.slice(0, shape)

    return _product(sums, x, filter, scale, lowest, 3)


def _product(
    sums: Callable[[Quantized, Quantized], Tensor],
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    lowest: Ints,
    axes: int,
    is_symmetric: bool = False,
) -> Tensor:
    if len(lowest) not in (0, 2) or not all(-_MOST_STEPS <= step <= 0 for step in lowest):
        raise ModelFormatError(f"lowest must be two steps from -255 to 0, got {lowest}")
    x_lowest, weights_lowest = lowest or (None, None)
    if scale is None:
        return sums(Quantized(x, x_lowest), Quantized(weights, weights_lowest))
    steps, step = quantize_rows(x, axes, is_symmetric)
    return sums(steps, Quantized(weights, weights_lowest)).cast("float32") * step * scale


declare("layer", "IntegerMatMul IntegerConv2D", ["other", "kernel"], domain="tflite")
declare("layer", "IntegerConv2DTranspose", ["other", "other", "kernel"], domain="tflite")
