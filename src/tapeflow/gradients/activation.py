"""Gradients of activation functions."""

import math

from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, gradient
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.gradients.broadcasting import unbroadcast
from tapeflow.kernels.activation import DEFAULT_LEAK, SELU_ALPHA, SELU_SCALE
from tapeflow.ops.activation import GELU_CUBIC, composite_gelu, composite_log_softmax
from tapeflow.ops.logic import where


@gradient("Relu", save_output=True)
def relu_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    # From y, which the next layer keeps anyway, so that x need never be stored.
    return {"x": lambda: run_kernel("ReluGrad", {"dy": dy, "y": y})}


@gradient("ReluGrad", save=["y"], constant=["y"])
def relu_grad_grad(ddx: Tensor, dy: TensorSpec, y: Tensor) -> Thunks:
    return {"dy": lambda: run_kernel("ReluGrad", {"dy": ddx, "y": y})}


@gradient("Relu6", save=["x"])
def relu6_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: where((x > 0) & (x <= 6), dy, 0)}


@gradient("LeakyRelu", save=["x"])
def leaky_relu_grad(dy: Tensor, x: Tensor, *, alpha: float | None = None) -> Thunks:
    return {"x": lambda: where(x > 0, dy, dy * (DEFAULT_LEAK if alpha is None else alpha))}


@gradient("Prelu", save=["x", "alpha"])
def prelu_grad(dy: Tensor, x: Tensor, alpha: Tensor) -> Thunks:
    return {
        "x": lambda: unbroadcast(where(x > 0, dy, dy * alpha), x.shape),
        "alpha": lambda: unbroadcast(where(x > 0, 0, dy * x), alpha.shape),
    }


@gradient("Elu", save_output=True)
def elu_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: run_kernel("EluGrad", {"dy": dy, "y": y})}


@gradient("EluGrad", save=["dy", "y"])
def elu_grad_grad(ddx: Tensor, dy: Tensor, y: Tensor) -> Thunks:
    return {
        "dy": lambda: run_kernel("EluGrad", {"dy": ddx, "y": y}),
        "y": lambda: where(y < 0, ddx * dy, 0),
    }


@gradient("Selu", save=["x"])
def selu_grad(dy: Tensor, x: Tensor) -> Thunks:
    # Without the minimum, an overflow in the branch not taken would make second derivatives NaN.
    return {"x": lambda: dy * where(x > 0, 1, x.minimum(0).exp() * SELU_ALPHA) * SELU_SCALE}


@gradient("Softplus", save=["x"])
def softplus_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * x.sigmoid()}


@gradient("Sigmoid", save_output=True)
def sigmoid_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: run_kernel("SigmoidGrad", {"dy": dy, "y": y})}


@gradient("SigmoidGrad", save=["dy", "y"])
def sigmoid_grad_grad(ddx: Tensor, dy: Tensor, y: Tensor) -> Thunks:
    return {
        "dy": lambda: run_kernel("SigmoidGrad", {"dy": ddx, "y": y}),
        "y": lambda: ddx * dy * (1 - 2 * y),
    }


@composite_gelu.gradient(save=["x"])
def gelu_grad(dy: Tensor, x: Tensor, kept: list[Tensor], *, approximate: bool) -> Thunks:
    (curve,) = kept
    # The curve's slope, over sqrt(2 / pi). `x` comes in one factor at a time, so that no power of
    # it overflows where the slope is 0.
    if approximate:
        flat = 1 - curve * curve
        slope = flat + flat * x * x * (3 * GELU_CUBIC)
    else:
        slope = (x * x * -0.5).exp()
    return {"x": lambda: dy * ((curve + 1) * 0.5 + x * slope * math.sqrt(0.5 / math.pi))}


@gradient("ClipByValue", save=["x"])
def clip_grad(dy: Tensor, x: Tensor, *, clip_value_min: float, clip_value_max: float) -> Thunks:
    return {"x": lambda: where((x >= clip_value_min) & (x <= clip_value_max), dy, 0)}


@gradient("Softmax", save_output=True)
def softmax_grad(dy: Tensor, y: Tensor, logits: TensorSpec, *, dim: int = -1) -> Thunks:
    return {"logits": lambda: y * (dy - (dy * y).sum(dim, keep_dims=True))}


@composite_log_softmax.gradient(save_output=True)
def log_softmax_grad(dy: Tensor, y: Tensor, x: TensorSpec, *, axis: int) -> Thunks:
    return {"x": lambda: dy - y.exp() * dy.sum(axis, keep_dims=True)}
