"""The instructions that multiply a few narrow integers in each lane, and add up the products.

None of them rounds or saturates. `pmaddubsw` would, so it is not here.
"""

from dataclasses import dataclass

from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.values import Vector

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
# These multiply one vector of integers in a cycle, but add three.
_ONE_MULTIPLIER = ("znver1", "znver2")


@dataclass(frozen=True)
class Dot:
    """A lane of 32 bits has `terms` inputs of `dtype`, and meets as many weights of int8."""

    dtype = "int16"
    terms = 2
    # The least input that it takes, if those are bytes. Steps of either sign fit in more.
    lowest = 0

    def weights(self, at: Pointer) -> Vector:
        """Load a vector's weights, which take `terms` bytes for each lane."""
        k, count = at.k, 2 * at.k.lanes
        stored = k.emit(f"load <{count} x i8>, ptr {at.name}, align 1")
        wide = k.emit(f"sext <{count} x i8> {stored} to <{count} x i16>")
        return _as_lanes(at, f"<{count} x i16> {wide}")

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        k, name = total.k, f"llvm.x86.{_PMADDWD[total.k.lanes]}"
        products = k.call(total.type, name, _split(inputs, 16), _split(weights, 16))
        return total + Vector(k, products, "int32")


@dataclass(frozen=True)
class ByteDot(Dot):
    """VNNI's `vpdpbusd`, whose inputs have no sign."""

    dtype = "uint8"
    terms = 4

    def weights(self, at: Pointer) -> Vector:
        stored = f"<{4 * at.k.lanes} x i8>"
        return _as_lanes(at, f"{stored} {at.k.emit(f'load {stored}, ptr {at.name}, align 1')}")

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        k, name = total.k, f"llvm.x86.avx512.vpdpbusd.{32 * total.k.lanes}"
        return Vector(k, k.call(total.type, name, str(total), str(inputs), str(weights)), "int32")


@dataclass(frozen=True)
class SignedByteDot(ByteDot):
    """NEON's `sdot`."""

    dtype = "int8"
    lowest = -128

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        k, name = total.k, "llvm.aarch64.neon.sdot.v4i32.v16i8"
        sides = _split(weights, 8), _split(inputs, 8)
        return Vector(k, k.call(total.type, name, str(total), *sides), "int32")


def dot_for(target: Target) -> Dot | None:
    features = target.features.split(",")
    if target.is_x86:
        vnni = {16: "+avx512vnni", 8: "+avxvnni"}.get(target.lanes)
        return ByteDot() if vnni in features else Dot()
    # LLVM lists no features for Apple's CPUs, all of which have it.
    return SignedByteDot() if "+dotprod" in features or target.cpu.startswith("apple-m") else None


def is_short_of_multipliers(target: Target) -> bool:
    return target.cpu in _ONE_MULTIPLIER


def add_halves(a: Vector, b: Vector) -> Vector:
    """Add the two int16 in each lane."""
    k, halves = a.k, f"<{2 * a.k.lanes} x i16>"
    left, right = (k.emit(f"bitcast {x} to {halves}") for x in (a, b))
    return _as_lanes(a, f"{halves} {k.emit(f'add {halves} {left}, {right}')}")


def _split(lanes: Vector, bits: int) -> str:
    parts = f"<{lanes.k.lanes * 32 // bits} x i{bits}>"
    return f"{parts} {lanes.k.emit(f'bitcast {lanes} to {parts}')}"


def _as_lanes(near: Pointer | Vector, parts: str) -> Vector:
    k = near.k
    return Vector(k, k.emit(f"bitcast {parts} to {k.vector_type('int32')}"), "int32")
