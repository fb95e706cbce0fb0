"""One compute shader, while it is being written."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib.resources import files

import numpy as np

from tapeflow.backends.webgpu.wgsl.memory import Memory, shared_declarations
from tapeflow.backends.webgpu.wgsl.values import LANES, Int, Operand, Value, bits_of, type_name
from tapeflow.compiler.fusion.views import Buffer

# In a workgroup, unless a generator has reason for fewer. Every adapter allows so many.
THREADS = 256
_ENTRY = """@compute @workgroup_size({threads})
fn main(
  @builtin(workgroup_id) place: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) member: u32,
) {{
  let group = i32(place.y * grid.x + place.x);
  let thread = i32(member);"""


class Shader:
    """A generator says how many workgroups it needs with `launch`, and then writes their code.

    Where its views start is among the `words` of a uniform buffer, so that one shader serves each
    step of a loop. If it `is_generic`, so are sizes and constants, and it serves many shapes.
    """

    def __init__(self, *, is_generic: bool) -> None:
        self.is_generic = is_generic
        self.words: list[int] = []
        self.groups = self.threads = 0
        self.memories: dict[Buffer, Memory] = {}
        # The shared memory of each section.
        self.sections: list[list[Memory]] = []
        self._section = ExitStack()
        self.group, self.thread = Value(self, "group"), Value(self, "thread")
        self._functions: dict[str, None] = {}
        self._lines: list[str] = []
        self._names = 0
        # The values that are in scope, by their text.
        self._known: ChainMap[str, Value] = ChainMap()

    @contextmanager
    def section(self) -> Iterator[None]:
        """Hold one generator's code. Its workgroups come after those of the sections before."""
        self.sections.append([])
        with self._section:
            yield

    def launch(self, groups: int, threads: int) -> None:
        self.group = Value(self, "group") - (self.groups and self.word(self.groups))
        self.groups, self.threads = self.groups + groups, threads
        # A grid of several rows may also have workgroups to spare.
        self._section.enter_context(
            self.block(f"if (u32({self.group}) < u32({self.word(groups)}))")
        )

    @property
    def length(self) -> int:
        return len(self._lines)

    @property
    def bound(self) -> dict[Buffer, Memory]:
        return {buffer: x for buffer, x in self.memories.items() if not x.is_shared}

    def text(self, uniforms: Container[Buffer] = ()) -> str:
        lines, bound = list(shared_declarations(self.sections)), self.bound
        for binding, (buffer, memory) in enumerate(bound.items()):
            if buffer in uniforms:
                lines += memory.as_uniform(binding, math.prod(buffer.shape))
            else:
                lines += memory.as_storage(binding)
        if self.words:
            vectors = f"array<vec4i, {math.ceil(len(self.words) / LANES)}>"
            lines.append(f"@group(0) @binding({len(bound)}) var<uniform> words: {vectors};")
        lines += (_library()[name] for name in self._functions)
        return "\n".join([*lines, _ENTRY.format(threads=self.threads), *self._lines, "}\n"])

    def size(self, number: int) -> Int:
        return self.word(number) if self.is_generic else number

    def stride(self, number: int) -> Int:
        return number if number in (0, 1) else self.size(number)

    def constant(self, number: float, dtype: str) -> Value:
        """Return a number from the graph. WGSL would refuse an overflow among plain literals."""
        bits = bits_of(number, dtype)
        word = self.word(bits) if self.is_generic else self.let(str(self.literal(bits)))
        return word.to(dtype) if dtype == "bool" else word.bits_as(dtype)

    def literal(self, number: float, dtype: str = "int32") -> Value:
        bits = bits_of(number, dtype)
        if dtype == "bool":
            return Value(self, "true" if bits else "false", dtype)
        if dtype == "int32":
            return Value(self, f"i32({bits})" if bits < 0 else f"{bits}i")
        rounded = np.int32(bits).view(np.float32)
        if not np.isfinite(rounded):
            return self.let(str(self.literal(bits))).bits_as(dtype)
        return Value(self, f"f32({rounded!s})", dtype)

    def word(self, number: int) -> Value:
        """Return a number that the shader is given, and so need not be compiled for."""
        vector, lane = divmod(len(self.words), LANES)
        self.words.append(number)
        return Value(self, f"words[{vector}].{'xyzw'[lane]}")

    def line(self, text: str) -> None:
        self._lines.append("  " * len(self._known.maps) + text)

    def let(self, text: str, dtype: str = "int32", width: int = 1) -> Value:
        """Name a value that depends on nothing but its text. An equal one is used again."""
        if text not in self._known:
            self._known[text] = self.read(text, dtype, width)
        return self._known[text]

    def read(self, text: str, dtype: str = "int32", width: int = 1) -> Value:
        """Name what memory or a variable holds at this moment."""
        self.line(f"let {(name := self._new_name())} = {text};")
        return Value(self, name, dtype, width)

    def variable(self, first: Value) -> Variable:
        self.line(f"var {(name := self._new_name())} = {first};")
        return Variable(name, first)

    def array(self, values: list[Value]) -> str:
        """Return the name of a thread's own array, from which a loop can take values by number."""
        kind = f"array<{type_name(values[0].dtype, values[0].width)}, {len(values)}>"
        self.line(f"var {(name := self._new_name())} = {kind}({', '.join(map(str, values))});")
        return name

    def _new_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.line("}")

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self.block(f"if ({condition})")

    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
        """Yield once, inside a loop of the shader."""
        name = self._new_name()
        with self.block(f"for (var {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield Value(self, name)

    def barrier(self) -> None:
        """Wait for the workgroup's threads, and for what they wrote to its shared memory."""
        self.line("workgroupBarrier();")

    def memory(self, buffer: Buffer) -> Memory:
        if buffer not in self.memories:
            self.memories[buffer] = Memory(self, f"b{len(self.memories)}", buffer.dtype)
        return self.memories[buffer]

    def shared(self, length: int, dtype: str = "float32", buffer: Buffer | None = None) -> Memory:
        """Return memory that a workgroup's threads share, in which a `buffer` may be kept."""
        memory = self.memory(buffer or Buffer((length,), dtype))
        memory.shared_length = length
        self.sections[-1].append(memory)
        return memory

    def include(self, function: str) -> None:
        self._functions[function] = None
        for name in _library():
            if name not in self._functions and f"{name}(" in _library()[function]:
                self.include(name)


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, name: str, first: Value) -> None:
        self._name, self._first = name, first

    def get(self) -> Value:
        return self._first.shader.read(self._name, self._first.dtype, self._first.width)

    def set(self, value: Operand) -> None:
        self._first.shader.line(f"{self._name} = {self._first.like(value)};")


@cache
def _library() -> dict[str, str]:
    text = re.sub(r" *//.*\n", "", (files(__package__) / "library.wgsl").read_text("utf-8"))
    return {found[1]: found[0] for found in re.finditer(r"fn (\w+).*?\n}", text, re.DOTALL)}
