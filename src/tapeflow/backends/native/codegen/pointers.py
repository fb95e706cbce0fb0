"""The DSL's access to memory: whole vectors, ragged edges and strides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tapeflow.backends.native.codegen.values import FirstLanes, Index, Int, Vector
from tapeflow.core.dtypes import NARROW_DTYPES

if TYPE_CHECKING:
    from tapeflow.backends.native.codegen.dsl import Builder

# A dtype's type in memory, its name in intrinsics, and its alignment.
_STORED = {
    "bool": ("i8", "i8", 1),
    "int32": ("i32", "i32", 4),
    "float32": ("float", "f32", 4),
    "float64": ("double", "f64", 4),
    # These are loaded as int32 or float32. Only the integers are stored, as their low bits.
    **dict.fromkeys(("int8", "uint8"), ("i8", "i8", 1)),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), ("i16", "i16", 2)),
}
# The others have no instruction for it, and LLVM would call a library.
_CONVERTING_HALVES = ("avx512", "avx2", "neon")
_HALF_SIGN, _HALF_INFINITY, _SMALLEST_NORMAL_HALF = 0x8000, 0x7C00, 0x400
# The difference between the two exponents' biases, in its place in a float32.
_REBIAS = (127 - 15) << 23


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an element. With a `mask`, memory is touched only in its lanes."""

    k: Builder
    base: str
    dtype: str
    # Elements past `base`. WebAssembly's loads and stores add a constant for free.
    ahead: int = 0

    @property
    def name(self) -> str:
        if not self.ahead:
            return self.base
        # LLVM folds the constant only into a sum that cannot wrap, and its loop optimiser would
        # lose that promise if it saw through to the base.
        return self._moved(self.k.emit(f"freeze ptr {self.base}"), self.ahead, "nuw")

    def __add__(self, elements: Int) -> Pointer:
        if elements == 0:
            return self
        if isinstance(elements, int) and elements > 0 and self.k.target.is_wasm:
            return replace(self, ahead=self.ahead + elements)
        return replace(self, base=self._moved(self.base, elements))

    def _moved(self, base: str, elements: Int, flags: str = "") -> str:
        k, element = self.k, _STORED[self.dtype][0]
        return k.emit(f"getelementptr {flags} {element}, ptr {base}, {k.index_type} {elements}")

    def load(self, stride: Int = 1, mask: Vector | None = None) -> Vector:
        """Load a vector whose lanes lie `stride` elements apart. Masked-off lanes are arbitrary."""
        k, (element, _, align) = self.k, _STORED[self.dtype]
        if stride == 0:
            return self._loaded(k.splat(element, k.emit(f"load {element}, ptr {self.name}")))
        if stride == 1 and mask is None:
            whole = f"load <{k.lanes} x {element}>, ptr {self.name}, align {align}"
            return self._loaded(k.emit(whole))
        return self._masked_load(*self._addresses(stride, "load", "gather"), mask)

    def gather(self, offsets: Vector, mask: Vector | None = None) -> Vector:
        """Load each lane from its own offset."""
        k = self.k
        name = k.emit(f"getelementptr {_STORED[self.dtype][0]}, ptr {self.name}, {offsets}")
        return self._masked_load("gather", f"<{k.lanes} x ptr> {name}", f"v{k.lanes}p0", mask)

    def index(self) -> Index:
        """Load one int32."""
        return self.k.from_int32(self.k.emit(f"load i32, ptr {self.name}"))

    def store_index(self, value: Int) -> None:
        """Store one int32."""
        self.k.statement(f"store i32 {self.k.to_int32(value)}, ptr {self.name}")

    def store(self, value: Vector, stride: Int = 1, mask: Vector | None = None) -> None:
        k, (element, suffix, align) = self.k, _STORED[self.dtype]
        stored = f"<{k.lanes} x {element}>"
        change = "zext" if self.dtype == "bool" else "trunc" if self.dtype in NARROW_DTYPES else ""
        name = k.emit(f"{change} {value} to {stored}") if change else value.name
        if stride == 1 and mask is None:
            k.statement(f"store {stored} {name}, ptr {self.name}, align {align}")
            return
        if stride == 1 and isinstance(mask, FirstLanes) and k.target.name != "avx512":
            self._store_in_pieces(f"{stored} {name}", mask.count)
            return
        kind, address, address_suffix = self._addresses(stride, "store", "scatter")
        intrinsic = f"llvm.masked.{kind}.v{k.lanes}{suffix}.{address_suffix}"
        lanes = str(mask or k.constant(True, "bool"))
        k.call("void", intrinsic, f"{stored} {name}", address, f"i32 {align}", lanes)

    def _store_in_pieces(self, vector: str, count: int) -> None:
        """Store the first lanes by powers of 2. AVX2's masked store is very slow on AMD's CPUs."""
        k, (element, _, align), start = self.k, _STORED[self.dtype], 0
        while start < count:
            size = 1 << (count - start).bit_length() - 1
            numbers = ", ".join(f"i32 {start + lane}" for lane in range(size))
            piece = k.emit(f"shufflevector {vector}, {vector}, <{size} x i32> <{numbers}>")
            place = (self + start).name
            k.statement(f"store <{size} x {element}> {piece}, ptr {place}, align {align}")
            start += size

    def prefetch(self) -> None:
        """Ask for this cache line in the second-level cache. Any address is safe."""
        self.k.call("void", "llvm.prefetch.p0", f"ptr {self.name}", "i32 0", "i32 2", "i32 1")

    def prefetch_now(self, *, is_store: bool) -> None:
        """Ask for this line in the first-level cache, and for a store take it from other cores."""
        kind = f"i32 {int(is_store)}"
        self.k.call("void", "llvm.prefetch.p0", f"ptr {self.name}", kind, "i32 3", "i32 1")

    def _masked_load(
        self, kind: str, address: str, address_suffix: str, mask: Vector | None
    ) -> Vector:
        k, (element, suffix, align) = self.k, _STORED[self.dtype]
        stored, lanes = f"<{k.lanes} x {element}>", str(mask or k.constant(True, "bool"))
        intrinsic = f"llvm.masked.{kind}.v{k.lanes}{suffix}.{address_suffix}"
        arguments = address, f"i32 {align}", lanes, f"{stored} zeroinitializer"
        return self._loaded(k.call(stored, intrinsic, *arguments))

    def _loaded(self, name: str) -> Vector:
        if self.dtype in NARROW_DTYPES:
            return _widened(self.k, name, self.dtype)
        if self.dtype == "bool":
            name = self.k.emit(f"icmp ne <{self.k.lanes} x i8> {name}, zeroinitializer")
        return Vector(self.k, name, self.dtype)

    def _addresses(self, stride: Int, contiguous: str, strided: str) -> tuple[str, str, str]:
        k = self.k
        if stride == 1:
            return contiguous, f"ptr {self.name}", "p0"
        offsets_type = f"<{k.lanes} x {k.index_type}>"
        steps = k.splat(k.index_type, str(stride))
        offsets = k.emit(f"mul {offsets_type} {k.lane_numbers(k.index_type)}, {steps}")
        element = _STORED[self.dtype][0]
        name = k.emit(f"getelementptr {element}, ptr {self.name}, {offsets_type} {offsets}")
        return strided, f"<{k.lanes} x ptr> {name}", f"v{k.lanes}p0"


