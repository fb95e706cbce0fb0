"""Arithmetic, comparisons and logic on tensors that broadcast."""

import functools
import math

from tapeflow.formats.onnx.graph import (
    Value,
    apply,
    cast,
    compare,
    emit,
    plain,
    plain_order,
)
from tapeflow.formats.onnx.ops.registry import converter

_ARITHMETIC = {
    "AddV2": "Add",
    "Sub": "Sub",
    "Mul": "Mul",
    "RealDiv": "Div",
    "Minimum": "Min",
    "Maximum": "Max",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "SelectV2": "Where",
    "Prelu": "PRelu",
}
_COMPARISONS = {
    "Equal": "Equal",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
}

for _op, _name in _ARITHMETIC.items():
    converter(_op)(functools.partial(apply, _name))
for _op, _name in _COMPARISONS.items():
    converter(_op)(functools.partial(compare, _name))


@converter("NotEqual")
def not_equal(a: Value, b: Value) -> Value:
    return emit("Not", compare("Equal", a, b))


@converter("SquaredDifference")
def squared_difference(a: Value, b: Value) -> Value:
    difference = apply("Sub", a, b)
    return emit("Mul", difference, difference)


@converter("FloorDiv")
def floor_divide(a: Value, b: Value) -> Value:
    """ONNX's division of integers rounds towards zero, so it gets only exact multiples."""
    a, divisor = cast(a, "int64"), _divisor(b)
    quotient = cast(apply("Div", apply("Sub", a, apply("Mod", a, divisor)), divisor), "int32")
    return quotient if _has_no_zero(b) else apply("Where", compare("Equal", b, 0), 0, quotient)


@converter("FloorMod")
def mod(a: Value, b: Value) -> Value:
    if a.dtype == "int32":
        return cast(apply("Mod", cast(a, "int64"), _divisor(b)), "int32")
    # ONNX's remainder of floats has the sign of a, and ours that of b.
    rest = apply("Mod", a, b, fmod=1)
    signs_differ = compare("Less", apply("Mul", rest, emit("Sign", b)), 0)
    return apply("Where", signs_differ, apply("Add", rest, b), rest)


def _divisor(b: Value) -> Value:
    """A processor traps on an integer divided by 0, and on the lowest int32 divided by -1."""
    return cast(b if _has_no_zero(b) else apply("Where", compare("Equal", b, 0), 1, b), "int64")


def _has_no_zero(x: Value) -> bool:
    return x.array is not None and bool(x.array.all())


@converter("Pow")
def power(a: Value, b: Value) -> Value:
    if a.dtype == "float32":
        return apply("Pow", a, b)
    # By repeated squaring, which wraps around as ours does. Runtimes go through floats.
    is_known = b.array is not None and b.array.min() >= 0
    bits = int(b.array.max()).bit_length() if b.array is not None and is_known else 31
    result, square, rest = a.graph.constant(1, a.dtype), a, b
    for _ in range(max(bits, 1)):
        is_odd = compare("Equal", apply("Mod", rest, 2), 1)
        result = apply("Where", is_odd, apply("Mul", result, square), result)
        square, rest = emit("Mul", square, square), apply("Div", rest, 2)
    is_fraction = apply("And", compare("Less", b, 0), emit("Not", _is_unit(a)))
    return result if is_known else apply("Where", is_fraction, 0, result)


def _is_unit(x: Value) -> Value:
    return compare("Equal", emit("Abs", x), 1)


@converter("Atan2")
def atan2(a: Value, b: Value) -> Value:
    rise, run = emit("Abs", a), emit("Abs", b)
    angle = emit("Atan", apply("Div", rise, run))
    # Two zeros or two infinities have no quotient.
    diagonal = apply("Mul", emit("Sign", rise), math.pi / 4)
    angle = apply("Where", compare("Equal", rise, run), diagonal, angle)
    angle = apply("Where", _has_minus(b), apply("Sub", math.pi, angle), angle)
    return apply("Where", _has_minus(a), emit("Neg", angle), angle)


def _has_minus(x: Value) -> Value:
    """Only its reciprocal tells -0 from 0."""
    return compare("Less", apply("Add", x, emit("Reciprocal", x)), 0)


@converter("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return emit("MatMul", plain(a), plain(b), order=plain_order(max(a.rank, b.rank)))
