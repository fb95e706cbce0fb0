"""A shader's arrays: buffers that are bound to it, and memory that a workgroup shares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tapeflow.backends.webgpu.limits import device_bytes
from tapeflow.backends.webgpu.wgsl.values import LANES, Int, Value, type_name

if TYPE_CHECKING:
    from tapeflow.backends.webgpu.wgsl.shader import Shader


class Element(NamedTuple):
    dtype: str
    width: int

    @property
    def name(self) -> str:
        return type_name(self.dtype, self.width)


class Memory:
    """Offsets count words, of which a bool takes one. A vector starts at a multiple of its lanes.

    An array has one type, which is known only once all its uses are. So they go through functions.
    """

    def __init__(self, shader: Shader, name: str, dtype: str) -> None:
        self._shader, self._name, self._dtype = shader, name, dtype
        self._stored = "int32" if dtype == "bool" else dtype
        self._loads: set[int] = set()
        self._stores: set[int] = set()
        self._is_agreed_on = False
        self.shared_length = 0

    @property
    def is_shared(self) -> bool:
        return self.shared_length > 0

    @property
    def is_written(self) -> bool:
        return bool(self._stores)

    def load(self, offset: Int, width: int = 1) -> Value:
        self._loads.add(width)
        loaded = self._shader.read(f"{self._name}_load{width}({offset})", self._stored, width)
        return loaded.to(self._dtype)

    def load_uniform(self, offset: int) -> Value:
        """Load a shared number between two barriers. Further barriers may depend on it."""
        self._is_agreed_on = True
        return self._shader.read(f"{self._name}_agreed({offset})", self._stored)

    def store(self, offset: Int, value: Value) -> None:
        self._stores.add(value.width)
        self._shader.line(f"{self._name}_store{value.width}({offset}, {value.to(self._stored)});")

    @property
    def element(self) -> Element:
        # Writing one lane may write its whole vector, and so undo another thread's work.
        holds_vectors = LANES in self._loads | self._stores and 1 not in self._stores
        return Element(self._stored, LANES if holds_vectors else 1)

    def as_storage(self, binding: int) -> Iterator[str]:
        space = f"var<storage, {'read_write' if self.is_written else 'read'}>"
        yield f"@group(0) @binding({binding}) {space} {self._name}: array<{self.element.name}>;"
        yield from self.functions(self._name, self.element)

    def as_uniform(self, binding: int, length: int) -> Iterator[str]:
        element = Element(self._stored, LANES)
        array = f"array<{element.name}, {math.ceil(length / LANES)}>"
        yield f"@group(0) @binding({binding}) var<uniform> {self._name}: {array};"
        yield from self.functions(self._name, element)

    def functions(self, array: str, element: Element, start: int = 0) -> Iterator[str]:
        """Yield its loads and stores, if it lies in that array from the element `start` on."""

        def places(lanes: int) -> list[str]:
            if element.width == 1:
                return [f"{array}[at + {start + lane}]" for lane in range(lanes)]
            return [f"{array}[(at >> 2u) + {start}]" + ("[at & 3]" if lanes == 1 else "")]

        if self._is_agreed_on:
            found = f"workgroupUniformLoad(&{places(1)[0]})"
            yield f"fn {self._name}_agreed(at: i32) -> {element.name} {{ return {found}; }}"
        for lanes in sorted(self._loads):
            kind, found = type_name(self._stored, lanes), ", ".join(places(lanes))
            yield f"fn {self._name}_load{lanes}(at: i32) -> {kind} {{ return {kind}({found}); }}"
        for lanes in sorted(self._stores):
            parts = ["x"] if element.width == lanes else [f"x[{lane}]" for lane in range(lanes)]
            body = " ".join(f"{y} = {x};" for y, x in zip(places(lanes), parts, strict=True))
            kind = type_name(self._stored, lanes)
            yield f"fn {self._name}_store{lanes}(at: i32, x: {kind}) {{ {body} }}"


def shared_declarations(sections: Sequence[Sequence[Memory]]) -> Iterator[str]:
    """A workgroup runs only one section of a shader, so they all use the same memory."""
    starts, lengths = _laid_out(sections)
    arrays = {element: f"shared{number}" for number, element in enumerate(lengths)}
    for element, length in lengths.items():
        yield f"var<workgroup> {arrays[element]}: array<{element.name}, {length}>;"
    for memory, start in starts.items():
        yield from memory.functions(arrays[memory.element], memory.element, start)


def shared_bytes(sections: Sequence[Sequence[Memory]]) -> int:
    lengths = _laid_out(sections)[1]
    return sum(device_bytes(element.width * length) for element, length in lengths.items())


def _laid_out(sections: Sequence[Sequence[Memory]]) -> tuple[dict[Memory, int], Counter[Element]]:
    """Return where each memory starts in the array for its elements, and the arrays' lengths."""
    starts, lengths = {}, Counter[Element]()
    for section in sections:
        ends = Counter[Element]()
        for memory in section:
            starts[memory] = ends[element := memory.element]
            ends[element] += math.ceil(memory.shared_length / element.width)
        lengths |= ends
    return starts, lengths
