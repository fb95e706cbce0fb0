"""Casts of values that were just rounded and clipped, as a quantised model's are at every layer."""

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.core.dtypes import INT32_MAX


def cheap_cast(x: Expression, dtype: str) -> Expression | None:
    """Return `x.cast(dtype)` in fewer instructions, if what `x` is made of allows that."""
    if (x.dtype, dtype) == ("float32", "int32") and _is_clipped(x):
        return x.apply("nan_to_zero").apply("low_bits", dtype="int32")
    if dtype == "float32" and x.op == "low_bits" and x.arguments[0].op == "nan_to_zero":
        return x.arguments[0] if _is_whole(x.arguments[0]) else None
    return None


def _is_clipped(x: Expression) -> bool:
    """Whether it is NaN, or else between two constants that int32 holds."""
    if x.op != "minimum" or (inner := x.arguments[0]).op != "maximum":
        return False
    bounds = x.arguments[1], inner.arguments[1]
    return all(bound.op == "constant" and abs(bound.value) < INT32_MAX // 2 for bound in bounds)


def _is_whole(x: Expression) -> bool:
    """Whether it has no fraction. It may be NaN or infinite."""
    if x.op == "constant":
        return x.value.is_integer()
    if x.op in ("add", "subtract", "minimum", "maximum", "nan_to_zero"):
        return all(map(_is_whole, x.arguments))
    return x.op in ("round", "floor") or (x.op == "cast" and x.arguments[0].dtype == "int32")
