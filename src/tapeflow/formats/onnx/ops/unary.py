"""Functions of one tensor."""

import functools

from tapeflow.formats.export.builder import TypeAttribute
from tapeflow.formats.onnx.graph import Value, apply, cast, compare, emit
from tapeflow.formats.onnx.ops.registry import converter

_SAME_NAME = (
    *("Neg", "Abs", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Softplus", "Sigmoid"),
)

for _op in _SAME_NAME:
    converter(_op)(functools.partial(emit, _op))
for _op, _test in {"IsNan": "IsNaN", "IsInf": "IsInf", "LogicalNot": "Not"}.items():
    converter(_op)(functools.partial(compare, _test))


@converter("IsFinite")
def is_finite(x: Value) -> Value:
    return emit("Not", apply("Or", compare("IsNaN", x), compare("IsInf", x)))


@converter("Cast")
def convert(x: Value, *, SrcT: TypeAttribute, DstT: TypeAttribute) -> Value:
    if (x.dtype, DstT.dtype) == ("float32", "int32"):
        x = apply("Where", compare("IsNaN", x), 0, x)
    return cast(x, DstT.dtype)


@converter("Square")
def square(x: Value) -> Value:
    return emit("Mul", x, x)


@converter("Rsqrt")
def rsqrt(x: Value) -> Value:
    return emit("Reciprocal", emit("Sqrt", x))


@converter("Expm1")
def expm1(x: Value) -> Value:
    # Near 0, subtracting 1 would cancel every digit.
    power = emit("Exp", x)
    near = apply("Mul", emit("Tanh", apply("Mul", x, 0.5)), apply("Add", power, 1))
    return apply("Where", compare("Less", emit("Abs", x), 1), near, apply("Sub", power, 1))


@converter("Log1p")
def log1p(x: Value) -> Value:
    # Near 0, adding 1 would round the digits away.
    near = apply("Mul", emit("Atanh", apply("Div", x, apply("Add", x, 2))), 2)
    far = emit("Log", apply("Add", x, 1))
    return apply("Where", compare("Less", emit("Abs", x), 0.5), near, far)


@converter("ClipByValue")
def clip(x: Value, low: Value, high: Value) -> Value:
    return emit("Clip", x, low, high)


@converter("Relu6")
def relu6(x: Value) -> Value:
    return clip(x, x.graph.constant(0, x.dtype), x.graph.constant(6, x.dtype))


@converter("Softmax")
def softmax(x: Value) -> Value:
    return emit("Softmax", x, axis=x.places([-1])[0])
