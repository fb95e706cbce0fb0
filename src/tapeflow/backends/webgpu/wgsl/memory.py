"""A shader's arrays: buffers that are bound to it, and memory that a workgroup shares."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tapeflow.backends.webgpu.wgsl.values import LANES, Int, Value, type_name

if TYPE_CHECKING:
    from tapeflow.backends.webgpu.wgsl.shader import Shader


class Memory:
    """Offsets count words, of which a bool takes one. A vector starts at a multiple of its lanes.

    An array has one type, which is known only once all its uses are. So they go through functions.
    """

    def __init__(self, shader: Shader, name: str, dtype: str) -> None:
        self._shader, self._name, self._dtype = shader, name, dtype
        self._stored = "int32" if dtype == "bool" else dtype
        self._loads: set[int] = set()
        self._stores: set[int] = set()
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
        return self._shader.read(f"workgroupUniformLoad(&{self._name}[{offset}])", self._stored)

    def store(self, offset: Int, value: Value) -> None:
        self._stores.add(value.width)
        self._shader.line(f"{self._name}_store{value.width}({offset}, {value.to(self._stored)});")

    def declarations(self, bound: Sequence[Memory]) -> Iterator[str]:
        # Writing one lane may write its whole vector, and so undo another thread's work.
        holds_vectors = LANES in self._loads | self._stores and 1 not in self._stores
        name, width = self._name, LANES if holds_vectors else 1
        element = type_name(self._stored, width)
        if self.is_shared:
            length = math.ceil(self.shared_length / width)
            yield f"var<workgroup> {name}: array<{element}, {length}>;"
        else:
            space = f"var<storage, {'read_write' if self.is_written else 'read'}>"
            yield f"@group(0) @binding({bound.index(self)}) {space} {name}: array<{element}>;"
        for lanes in sorted(self._loads):
            kind = type_name(self._stored, lanes)
            found = ", ".join(self._places(lanes, holds_vectors))
            yield f"fn {name}_load{lanes}(at: i32) -> {kind} {{ return {kind}({found}); }}"
        for lanes in sorted(self._stores):
            places = self._places(lanes, holds_vectors)
            parts = ["x"] if len(places) == 1 else [f"x[{lane}]" for lane in range(lanes)]
            body = " ".join(f"{place} = {part};" for place, part in zip(places, parts, strict=True))
            kind = type_name(self._stored, lanes)
            yield f"fn {name}_store{lanes}(at: i32, x: {kind}) {{ {body} }}"

    def _places(self, lanes: int, holds_vectors: bool) -> list[str]:
        if holds_vectors:
            return [f"{self._name}[at >> 2u]" + ("[at & 3]" if lanes == 1 else "")]
        return [f"{self._name}[at{f' + {lane}' if lane else ''}]" for lane in range(lanes)]
