"""A builder of one LLVM function: its loops, branches and variables.

Python loops unroll. `loop`, `vectors` and `when` emit machine control flow, and run their Python
body once for each copy of it that the code needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.values import (
    LANE_TYPES,
    FirstLanes,
    Index,
    Int,
    Vector,
    literal,
)

Held = TypeVar("Held", Vector, Index)
# The function of a WebAssembly module that calls a kernel.
BY_NUMBER = "call_by_number"
_RELATIONS = {"<": "slt", ">": "sgt", "==": "eq", "!=": "ne"}


class Builder:
    """Builds `void f(ptr words, ptr bases, begin, end, workspace, reached)`.

    That is the type of all our code. Words and numbers are as wide as an address. `workspace` is
    the address of the thread's own memory, or 0. `reached` is where the thread's last range of this
    step's tasks ended, or -1.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes, self.word_bytes = target.lanes, target.word_bytes
        self.index_type = f"i{8 * target.word_bytes}"
        self.begin, self.end = Index(self, "%begin"), Index(self, "%end")
        self.workspace, self.reached = Index(self, "%workspace"), Index(self, "%reached")
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    @property
    def parameters(self) -> str:
        numbers = self._typed(self.begin, self.end, self.workspace, self.reached)
        return f"ptr %words, ptr %bases, {numbers}"

    def function(self, name: str, attributes: str = "") -> str:
        header = f"define void @{name}({self.parameters}) nounwind {attributes} {{"
        return "\n".join([header, *self._prologue, *self._lines, "ret void", "}"])

    def module(self, name: str) -> str:
        return "\n".join([*self.declarations, self.function(name)])

    def emit(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, result_type: str, function: str, *arguments: str) -> str:
        """Call an intrinsic. Each argument is a type and a value."""
        types = [a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments]
        self.declarations[f"declare {result_type} @{function}({', '.join(types)})"] = None
        instruction = f"call {result_type} @{function}({', '.join(arguments)})"
        if result_type == "void":
            self.statement(instruction)
            return ""
        return self.emit(instruction)

    def call_code(
        self,
        function: Index,
        words: Index,
        bases: Index,
        begin: Int,
        end: Int,
        workspace: Int = 0,
        reached: Int = -1,
    ) -> None:
        """Call the generated function at an address, or in WebAssembly that of a number."""
        pointers = [self.word_at(address, 0) for address in (words, bases)]
        arguments = ", ".join([*pointers, self._typed(begin, end, workspace, reached)])
        if self.target.is_wasm:
            self.statement(f"call void @{BY_NUMBER}({self._typed(function)}, {arguments})")
        else:
            self.statement(f"call void {self.pointer_to(function)}({arguments})")

    def _typed(self, *numbers: Int) -> str:
        return ", ".join(f"{self.index_type} {number}" for number in numbers)

    def address_of(self, pointer: str) -> Index:
        return Index(self, self.emit(f"ptrtoint ptr {pointer} to {self.index_type}"))

    def pointer_to(self, address: Index) -> str:
        return self.emit(f"inttoptr {self._typed(address)} to ptr")

    def word_at(self, address: Index, word: Int) -> str:
        return f"ptr {self.pointer_to(address + word * self.word_bytes)}"

    def load_word(self, address: Index, word: Int) -> Index:
        return Index(self, self.emit(f"load {self.index_type}, {self.word_at(address, word)}"))

    def store_word(self, address: Index, word: Int, value: Int) -> None:
        self.statement(f"store {self._typed(value)}, {self.word_at(address, word)}")

    def to_int32(self, index: Int) -> str:
        return str(index) if self.word_bytes == 4 else self.emit(f"trunc i64 {index} to i32")

    def from_int32(self, name: str) -> Index:
        return Index(self, name if self.word_bytes == 4 else self.emit(f"sext i32 {name} to i64"))

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Emit at the top of the function, for values that every block may use."""
        body, self._lines = self._lines, self._prologue
        yield
        self._lines = body

    def vector_type(self, dtype: str) -> str:
        return f"<{self.lanes} x {LANE_TYPES[dtype]}>"

    def constant(self, value: float, dtype: str = "float32") -> Vector:
        return Vector(self, f"splat ({LANE_TYPES[dtype]} {literal(value, dtype)})", dtype)

    def lane_numbers(self, element: str) -> str:
        return "<" + ", ".join(f"{element} {lane}" for lane in range(self.lanes)) + ">"

    def splat(self, element: str, scalar: str) -> str:
        vector = f"<{self.lanes} x {element}>"
        first = self.emit(f"insertelement {vector} poison, {element} {scalar}, i64 0")
        everywhere = f"<{self.lanes} x i32> zeroinitializer"
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def spread(self, index: Int) -> Vector:
        """Return `index` as int32 in every lane."""
        if isinstance(index, int):
            return self.constant(index, "int32")
        return Vector(self, self.splat("i32", self.to_int32(index)), "int32")

    def first_lanes(self, count: Int) -> Vector:
        """Return the mask of the first `count` lanes."""
        if isinstance(count, int):
            flags = ", ".join(f"i1 {literal(lane < count, 'bool')}" for lane in range(self.lanes))
            return FirstLanes(self, f"<{flags}>", "bool", min(max(count, 0), self.lanes))
        return Vector(self, self.lane_numbers("i32"), "int32") < self.spread(count)

    def any_lane(self, mask: Vector) -> str:
        return self.call("i1", f"llvm.vector.reduce.or.{mask.suffix}", str(mask))

    def test(self, a: Int, relation: str, b: Int) -> str:
        return self.emit(f"icmp {_RELATIONS[relation]} {self.index_type} {a}, {b}")

    def select(self, condition: str, a: Int, b: Int) -> Index:
        return Index(self, self.emit(f"select i1 {condition}, {self._typed(a, b)}"))

    def minimum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        kind = self.index_type
        return Index(self, self.call(kind, f"llvm.smin.{kind}", self._typed(a), self._typed(b)))

    def variable(self, initial: Held) -> Variable[Held]:
        return Variable(self, initial)

    def index_variable(self, initial: Int) -> Variable[Index]:
        return Variable(self, Index(self, str(initial)))

    def scratch(self, vectors: int) -> Pointer:
        """Return space on the stack for that many float32 vectors."""
        with self.prologue():
            name = self.emit(f"alloca [{vectors} x {self.vector_type('float32')}], align 64")
        return Pointer(self, name, "float32")

    def scratch_words(self, count: int) -> Index:
        """Return the address of that many words on the stack."""
        with self.prologue():
            return self.address_of(self.emit(f"alloca [{count} x {self.index_type}]"))

    def label(self) -> str:
        return f"block{next(self._numbers)}"

    def place(self, label: str) -> None:
        """Start a block, which the current one falls into."""
        self._lines += [f"br label %{label}", f"{label}:"]

    def jump_if(self, condition: str, label: str, *, weights: str = "") -> None:
        otherwise = self.label()
        self._lines += [
            f"br i1 {condition}, label %{label}, label %{otherwise}{weights}",
            f"{otherwise}:",
        ]

    @contextmanager
    def when(self, condition: str, *, rare: bool = False) -> Iterator[None]:
        done = self.label()
        weights = ', !prof !{!"branch_weights", i32 2000, i32 1}' if rare else ""
        self.jump_if(self.emit(f"xor i1 {condition}, true"), done, weights=weights)
        yield
        self.place(done)

    def loop(self, start: Int, stop: Int, step: int = 1, *, unroll: int = 1) -> Iterator[Int]:
        """Loop over a range. One of at most `unroll` rounds, known in advance, is written out."""
        is_known = isinstance(start, int) and isinstance(stop, int)
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= unroll * step:
            yield from range(start, stop, step)
            return
        top, done = self.label(), self.label()
        counter = self.index_variable(start)
        if not is_known:
            self.jump_if(self.test(start + 1, ">", stop), done)
        self.place(top)
        current = counter.value
        yield current
        counter.value = following = current + step
        self.jump_if(self.test(following, "<", stop), top)
        self.place(done)

    def vectors(
        self, start: Int, count: Int, *, is_whole: bool = False, abreast: int = 1
    ) -> Iterator[tuple[Int, Vector | None]]:
        """Cover `count` elements: yield each vector's position, and a mask for a ragged last one.

        `is_whole` promises that `count` is a multiple of the lanes. As far as they fit, so many
        vectors go `abreast`.
        """
        if abreast > 1:
            # LLVM splits a vector that is too wide, and interleaves the parts' instructions.
            self.lanes *= abreast
            left = count % self.lanes
            for position in self.loop(start, start + count - left, self.lanes):
                yield position, None
            self.lanes //= abreast
            start, count = start + count - left, left
        rest = 0 if is_whole else count % self.lanes
        edge = start + count - rest
        for position in self.loop(start, edge, self.lanes):
            yield position, None
        if isinstance(rest, Index):
            with self.when(self.test(rest, "!=", 0)):
                yield edge, self.first_lanes(rest)
        elif rest:
            yield edge, self.first_lanes(rest)


class Variable(Generic[Held]):
    """A value that loops and branches may change. It ends up in a register."""

    def __init__(self, k: Builder, initial: Held) -> None:
        self._k = k
        self._initial: Held = initial
        self._type = initial.type if isinstance(initial, Vector) else k.index_type
        with k.prologue():
            self._slot = k.emit(f"alloca {self._type}")
        self.value = initial

    @property
    def value(self) -> Held:
        name = self._k.emit(f"load {self._type}, ptr {self._slot}")
        if isinstance(self._initial, Vector):
            return Vector(self._k, name, self._initial.dtype)
        return Index(self._k, name)

    @value.setter
    def value(self, new: Held) -> None:
        self._k.statement(f"store {self._type} {new.name}, ptr {self._slot}")
