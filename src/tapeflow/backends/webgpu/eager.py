"""The backend's kernels outside `jit`. Each runs a plan of one node, with generic shaders."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tapeflow.backends.webgpu.arrays import DeviceArray
from tapeflow.backends.webgpu.program import Program
from tapeflow.compiler.passes import run_passes, simplify
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.kernels.shapes import resolved_shape
from tapeflow.kernels.spec import kernel_specs

# The kernels that these passes write with others.
SPELLED_OUT = ("ZerosLike", "OnesLike")
_SPELLING = (simplify.broadcast_fills,)


def _same(x: DeviceArray, **_: Any) -> DeviceArray:
    return x


def _reshape(x: DeviceArray, *, shape: Sequence[int]) -> DeviceArray:
    return DeviceArray(x.storage, resolved_shape("reshape", x.shape, shape))


# These need no device, so weights can be got and saved after a loss.
SHARING: dict[str, Callable[..., DeviceArray]] = {
    **dict.fromkeys(("Identity", "StopGradient", "CustomGradient"), _same),
    "Reshape": _reshape,
}


def eager_kernel(name: str, /, **arguments: Any) -> DeviceArray | list[DeviceArray]:
    outputs, gives_list = _run(name, arguments)
    return outputs if gives_list else outputs[0]


def run_eagerly(name: str, /, **arguments: Any) -> list[DeviceArray]:
    return _run(name, arguments)[0]


def _run(name: str, arguments: Mapping[str, Any]) -> tuple[list[DeviceArray], bool]:
    arrays: dict[InputKey, DeviceArray] = {}
    attrs = {}
    for key, item in arguments.items():
        if type(item) is DeviceArray:
            arrays[key] = item
        elif type(item) is list and item and type(item[0]) is DeviceArray:
            arrays.update(((key, position), x) for position, x in enumerate(item))
        else:
            attrs[key] = item
    inputs = [(key, x.shape, x.dtype) for key, x in arrays.items()]
    known = _known((name, *inputs, simplify.spelled(attrs) if attrs else ()))
    if not known:
        known.append(_compiled(name, arrays, attrs))
    program, gives_list = known[0]
    return program.run((), [*arrays.values()]), gives_list


@lru_cache(maxsize=4096)
def _known(signature: Hashable) -> list[tuple[Program, bool]]:
    """Return the list that keeps what `_compiled` gives for such calls."""
    return []


def _compiled(
    name: str, arrays: Mapping[InputKey, DeviceArray], attrs: Mapping[str, Any]
) -> tuple[Program, bool]:
    """Return the program, and whether the kernel gives a list."""
    inputs = {key: Value(x.shape, x.dtype) for key, x in arrays.items()}
    specs = kernel_specs()[name].results(inputs, attrs)
    outputs = [Value(*spec) for spec in (specs if isinstance(specs, list) else [specs])]
    node = Node(stock_kernel(name), inputs, attrs, tuple(outputs))
    graph = run_passes(Graph(list(inputs.values()), [], [node], outputs), _SPELLING)
    return Program(graph, is_generic=True), isinstance(specs, list)
