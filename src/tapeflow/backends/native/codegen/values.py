"""The DSL's values. Python operators on them emit LLVM instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from tapeflow.backends.native.codegen.dsl import Builder

LANE_TYPES = {"bool": "i1", "int32": "i32", "float32": "float", "float64": "double"}
_SUFFIXES = {"bool": "i1", "int32": "i32", "float32": "f32", "float64": "f64"}
_COMPARISONS = {
    "<": ("olt", "slt"),
    "<=": ("ole", "sle"),
    ">": ("ogt", "sgt"),
    ">=": ("oge", "sge"),
    "==": ("oeq", "eq"),
    "!=": ("une", "ne"),
}
_CONVERSIONS = {
    ("bool", "int32"): "zext",
    ("bool", "float32"): "uitofp",
    ("int32", "float32"): "sitofp",
    ("int32", "float64"): "sitofp",
    ("float32", "float64"): "fpext",
    ("float64", "float32"): "fptrunc",
    ("float64", "int32"): "fptosi",
}
# By lanes, with their further arguments. They give int32's least value for what it cannot hold.
_X86_TRUNCATIONS = {
    4: ("sse2.cvttps2dq",),
    8: ("avx.cvtt.ps2dq.256",),
    16: ("avx512.mask.cvttps2dq.512", "<16 x i32> poison", "i16 -1", "i32 4"),
}


@dataclass(frozen=True, eq=False)
class Index:
    """An integer as wide as an address, known only at run time. Plain ints are folded by Python."""

    k: Builder
    name: str

    def __str__(self) -> str:
        return self.name

    def _apply(self, instruction: str, a: Int, b: Int) -> Index:
        return Index(self.k, self.k.emit(f"{instruction} {self.k.index_type} {a}, {b}"))

    def __add__(self, other: Int) -> Index:
        return self if other == 0 else self._apply("add", self, other)

    def __sub__(self, other: Int) -> Index:
        return self if other == 0 else self._apply("sub", self, other)

    def __rsub__(self, other: Int) -> Index:
        return self._apply("sub", other, self)

    def __mul__(self, other: Int) -> Int:
        return 0 if other == 0 else self if other == 1 else self._apply("mul", self, other)

    def __floordiv__(self, other: Int) -> Index:
        return self if other == 1 else self._apply("udiv", self, other)

    def __rfloordiv__(self, other: Int) -> Index:
        return self._apply("udiv", other, self)

    def __mod__(self, other: Int) -> Int:
        return 0 if other == 1 else self._apply("urem", self, other)

    def __rmod__(self, other: Int) -> Index:
        return self._apply("urem", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


Int: TypeAlias = int | Index


@dataclass(frozen=True, eq=False)
class Vector:
    """One SIMD vector. Floats follow IEEE 754 to the letter, and integers wrap round."""

    k: Builder
    name: str
    dtype: str

    @property
    def type(self) -> str:
        return self.k.vector_type(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def suffix(self) -> str:
        """The type, as the names of LLVM's intrinsics spell it."""
        return f"v{self.k.lanes}{_SUFFIXES[self.dtype]}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Lanes) -> Vector:
        return other if isinstance(other, Vector) else self.k.constant(other, self.dtype)

    def _apply(self, instruction: str, other: Lanes, dtype: str | None = None) -> Vector:
        name = self.k.emit(f"{instruction} {self}, {self.like(other).name}")
        return Vector(self.k, name, dtype or self.dtype)

    def __add__(self, other: Lanes) -> Vector:
        return self._apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Lanes) -> Vector:
        return self._apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Lanes) -> Vector:
        return self._apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Lanes) -> Vector:
        return self._apply("fdiv", other)

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        if not self.is_float:
            return self.like(0) - self
        return Vector(self.k, self.k.emit(f"fneg {self}"), self.dtype)

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Lanes) -> Vector:
        return self._apply("and", other)

    def __or__(self, other: Lanes) -> Vector:
        return self._apply("or", other)

    def __xor__(self, other: Lanes) -> Vector:
        return self._apply("xor", other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __lshift__(self, bits: Lanes) -> Vector:
        return self._apply("shl", bits)

    def __rshift__(self, bits: Lanes) -> Vector:
        return self._apply("ashr", bits)

    def shift_in_zeros(self, bits: Lanes) -> Vector:
        return self._apply("lshr", bits)

    def compare(self, relation: str, other: Lanes) -> Vector:
        for_floats, for_integers = _COMPARISONS[relation]
        if self.dtype == "bool":
            for_integers = for_integers.replace("s", "u")
        instruction = f"fcmp {for_floats}" if self.is_float else f"icmp {for_integers}"
        return self._apply(instruction, other, "bool")

    def __lt__(self, other: Lanes) -> Vector:
        return self.compare("<", other)

    def __gt__(self, other: Lanes) -> Vector:
        return self.compare(">", other)

    def is_nan(self) -> Vector:
        return self.compare("!=", self)

    def select(self, if_true: Lanes, if_false: Vector) -> Vector:
        k, sides = self.k, [if_false.like(if_true), if_false]
        if not (k.target.is_wasm and if_false.is_float):
            return Vector(k, k.emit(f"select {self}, {sides[0]}, {sides[1]}"), if_false.dtype)
        # LLVM takes some choices of floats for relaxed minima and maxima, which may lose a NaN.
        bits = f"<{k.lanes} x i{if_false.dtype[-2:]}>"
        first, second = (k.emit(f"bitcast {side} to {bits}") for side in sides)
        chosen = k.emit(f"select {self}, {bits} {first}, {bits} {second}")
        return Vector(k, k.emit(f"bitcast {bits} {chosen} to {if_false.type}"), if_false.dtype)

    def at_least(self, bound: Lanes) -> Vector:
        """Return the larger. A NaN in `self` stays; one in `bound` is ignored."""
        if self.k.target.is_wasm and self.dtype == "float32":
            return self.intrinsic("wasm.pmax", bound)
        return (self < bound).select(bound, self)

    def at_most(self, bound: Lanes) -> Vector:
        if self.k.target.is_wasm and self.dtype == "float32":
            return self.intrinsic("wasm.pmin", bound)
        return (self > bound).select(bound, self)

    def intrinsic(self, name: str, *others: Lanes) -> Vector:
        arguments = [self, *map(self.like, others)]
        result = self.k.call(self.type, f"llvm.{name}.{self.suffix}", *map(str, arguments))
        return Vector(self.k, result, self.dtype)

    def multiply_add(self, factor: Lanes, addend: Lanes) -> Vector:
        """Return `self * factor + addend`, in one instruction where the CPU has it."""
        return self.intrinsic("fmuladd", factor, addend)

    def to(self, dtype: str) -> Vector:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.compare("!=", 0)
        result_type = self.k.vector_type(dtype)
        if (self.dtype, dtype) == ("float32", "int32"):
            if self.k.target.is_x86:
                # LLVM would saturate lane by lane.
                whole = self.low_bits() ^ self.compare(">=", 2**31)._as_bits()
                return whole & self.compare("==", self)._as_bits()
            saturating = f"llvm.fptosi.sat.v{self.k.lanes}i32.{self.suffix}"
            return Vector(self.k, self.k.call(result_type, saturating, str(self)), dtype)
        instruction = _CONVERSIONS[self.dtype, dtype]
        name = self.k.emit(f"{instruction} {self} to {result_type}")
        if instruction == "fptosi":
            # A lane out of range is then some number, and not LLVM's poison, which spreads.
            name = self.k.emit(f"freeze {result_type} {name}")
        return Vector(self.k, name, dtype)

    def low_bits(self) -> Vector:
        """Return a small whole number as int32. For NaN, all bits but the highest are 0."""
        k = self.k
        if self.dtype != "float32" or not k.target.is_x86:
            return self.to("int32")
        name, *others = _X86_TRUNCATIONS[k.lanes]
        whole = k.call(k.vector_type("int32"), f"llvm.x86.{name}", str(self), *others)
        return Vector(k, whole, "int32")

    def _as_bits(self) -> Vector:
        return Vector(self.k, self.k.emit(f"sext {self} to {self.k.vector_type('int32')}"), "int32")

    def bits_as(self, dtype: str) -> Vector:
        name = self.k.emit(f"bitcast {self} to {self.k.vector_type(dtype)}")
        return Vector(self.k, name, dtype)

    def rotated(self, by: int) -> Vector:
        """Return the lanes moved `by` places down."""
        lanes = self.k.lanes
        return self.shuffled(self, [(lane + by) % lanes for lane in range(lanes)])

    def across_lanes(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine all lanes, half with half. Each lane gets the result."""
        combined = self
        for halving in range(1, self.k.lanes.bit_length()):
            combined = combine(combined, combined.rotated(self.k.lanes >> halving))
        return combined

    def shuffled(self, other: Vector, order: Sequence[int]) -> Vector:
        """Pick lanes by number. Those of `other` count on from the last of `self`."""
        numbers = ", ".join(f"i32 {lane}" for lane in order)
        shuffle = f"shufflevector {self}, {other}, <{len(order)} x i32> <{numbers}>"
        return Vector(self.k, self.k.emit(shuffle), self.dtype)


@dataclass(frozen=True, eq=False)
class FirstLanes(Vector):
    """A mask of the first `count` lanes, where that is known in advance."""

    count: int


Lanes: TypeAlias = Vector | float


def literal(value: float, dtype: str) -> str:
    """Spell a number in IR. Only digits come out, whatever a model file put in."""
    if dtype == "bool":
        return "true" if value else "false"
    if dtype == "int32":
        return str((int(value) + 2**31) % 2**32 - 2**31)
    with np.errstate(over="ignore"):
        exact = float(np.float32(value)) if dtype == "float32" else float(value)
    return f"0x{struct.pack('>d', exact).hex()}"
