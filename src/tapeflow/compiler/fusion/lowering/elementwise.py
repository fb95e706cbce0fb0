"""Lowering of elementwise kernels. They only build expressions, which fuse."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapeflow.backends.cpu.conversion import convert
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.whole_numbers import cheap_cast
from tapeflow.compiler.fusion.rules import (
    ANY,
    EVERY,
    FLOAT,
    NUMERIC,
    WIDE_FLOAT,
    WIDE_NUMERIC,
    has_one_dtype,
    lowering,
)
from tapeflow.compiler.fusion.schedule import LARGEST_EXPRESSION, Schedule
from tapeflow.compiler.fusion.views import positions
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN
from tapeflow.core.graph import Node, Value
from tapeflow.kernels.activation import DEFAULT_LEAK, SELU_ALPHA, SELU_SCALE

_SMALL_POWERS = (1, 2, 3, 4)


def elementwise(
    name: str,
    formula: Callable[..., Expression],
    dtypes: Sequence[str] = FLOAT,
    accepts: Callable[[Node], bool] = has_one_dtype,
) -> None:
    """Register `formula(**inputs, **attrs)`, which gets its inputs broadcast already."""

    @lowering(name, dtypes, accepts, is_elementwise=True)
    def rule(schedule: Schedule, out: Value, **arguments: Any) -> Expression:
        for key, item in arguments.items():
            if isinstance(item, Expression):
                arguments[key] = schedule.broadcast(item, out.shape)
        return formula(**arguments)


def _unary(op: str) -> Callable[..., Expression]:
    return lambda x: x.apply(op)


def _binary(op: str) -> Callable[..., Expression]:
    return lambda a, b: a.apply(op, b)


def _comparison(relation: str) -> Callable[..., Expression]:
    return lambda a, b: a.compare(relation, b)


def _inputs_agree(*keys: str) -> Callable[[Node], bool]:
    return lambda node: len({node.inputs[key].dtype for key in keys}) == 1


def _clip(x: Expression, clip_value_min: float, clip_value_max: float) -> Expression:
    low, high = convert(np.array([clip_value_min, clip_value_max]), x.dtype).tolist()
    return x.apply("maximum", low).apply("minimum", high)


def _power(a: Expression, b: Expression) -> Expression:
    if b.op != "constant" or b.value not in (0.5, *_SMALL_POWERS):
        return a.apply("power", b)
    if b.value == 0.5:
        return a.apply("sqrt")
    result = a
    for _ in range(int(b.value) - 1):
        result = result.apply("multiply", a)
    return result


def _floor_div(a: Expression, b: Expression) -> Expression:
    if a.dtype == "int32":
        return a.apply("floor_divide", b)
    return a.apply("divide", b).apply("floor").cast("int32")


def _leaky_relu(x: Expression, alpha: float | None = None) -> Expression:
    return x.apply("leak", DEFAULT_LEAK if alpha is None else alpha)


def _elu_grad(dy: Expression, y: Expression) -> Expression:
    return dy.apply("multiply", y.apply("minimum", 0).apply("add", 1))


def _always(node: Node) -> bool:
    return True


def _cast(x: Expression, dtype: str) -> Expression:
    if (x.dtype, dtype) == ("float64", "int32"):
        # The instruction neither saturates nor turns NaN into 0.
        x = x.compare("==", x).select(x.apply("maximum", INT32_MIN).apply("minimum", INT32_MAX), 0)
    return cheap_cast(x, dtype) or x.cast(dtype)


def _size(x: Expression) -> Expression:
    return x.cast("float32").apply("abs")


for _name in ("Exp", "Expm1", "Log", "Sin", "Cos", "Tanh", "Sigmoid"):
    elementwise(_name, _unary(_name.lower()))
for _name in ("Log1p", "Erf", "Softplus"):
    elementwise(_name, _unary(_name.lower()))
for _name in ("Sqrt", "Floor", "Ceil", "Round"):
    elementwise(_name, _unary(_name.lower()), WIDE_FLOAT)
for _name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    elementwise(_name, _unary(_name.lower()))
for _name, _op in [("Add", "add"), ("Sub", "subtract"), ("Multiply", "multiply")]:
    elementwise(_name, _binary(_op), WIDE_NUMERIC)
for _name, _relation in [
    ("Equal", "=="),
    ("NotEqual", "!="),
    ("Less", "<"),
    ("LessEqual", "<="),
    ("Greater", ">"),
    ("GreaterEqual", ">="),
]:
    elementwise(_name, _comparison(_relation), EVERY, _inputs_agree("a", "b"))

elementwise("RealDiv", _binary("divide"), WIDE_FLOAT)
elementwise("Atan2", _binary("atan2"))
elementwise("Minimum", _binary("minimum"), WIDE_NUMERIC)
elementwise("Maximum", _binary("maximum"), WIDE_NUMERIC)
elementwise("Pow", _power, NUMERIC)
elementwise("FloorDiv", _floor_div, NUMERIC, _inputs_agree("a", "b"))
elementwise("Mod", _binary("modulo"), NUMERIC)
elementwise("Neg", _unary("negate"), WIDE_NUMERIC)
elementwise("Abs", _unary("abs"), WIDE_NUMERIC)
elementwise("Square", _unary("square"), WIDE_NUMERIC)
elementwise("SquaredDifference", lambda a, b: a.apply("subtract", b).apply("square"), WIDE_NUMERIC)
elementwise("Sign", _unary("sign"), WIDE_NUMERIC)
elementwise("Reciprocal", lambda x: x.like(1).apply("divide", x))
elementwise("IsNan", lambda x: x.compare("!=", x), EVERY, _always)
elementwise("IsInf", lambda x: _size(x).compare("==", math.inf), ANY, _always)
elementwise("IsFinite", lambda x: _size(x) < math.inf, ANY, _always)
elementwise("Rsqrt", lambda x: x.like(1).apply("divide", x.apply("sqrt")))
elementwise("Relu", lambda x: x.apply("maximum", 0), WIDE_NUMERIC)
elementwise("Relu6", lambda x: _clip(x, 0, 6), WIDE_NUMERIC)
elementwise("LeakyRelu", _leaky_relu)
elementwise("Prelu", lambda x, alpha: x.apply("leak", alpha))
elementwise("Elu", lambda x: x.apply("elu", 1))
elementwise("EluGrad", _elu_grad)
elementwise("Selu", lambda x: x.apply("elu", SELU_ALPHA).apply("multiply", SELU_SCALE))
elementwise("BitwiseAnd", _binary("and"), ("int32",))
elementwise("ClipByValue", _clip, WIDE_NUMERIC)
elementwise("LogicalAnd", _binary("and"), ("bool",))
elementwise("LogicalOr", _binary("or"), ("bool",))
elementwise("LogicalNot", _unary("not"), ("bool",))
elementwise(
    "Select",
    lambda condition, t, e: condition.cast("bool").select(t, e),
    EVERY,
    _inputs_agree("t", "e"),
)
elementwise("Cast", _cast, EVERY, _always)


@lowering("Step", ANY, is_elementwise=True)
def step(schedule: Schedule, out: Value, x: Expression, *, alpha: float | None = 0) -> Expression:
    return x.cast(out.dtype).apply("step", alpha or 0)


@lowering("AddN", WIDE_NUMERIC, has_one_dtype)
def add_n(schedule: Schedule, out: Value, tensors: list[Expression]) -> Expression:
    total, *terms = (schedule.broadcast(term, out.shape) for term in tensors)
    for term in terms:
        if total.node_count > LARGEST_EXPRESSION:
            total = schedule.materialized(total)
        total = total.apply("add", term)
    return total


@lowering("OneHot", ANY, lambda node: node.inputs["indices"].dtype == "int32")
def one_hot(
    schedule: Schedule,
    out: Value,
    indices: Expression,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: str = "int32",
) -> Expression:
    wanted = schedule.broadcast(schedule.reshaped(indices, (*indices.shape, 1)), out.shape)
    is_on = wanted.compare("==", load(positions((depth,)).broadcast(out.shape)))
    return is_on.select(constant(on_value, out.dtype, out.shape), off_value)
