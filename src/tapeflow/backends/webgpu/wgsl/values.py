"""A shader's values. Python operators on them write lines of WGSL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tapeflow.core.dtypes import INT32_MAX

if TYPE_CHECKING:
    from tapeflow.backends.webgpu.wgsl.shader import Shader

# A vector has this many lanes. Memory delivers one as fast as a single number.
LANES = 4
_SCALAR_TYPES = {"bool": "bool", "int32": "i32", "uint32": "u32", "float32": "f32"}
_INFINITY_BITS = 0x7F800000
_BUILT_INS = {"rint": "round"}


def type_name(dtype: str, width: int = 1) -> str:
    return _SCALAR_TYPES[dtype] if width == 1 else f"vec{width}<{_SCALAR_TYPES[dtype]}>"


def bits_of(number: float, dtype: str) -> int:
    """Return the word that holds a number. Only that reaches a shader, whatever a file put in."""
    if dtype == "float32":
        with np.errstate(over="ignore"):
            return int(np.float32(number).view(np.int32))
    return int(bool(number)) if dtype == "bool" else (int(number) + 2**31) % 2**32 - 2**31


@dataclass(frozen=True, eq=False)
class Value:
    """One number, or a vector of `width` of them. Integers wrap round."""

    shader: Shader
    name: str
    dtype: str = "int32"
    width: int = 1

    def __str__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        return self.shader.literal(other, self.dtype).splat(self.width)

    def splat(self, width: int) -> Value:
        if width == self.width:
            return self
        return Value(self.shader, f"vec{width}({self})", self.dtype, width)

    def lane(self, index: Int) -> Value:
        return self if self.width == 1 else Value(self.shader, f"{self}[{index}]", self.dtype)

    def _let(self, text: str, dtype: str | None = None) -> Value:
        return self.shader.let(text, dtype or self.dtype, self.width)

    def _apply(self, symbol: str, other: Operand, dtype: str | None = None) -> Value:
        return self._let(f"{self} {symbol} {self.like(other)}", dtype)

    def _is_neutral(self, other: Operand, neutral: int) -> bool:
        return self.dtype == "int32" and not isinstance(other, Value) and other == neutral

    def __add__(self, other: Operand) -> Value:
        return self if self._is_neutral(other, 0) else self._apply("+", other)

    def __sub__(self, other: Operand) -> Value:
        return self if self._is_neutral(other, 0) else self._apply("-", other)

    def __mul__(self, other: Operand) -> Value:
        return self if self._is_neutral(other, 1) else self._apply("*", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("/", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Int) -> Value:
        """For indices, which are not negative. A GPU divides those in fewer steps."""
        return self if self._is_neutral(other, 1) else self._let(f"i32(u32({self}) / u32({other}))")

    def __mod__(self, other: Int) -> Value:
        return self._let(f"i32(u32({self}) % u32({other}))")

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self._let(f"-{self}")

    def __abs__(self) -> Value:
        return self.intrinsic("abs")

    def __and__(self, other: Operand) -> Value:
        return self._apply("&", other)

    def __or__(self, other: Operand) -> Value:
        return self._apply("|", other)

    def __xor__(self, other: Operand) -> Value:
        return self._apply("!=" if self.dtype == "bool" else "^", other)

    def __invert__(self) -> Value:
        return self._let(f"{'!' if self.dtype == 'bool' else '~'}{self}")

    def __lshift__(self, bits: Operand) -> Value:
        return self._apply("<<", self.like(bits).bits_as("uint32"))

    def __rshift__(self, bits: Operand) -> Value:
        return self._apply(">>", self.like(bits).bits_as("uint32"))

    def shift_in_zeros(self, bits: Operand) -> Value:
        return (self.bits_as("uint32") >> self.like(bits)).bits_as("int32")

    def compare(self, relation: str, other: Operand) -> Value:
        if self.dtype == "bool":
            return self.to("int32").compare(relation, self.like(other).to("int32"))
        # A driver may take it that there is no NaN, and that a number equals itself.
        if self.is_float and relation == "!=":
            return ~self.compare("==", other)
        if self.is_float and relation == "==" and self.like(other).name == self.name:
            return ~self.is_nan()
        return self._apply(relation, other, "bool")

    def __lt__(self, other: Operand) -> Value:
        return self.compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare(">", other)

    def is_nan(self) -> Value:
        if not self.is_float:
            return self.compare("!=", self)
        return (self.bits_as("int32") & INT32_MAX) > _INFINITY_BITS

    def select(self, if_true: Operand, if_false: Value) -> Value:
        return if_false._let(f"select({if_false}, {if_false.like(if_true)}, {self})")

    def at_least(self, bound: Operand) -> Value:
        """Return the larger. A NaN in `self` stays; one in `bound` is ignored."""
        return self._keeping_nan(self.intrinsic("max", bound))

    def at_most(self, bound: Operand) -> Value:
        return self._keeping_nan(self.intrinsic("min", bound))

    def _keeping_nan(self, result: Value) -> Value:
        return self.is_nan().select(self, result) if self.is_float else result

    def intrinsic(self, name: str, *others: Operand) -> Value:
        arguments = [self, *map(self.like, others)]
        if name == "copysign":
            size, sign = (x.bits_as("int32") for x in arguments)
            return (size & INT32_MAX | sign & ~INT32_MAX).bits_as("float32")
        return self._let(f"{_BUILT_INS.get(name, name)}({', '.join(map(str, arguments))})")

    def by_lane(self, function: str, *others: Value, dtype: str | None = None) -> Value:
        """Call a function of `library.wgsl`, which takes single numbers."""
        self.shader.include(function)
        calls = [
            f"{function}({', '.join(str(x.lane(lane)) for x in (self, *others))})"
            for lane in range(self.width)
        ]
        return self._let(calls[0] if self.width == 1 else f"vec4({', '.join(calls)})", dtype)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        return self.intrinsic("fma", factor, addend)

    def to(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.compare("!=", 0)
        whole = self.converted(dtype)
        if not self.is_float:
            return whole
        # WGSL leaves NaN open, and stops at the largest float32 that fits.
        return self.is_nan().select(0, self.compare(">=", 2**31).select(INT32_MAX, whole))

    def converted(self, dtype: str) -> Value:
        """Like `to`, for a number that the other type holds."""
        return self._let(f"{type_name(dtype, self.width)}({self})", dtype)

    def bits_as(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        name = f"bitcast<{type_name(dtype, self.width)}>({self})"
        return Value(self.shader, name, dtype, self.width)


Operand: TypeAlias = Value | float
Int: TypeAlias = Value | int
