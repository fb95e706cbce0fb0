"""The native backend's kernels outside `jit`.

A convolution or a pool runs a plan of one node. Its code takes the sizes as arguments, so a new
image size seldom compiles anything. Other kernels are NumPy's, until their tensors are large.
"""

import math
import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tapeflow.backends import cpu  # noqa: F401
from tapeflow.backends.cpu.matrices import large_products
from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.backends.native.formulas import ROUNDED_OTHERWISE
from tapeflow.backends.native.one_off import spare_planning, window_rank
from tapeflow.core.discovery import importing
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.kernel_registry import KernelConfig, kernels, register_kernel, stock_kernel
from tapeflow.core.small_calls import large_calls
from tapeflow.core.tensor import wrap
from tapeflow.kernels.checks import check_rank, integers
from tapeflow.kernels.windows import (
    CHANNELS_FIRST,
    check_output_shape,
    kernel_window,
    output_shape,
    pool_window,
)

Attrs = Mapping[str, Any]
# From the inputs' shapes and dtypes and the attributes, to the output. It raises on bad input.
Describe = Callable[[str, Mapping[str, Value], Attrs], Value]
Kernel = Callable[..., Any]
# From the generated kernel and NumPy's, to one that calls whichever suits its inputs.
Choice = Callable[[Kernel, Kernel], Kernel]


def _register(describe: Describe, *names: str, when: Choice | None = None) -> None:
    for name in names:
        generated = _eager_kernel(name, describe)
        chosen = (
            generated if when is None else when(generated, kernels.entries[name, "cpu"].kernel_func)
        )
        register_kernel(KernelConfig(name, "native", chosen))


def _eager_kernel(name: str, describe: Describe) -> Kernel:
    def run(**arguments: Any) -> Any:
        if arguments.get("data_format") not in CHANNELS_FIRST:
            arrays = {key: item for key, item in arguments.items() if isinstance(item, np.ndarray)}
            inputs = tuple((key, x.shape, DTYPE_NAMES[x.dtype]) for key, x in arrays.items())
            attrs = tuple((key, _frozen(x)) for key, x in arguments.items() if key not in arrays)
            runner = plan_for(name, describe, inputs, attrs, os.environ.get("TAPEFLOW_SIMD"))
            if runner is not None:
                return runner([wrap(x) for x in arrays.values()])[0]._array()
        return stock_kernel(name).kernel_func(**arguments)

    return run


@lru_cache(maxsize=512)
def plan_for(
    name: str,
    describe: Describe,
    inputs: tuple[tuple[str, Shape, str], ...],
    attrs: tuple[tuple[str, Any], ...],
    instruction_set: str | None,
) -> Runner | None:
    if not can_generate_code():
        return None
    with importing:
        from tapeflow.backends.native.lowering import can_lower
        from tapeflow.backends.native.program import Program

    values = {key: Value(shape, dtype) for key, shape, dtype in inputs}
    output = describe(name, values, dict(attrs))
    node = Node(stock_kernel(name), dict(values.items()), dict(attrs), (output,))
    if not can_lower(node):
        return None
    return Program(Graph(list(values.values()), [], [node], [output]), is_generic=True)([])


def _frozen(attr: Any) -> Any:
    return tuple(map(_frozen, attr)) if isinstance(attr, list | tuple) else attr


def _convolution(name: str, inputs: Mapping[str, Value], attrs: Attrs) -> Value:
    def shape_of(key: str, attr: str) -> Shape:
        return inputs[key].shape if key in inputs else integers(name, attr, attrs[attr], minimum=0)

    x, filter = shape_of("x", "input_shape"), shape_of("filter", "filter_shape")
    check_rank(name, "x", x, window_rank(name))
    channels = math.prod(filter[-2:]) if name.startswith("Depthwise") else filter[-1]
    window = kernel_window(name, x, filter, attrs)
    if "dy" not in inputs:
        return Value(output_shape(x[0], window, channels), "float32")
    check_output_shape(name, inputs["dy"].shape, x[0], window, channels)
    return Value(filter if "x" in inputs else x, "float32")


def _pool(name: str, inputs: Mapping[str, Value], attrs: Attrs) -> Value:
    x = inputs["x"] if "x" in inputs else inputs["input"]
    check_rank(name, "x", x.shape, window_rank(name))
    window = pool_window(name, x.shape, **attrs)
    if "x" in inputs:
        return Value(output_shape(x.shape[0], window, x.shape[-1]), "float32")
    for key in inputs.keys() - {"input"}:
        check_output_shape(name, inputs[key].shape, x.shape[0], window, x.shape[-1])
    return Value(x.shape, "float32")


def _multiply(a: Array, b: Array) -> Array:
    if not can_generate_code():
        return np.asarray(a @ b)
    with importing:
        from tapeflow.backends.native.products import multiply

    large_products["native"] = multiply
    return multiply(a, b)


def _run_large(config: KernelConfig, tensors: Mapping[Any, Any], *rest: Any) -> Any:
    if not large_calls.is_large(config.kernel_name, tensors.values()):
        return None
    with importing:
        from tapeflow.backends.native.large_calls import run_large

    large_calls.run = run_large
    return run_large(config, tensors, *rest)


def _trace_large(*call: Any) -> Any:
    with importing:
        from tapeflow.backends.native.large_calls import trace_large

    return trace_large(*call)


# Once glibc has freed a block so large, it keeps smaller ones for reuse. Otherwise it would hand
# NumPy's temporaries back to the system, and their page faults would take a third of a call.
np.empty(1 << 22, np.uint8)
# Each imports the real one on first need, and hands over to it.
large_products["native"], large_calls.run, large_calls.trace = _multiply, _run_large, _trace_large
# Up to 8 passes a kernel keeps the usual size, and each doubling halves it.
for _name, _passes in ROUNDED_OTHERWISE.items():
    large_calls.halvings[_name] = (_passes // 16).bit_length()
for _name in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):
    _register(_convolution, _name, when=partial(spare_planning, _name))
for _name in ("Conv2D", "DepthwiseConv2dNative"):
    _register(_convolution, f"{_name}BackpropInput", f"{_name}BackpropFilter")
_register(_convolution, "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
for _name in ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"):
    _register(_pool, _name, when=partial(spare_planning, _name))
    _register(_pool, f"{_name}Grad")
# Released versions had these eight as their own, so programs may look them up on this backend.
for _name in ("Sin", "Cos", "Cast", "Multiply", "Minimum", "Greater", "LessEqual", "Tile"):
    register_kernel(KernelConfig(_name, "native", kernels.entries[_name, "cpu"].kernel_func))
