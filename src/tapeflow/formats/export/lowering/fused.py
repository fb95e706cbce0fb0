"""Kernels that are a product, a bias and an activation, taken apart."""

from typing import Any

from tapeflow.formats.export.lowering.layout import elementwise, reshape
from tapeflow.formats.export.lowering.registry import lower_kernel, lowering
from tapeflow.formats.export.wires import Result, Wire, cast


def _register(name: str, product: str) -> None:
    @lowering(name)
    def lower(
        y: Result,
        bias: Wire | None = None,
        prelu_activation_weights: Wire | None = None,
        activation: str = "linear",
        leakyrelu_alpha: float | None = None,
        **arguments: Any,
    ) -> Wire:
        def call(kernel: str, **inputs: Any) -> Wire:
            result = lower_kernel(kernel, y, **inputs)
            assert isinstance(result, Wire)
            return result

        def aligned(x: Wire) -> Wire:
            is_per_plane = arguments.get("data_format") == "NCHW" and x.rank == 1
            return cast(reshape(x, (*x.shape, 1, 1)) if is_per_plane else x, y.dtype)

        x = call(product, **arguments)
        x = elementwise("AddV2", x, aligned(bias)) if bias else x
        if prelu_activation_weights:
            return call("Prelu", x=x, alpha=aligned(prelu_activation_weights))
        if activation == "leakyrelu":
            leak = {} if leakyrelu_alpha is None else {"alpha": leakyrelu_alpha}
            return call("LeakyRelu", x=x, **leak)
        return x if activation == "linear" else call(activation.capitalize(), x=x)


_register("FusedConv2D", "Conv2D")
_register("FusedDepthwiseConv2D", "DepthwiseConv2dNative")
_register("_FusedMatMul", "BatchMatMul")
