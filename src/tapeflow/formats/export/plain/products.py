"""Matrix products and convolutions, and the kernels that add a bias and an activation to them."""

import functools
from typing import Any

from tapeflow.core.sizes import (
    is_empty,
)
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.formats.export.plain.vocabulary import (
    call,
    cut,
    filled,
    move_axis,
    nonempty,
    plain,
)
from tapeflow.formats.export.plain.windows import smallest_image, window_attrs
from tapeflow.kernels.convolution import ConvolutionLayout
from tapeflow.kernels.fused import PRODUCTS, aligned_shape
from tapeflow.ops.einsum import einsum
from tapeflow.ops.integer_products import Quantized, integer_convolution, integer_matmul
from tapeflow.ops.operands import with_dtype

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")


@plain("IntegerProduct")
def integer_product(
    y: TensorSpec, x: Tensor, filter: Tensor, lowest: Tensor, *, middle: int = 0, **attrs: Any
) -> Tensor:
    operands = Quantized(x), Quantized(filter, zero=middle)
    return (integer_matmul if filter.ndim == 2 else integer_convolution)(*operands, **attrs)


@plain("BatchMatMul")
def matmul(y: TensorSpec, a: Tensor, b: Tensor, **flips: bool) -> Tensor:
    if is_empty(a.shape):
        return filled(y, 0)
    return cut(nonempty(a).matmul(nonempty(b), **flips), y)


@plain("Einsum")
def contract(y: TensorSpec, tensors: list[Tensor], *, equation: str) -> Tensor:
    return einsum(equation, *tensors)


def _convolve(kernel: str, y: TensorSpec, filter: Tensor, **arguments: Any) -> Tensor:
    x = arguments.pop("dy" if kernel in TRANSPOSED else "x")
    shape = arguments.pop("input_shape", None)
    if is_empty(x.shape) or is_empty(filter.shape):
        return filled(y, 0)
    layout, attrs = ConvolutionLayout(kernel, **arguments), window_attrs(x.ndim - 2, **arguments)
    axis = 1 if layout.is_channels_first else -1
    x, attrs["filter"] = move_axis(with_dtype(x, y.dtype), axis, -1), with_dtype(filter, y.dtype)
    if shape is None:
        x = nonempty(x, smallest_image(filter.shape[:-2], attrs))
        images = call(kernel, x=x, **attrs).slice(0, layout.shape(y.shape))
    else:
        images = call(kernel, dy=x, input_shape=layout.shape(shape), **attrs)
    return move_axis(images, -1, axis)


def _fused(
    product: str,
    y: TensorSpec,
    bias: Tensor | None = None,
    prelu_activation_weights: Tensor | None = None,
    activation: str = "linear",
    leakyrelu_alpha: float | None = None,
    **arguments: Any,
) -> Tensor:
    def aligned(x: Tensor) -> Tensor:
        return x.reshape(
            aligned_shape(product, "bias", x.shape, y.shape, arguments.get("data_format"))
        )

    x = call(product, **arguments)
    x = x if bias is None else x + aligned(bias)
    if prelu_activation_weights is not None:
        return x.prelu(aligned(prelu_activation_weights))
    if activation == "leakyrelu":
        return call("LeakyRelu", x=x, alpha=leakyrelu_alpha)
    return x if activation == "linear" else call(activation.capitalize(), x=x)


for _kernel in (*CONVOLUTIONS, *TRANSPOSED):
    plain(_kernel)(functools.partial(_convolve, _kernel))
for _kernel, _product in PRODUCTS.items():
    plain(_kernel)(functools.partial(_fused, _product))
