"""Kernels as one WebAssembly module, which a browser instantiates as it is, with no linker.

It imports `__linear_memory`, `__stack_pointer` and an empty `__indirect_function_table` from `env`.
It exports `run`, the runner of steps, and `work`, a worker's loop. Steps know kernels by number.
"""

import io
from collections.abc import Iterator, Sequence

from tapeflow.backends.native.codegen import machine
from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.dsl import BY_NUMBER, Builder
from tapeflow.backends.native.codegen.runtime import RunSteps, WorkerLoop
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.threads import llvm_lock
from tapeflow.core.varints import read_varint, varint

_HEADER_BYTES = 8
_CUSTOM_SECTION, _IMPORT_SECTION = 0, 2
_MEMORY_IMPORT = b"__linear_memory\x02"
# A memory that has a maximum, with no least size and at most 2 GiB. The loader may mark it shared.
_LIMITS = b"\x01\x00\x80\x80\x02"


def compile_module(kernels: Sequence[Generator], target: Target) -> bytes:
    declarations: dict[str, None] = {}
    functions = [_dispatcher(Builder(target), len(kernels))]
    named = {f"kernel{number}": kernel for number, kernel in enumerate(kernels)}
    exported: dict[str, Generator] = {"run": RunSteps(), "work": WorkerLoop()}
    for name, generator in (exported | named).items():
        generator.emit(k := Builder(target))
        declarations |= k.declarations
        functions.append(k.function(name, "" if name in named else f'"wasm-export-name"="{name}"'))
    with llvm_lock:
        object_code = machine.compile_ir("\n".join([*declarations, *functions]), target)
    return object_code[:_HEADER_BYTES] + b"".join(_sections_to_keep(object_code))


def limits_position(module: bytes) -> int:
    """Return where the flags of the memory's limits are, whose second bit makes it shared."""
    return module.index(_MEMORY_IMPORT) + len(_MEMORY_IMPORT)


def custom_section(name: bytes, content: bytes) -> bytes:
    """Return a section that may be appended to a module."""
    return _section(_CUSTOM_SECTION, varint(len(name)) + name + content)


def _dispatcher(k: Builder, count: int) -> str:
    cases = " ".join(f"i32 {number}, label %case{number}" for number in range(count))
    lines = [f"define void @{BY_NUMBER}(i32 %number, {k.parameters}) nounwind {{"]
    lines += f"switch i32 %number, label %other [{cases}]", "other:", "unreachable"
    for number in range(count):
        lines += f"case{number}:", f"call void @kernel{number}({k.parameters})", "ret void"
    return "\n".join([*lines, "}"])


def _sections_to_keep(object_code: bytes) -> Iterator[bytes]:
    """The custom sections are for a linker."""
    file = io.BytesIO(object_code[_HEADER_BYTES:])
    while first := file.read(1):
        kind, content = first[0], file.read(read_varint(file))
        if kind == _IMPORT_SECTION:
            limits = limits_position(content)
            pages = read_varint(rest := io.BytesIO(content[limits + 1 :]))
            assert pages == 0, "a data segment would lie where the loader puts weights"
            content = content[:limits] + _LIMITS + rest.read()
        if kind != _CUSTOM_SECTION:
            yield _section(kind, content)


def _section(kind: int, content: bytes) -> bytes:
    return bytes([kind]) + varint(len(content)) + content
