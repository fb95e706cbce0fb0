"""Gradients of functions of one tensor."""

import math

from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, declare_constant, gradient
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.ops.logic import where
from tapeflow.ops.unary import cos, cosh, exp, rsqrt, sin, sinh

declare_constant("Floor", "Ceil", "Round", "Sign", "Step", "IsNan", "IsInf", "IsFinite")


@gradient("Neg")
def neg_grad(dy: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: -dy}


@gradient("Abs", save=["x"])
def abs_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: where(x < 0, -dy, where(x == 0, 0, dy))}


@gradient("Square", save=["x"])
def square_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * x * 2}


@gradient("Sqrt", save_output=True)
def sqrt_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: dy / (2 * y)}


@gradient("Rsqrt", save_output=True)
def rsqrt_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: dy * -0.5 * y * y * y}


@gradient("Exp", save_output=True)
def exp_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: dy * y}


@gradient("Expm1", save=["x"])
def expm1_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * exp(x)}


@gradient("Log", save=["x"])
def log_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy / x}


@gradient("Sin", save=["x"])
def sin_grad(dy: Tensor, x: Tensor) -> Thunks:
    # `cos` casts an integer x to float32.
    return {"x": lambda: cos(x) * dy}


@gradient("Cos", save=["x"])
def cos_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: -sin(x) * dy}


@gradient("Tanh", save_output=True)
def tanh_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: run_kernel("TanhGrad", {"dy": dy, "y": y})}


@gradient("TanhGrad", save=["dy", "y"])
def tanh_grad_grad(ddx: Tensor, dy: Tensor, y: Tensor) -> Thunks:
    return {
        "dy": lambda: run_kernel("TanhGrad", {"dy": ddx, "y": y}),
        "y": lambda: ddx * dy * y * -2,
    }


@gradient("Reciprocal", save_output=True)
def reciprocal_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: -dy * y * y}


@gradient("Log1p", save=["x"])
def log1p_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy / (1 + x)}


@gradient("Tan", save_output=True)
def tan_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    return {"x": lambda: dy * (1 + y * y)}


@gradient("Asin", save=["x"])
def asin_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * rsqrt(_one_minus_square(x))}


@gradient("Acos", save=["x"])
def acos_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: -dy * rsqrt(_one_minus_square(x))}


@gradient("Atan", save=["x"])
def atan_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy / (1 + x * x)}


@gradient("Sinh", save=["x"])
def sinh_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * cosh(x)}


@gradient("Cosh", save=["x"])
def cosh_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * sinh(x)}


@gradient("Asinh", save_output=True)
def asinh_grad(dy: Tensor, y: Tensor, x: TensorSpec) -> Thunks:
    # cosh(y) is sqrt(x * x + 1), without the overflow of the square.
    return {"x": lambda: dy / cosh(y)}


@gradient("Acosh", save=["x"])
def acosh_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * rsqrt(x - 1) * rsqrt(x + 1)}


@gradient("Atanh", save=["x"])
def atanh_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy / _one_minus_square(x)}


@gradient("Erf", save=["x"])
def erf_grad(dy: Tensor, x: Tensor) -> Thunks:
    return {"x": lambda: dy * exp(-x * x) * (2 / math.sqrt(math.pi))}


def _one_minus_square(x: Tensor) -> Tensor:
    # In factors, which keep their digits near 1 and -1.
    return (1 - x) * (1 + x)