def _widened(k: Builder, name: str, dtype: str) -> Vector:
    narrow = f"<{k.lanes} x {_STORED[dtype][0]}> {name}"
    if dtype == "float16" and k.target.name in _CONVERTING_HALVES:
        halves = f"<{k.lanes} x half>"
        cast = k.emit(f"bitcast {narrow} to {halves}")
        return Vector(k, k.emit(f"fpext {halves} {cast} to {k.vector_type('float32')}"), "float32")
    extension = "sext" if dtype.startswith("int") else "zext"
    bits = Vector(k, k.emit(f"{extension} {narrow} to {k.vector_type('int32')}"), "int32")
    if "float" not in dtype:
        return bits
    return (bits << 16 if dtype == "bfloat16" else _from_half(bits)).bits_as("float32")


def _from_half(half: Vector) -> Vector:
    size = half & (_HALF_SIGN - 1)
    subnormal = (size.to("float32") * 2.0**-24).bits_as("int32")
    normal = (size << 13) + (size < _HALF_INFINITY).select(_REBIAS, size.like(2 * _REBIAS))
    return (size < _SMALLEST_NORMAL_HALF).select(subnormal, normal) | ((half & _HALF_SIGN) << 16)


@dataclass(frozen=True, eq=False)
class Counter(Pointer):
    """Reads like a pointer into the int32 array 0, 1, 2, ..., but touches no memory."""

    position: Int = 0

    def __add__(self, elements: Int) -> Counter:
        return replace(self, position=self.position + elements)

    def load(self, stride: Int = 1, mask: Vector | None = None) -> Vector:
        lanes = Vector(self.k, self.k.lane_numbers("i32"), "int32")
        return self.k.spread(self.position) + lanes * self.k.spread(stride)
