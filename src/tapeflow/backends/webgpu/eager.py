"""The backend's kernels outside `jit`. Each runs a plan of one node, with generic shaders."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tapeflow.backends.webgpu.arrays import DeviceArray
from tapeflow.backends.webgpu.program import Program
from tapeflow.compiler.passes import run_passes, simplify
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey, flatten_lists
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.kernels.spec import kernel_specs

# The kernels that these passes write with others.
SPELLED_OUT = ("Identity", "StopGradient", "CustomGradient", "ZerosLike", "OnesLike")
_SPELLING = (simplify.broadcast_fills, simplify.drop_identities)


@dataclass(frozen=True)
class _Signature:
    name: str
    inputs: tuple[tuple[InputKey, tuple[int, ...], str], ...]
    spelled_attrs: Hashable
    attrs: Mapping[str, Any] = field(compare=False)


def eager_kernel(name: str, /, **arguments: Any) -> DeviceArray | list[DeviceArray]:
    outputs, gives_list = _run(name, arguments)
    return outputs if gives_list else outputs[0]


def run_eagerly(name: str, /, **arguments: Any) -> list[DeviceArray]:
    return _run(name, arguments)[0]


def _run(name: str, arguments: Mapping[str, Any]) -> tuple[list[DeviceArray], bool]:
    arrays = flatten_lists({key: item for key, item in arguments.items() if _is_input(item)})
    attrs = {key: item for key, item in arguments.items() if not _is_input(item)}
    inputs = tuple((key, x.shape, x.dtype) for key, x in arrays.items())
    program, gives_list = _program_for(_Signature(name, inputs, simplify.spelled(attrs), attrs))
    return program.run((), list(arrays.values())), gives_list


def _is_input(item: Any) -> bool:
    return isinstance(item[0] if isinstance(item, list) and item else item, DeviceArray)


@lru_cache(maxsize=4096)
def _program_for(call: _Signature) -> tuple[Program, bool]:
    """Return the program, and whether the kernel gives a list."""
    inputs = {key: Value(shape, dtype) for key, shape, dtype in call.inputs}
    specs = kernel_specs()[call.name].results(inputs, call.attrs)
    outputs = [Value(*spec) for spec in (specs if isinstance(specs, list) else [specs])]
    node = Node(stock_kernel(call.name), inputs, call.attrs, tuple(outputs))
    graph = run_passes(Graph(list(inputs.values()), [], [node], outputs), _SPELLING)
    return Program(graph, is_generic=True), isinstance(specs, list)
