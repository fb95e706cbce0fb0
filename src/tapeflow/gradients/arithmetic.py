"""Gradients of arithmetic on two tensors.

For a real loss L, the gradient of a complex z is dL/dRe(z) + i dL/dIm(z), as in TensorFlow and
PyTorch. So a rule multiplies `dy` by the conjugate of the derivative.
"""

from tapeflow.core.gradient_registry import Thunks, declare_constant, gradient
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.gradients.broadcasting import unbroadcast
from tapeflow.ops.arithmetic import mul
from tapeflow.ops.complex_numbers import conj
from tapeflow.ops.creation import stop_gradient
from tapeflow.ops.logic import where
from tapeflow.ops.operands import float_operand
from tapeflow.ops.unary import round

declare_constant("FloorDiv")


@gradient("Add")
def add_grad(dy: Tensor, a: TensorSpec, b: TensorSpec) -> Thunks:
    return {"a": lambda: unbroadcast(dy, a.shape), "b": lambda: unbroadcast(dy, b.shape)}


@gradient("Sub")
def sub_grad(dy: Tensor, a: TensorSpec, b: TensorSpec) -> Thunks:
    return {"a": lambda: unbroadcast(dy, a.shape), "b": lambda: -unbroadcast(dy, b.shape)}


@gradient("Multiply", save=["a", "b"])
def multiply_grad(dy: Tensor, a: Tensor, b: Tensor) -> Thunks:
    return {
        "a": lambda: unbroadcast(mul(dy, conj(b)), a.shape),
        "b": lambda: unbroadcast(mul(dy, conj(a)), b.shape),
    }


@gradient("RealDiv", save=["b"], save_output=True)
def real_div_grad(dy: Tensor, y: Tensor, a: TensorSpec, b: Tensor) -> Thunks:
    # y / b, because a / (b * b) overflows long before the answer does.
    return {
        "a": lambda: unbroadcast(dy / conj(b), a.shape),
        "b": lambda: -unbroadcast(dy * conj(y / b), b.shape),
    }


@gradient("Pow", save=["a", "b"], save_output=True)
def pow_grad(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Thunks:
    base = float_operand("pow", a)
    # 0 ** 0 is flat in the base, where the formula gives 0 * inf. As in TF.js, a base that is not
    # positive gives the exponent no gradient.
    return {
        "a": lambda: unbroadcast(
            dy * b * where((base == 0) & (b == 0), 1, base) ** (b - 1), a.shape
        ),
        "b": lambda: unbroadcast(
            dy * where(base > 0, y, 0) * where(base > 0, base, 1).log(), b.shape
        ),
    }


@gradient("Minimum", save=["a", "b"])
def minimum_grad(dy: Tensor, a: Tensor, b: Tensor) -> Thunks:
    # Select, not multiply by a mask: an infinite dy times 0 would hand NaN to the loser.
    return {
        "a": lambda: unbroadcast(where(a <= b, dy, 0), a.shape),
        "b": lambda: unbroadcast(where(a > b, dy, 0), b.shape),
    }


@gradient("Maximum", save=["a", "b"])
def maximum_grad(dy: Tensor, a: Tensor, b: Tensor) -> Thunks:
    return {
        "a": lambda: unbroadcast(where(a >= b, dy, 0), a.shape),
        "b": lambda: unbroadcast(where(a < b, dy, 0), b.shape),
    }


@gradient("Mod", save=["a", "b"], save_output=True)
def mod_grad(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Thunks:
    # Not floor(a / b), which is one too many where the division rounds up to a whole number.
    return {
        "a": lambda: unbroadcast(dy, a.shape),
        "b": lambda: -unbroadcast(dy * round((a - y) / b), b.shape),
    }


@gradient("SquaredDifference", save=["a", "b"])
def squared_difference_grad(dy: Tensor, a: Tensor, b: Tensor) -> Thunks:
    slope = dy * (a - b) * 2
    return {"a": lambda: unbroadcast(slope, a.shape), "b": lambda: -unbroadcast(slope, b.shape)}


@gradient("Atan2", save=["a", "b"])
def atan2_grad(dy: Tensor, a: Tensor, b: Tensor) -> Thunks:
    # The scale cancels, and keeps the squares from overflow and underflow.
    scale = stop_gradient(abs(a).maximum(abs(b)))
    rise, run = a / scale, b / scale
    weight = dy / (rise * rise + run * run) / scale
    return {
        "a": lambda: unbroadcast(weight * run, a.shape),
        "b": lambda: -unbroadcast(weight * rise, b.shape),
    }


@gradient("AddN")
def add_n_grad(dy: Tensor, tensors: list[TensorSpec]) -> Thunks:
    return {"tensors": [lambda: dy] * len(tensors)}
