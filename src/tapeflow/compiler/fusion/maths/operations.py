"""The operations that a fused formula may use, by name."""

import operator
from collections.abc import Callable
from typing import Any

from tapeflow.compiler.fusion.maths import elementary, trigonometry
from tapeflow.compiler.fusion.maths.vectors import Own, Vector

_TRIGONOMETRY = ("asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh")


def maximum(a: Own, b: Own) -> Own:
    # With a constant `b`, LLVM drops the NaN test and one instruction is left.
    return b.is_nan().select(b, a.at_least(b))


def minimum(a: Own, b: Own) -> Own:
    return b.is_nan().select(b, a.at_most(b))


def _sign(x: Vector) -> Vector:
    return (x > 0).select(1, (x < 0).select(-1, x))


def _step(x: Vector, alpha: Vector) -> Vector:
    return (x > 0).select(1, x.is_nan().select(x, alpha))


def _leak(x: Vector, alpha: Vector) -> Vector:
    return (x < 0).select(x * alpha, x)


def _elu(x: Vector, alpha: Vector) -> Vector:
    return (x < 0).select(elementary.expm1(x) * alpha, x)


def _comparison(relation: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(relation, b)


# Each generator adds "power", "floor_divide", "modulo" and "low_bits".
SHARED_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "abs": abs,
    "maximum": maximum,
    "minimum": minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_in_zeros": lambda x, bits: x.shift_in_zeros(bits),
    "select": lambda condition, a, b: condition.select(a, b),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sign": _sign,
    "step": _step,
    "leak": _leak,
    "elu": _elu,
    "is_nan": lambda x: x.is_nan(),
    "square": lambda x: x * x,
    "log1p": elementary.log1p,
    "softplus": elementary.softplus,
    "erf": elementary.erf,
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tan": elementary.tan,
    "tanh": elementary.tanh,
    **{name: getattr(trigonometry, name) for name in _TRIGONOMETRY},
    "bits": lambda x: x.bits_as("int32" if x.is_float else "float32"),
    # As a cast to int32 does, it also drops the sign of -0.
    "nan_to_zero": lambda x: ((x < 0) | (x > 0)).select(x, x.like(0)),
    "sigmoid": elementary.sigmoid,
    **{relation: _comparison(relation) for relation in ("<", "<=", ">", ">=", "==", "!=")},
}

# Rough cycles per vector, for the operations that take more than one.
COSTS = {
    **dict.fromkeys(("divide", "sqrt"), 12),
    **dict.fromkeys(("exp", "exp_to_one", "expm1", "elu"), 16),
    **dict.fromkeys(("log", "sin", "cos", "tanh", "sigmoid", "erf"), 30),
    **dict.fromkeys(("log1p", "tan", *_TRIGONOMETRY), 40),
    **dict.fromkeys(("floor_divide", "modulo"), 50),
    "softplus": 60,
    "power": 120,
}
