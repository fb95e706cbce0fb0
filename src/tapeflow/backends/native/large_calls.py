"""Eager calls on large tensors, for every kernel that has a lowering.

A gradient rule or a composite op counts as one call. While a gradient is computed, plain arithmetic
does not run at once. It waits for the call that needs its result, and is fused into that one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from tapeflow.backends.native.formulas import (
    ROUNDED_OTHERWISE,
    VIEWS,
    Formula,
    call_of,
    calls_of,
    can_wait,
    has_code,
    input_of,
    known_input,
    rounds_otherwise,
)
from tapeflow.core.backend import NOWHERE, DeviceBuffer, backends
from tapeflow.core.context import listeners
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, stock_kernel
from tapeflow.core.recipes import Function, graph_of
from tapeflow.core.small_calls import Recipe, large_calls
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Trace
from tapeflow.kernels.spec import kernel_specs

LEFT_TO_NUMPY = frozenset(
    (
        # These give views.
        *("Identity", "StopGradient", "Reshape", "ExpandDims", "Transpose", "BroadcastTo"),
        *("Slice", "StridedSlice", "Reverse", "FlipLeftRight", "SplitV", "Unpack", "Frame"),
        # These read no values.
        *("ZerosLike", "OnesLike"),
        # These reach generated code their own way.
        *("BatchMatMul", "Scan", "While", "Cond", "CustomGradient"),
        # These round otherwise than NumPy, but are compiled for each shape, which takes too long.
        *("ResizeBilinear", "ResizeBilinearGrad", "ResizeNearestNeighborGrad", "CropAndResize"),
        *("Transform", "RotateWithOffset", "LRN", "FrameGrad", "ScatterNd", "UnsortedSegmentSum"),
        *("Bincount", "DenseBincount", "SparseToDense"),
    )
)
_REDUCTIONS = ("Sum", "Mean", "Max", "Min")
# For a shape that is not expected again, one call must pay for its plan.
SMALLEST_ONE_OFF = 1 << 20
# Bounds on what waits. It keeps its inputs alive, and each new tree is compiled.
_MOST_CALLS, _MOST_LARGE_INPUTS = 16, 4
# Code that knows one of these exponents needs no logarithm.
_PLAIN_EXPONENTS = (0.5, 1, 2, 3, 4)

_Work = tuple[Formula, list[Tensor]]


class _Waiting(Deferred):
    """The result of calls that have not run yet."""

    __slots__ = ("readers", "work")

    def __init__(self, formula: Formula, inputs: list[Tensor]) -> None:
        super().__init__(formula.result.shape, formula.result.dtype, np.ndarray)  # type: ignore[arg-type]
        # One attribute, so that another thread sees both parts from before or from after a run.
        self.work: _Work = formula, inputs
        self.readers = 0

    @property
    def is_settled(self) -> bool:
        return self.work[0].is_input

    def settled(self) -> _Work:
        formula, inputs = self.work
        if not formula.is_input:
            (y,) = formula.run(inputs)
            self.work = input_of(y._shape, y._dtype), [y]
        return self.work

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.settled()[1][0]._data, dtype, copy=copy)


def run_large(
    config: KernelConfig,
    tensors: Mapping[InputKey, Tensor],
    attrs: Mapping[str, Any],
    may_wait: bool,
) -> Tensor | list[Tensor] | None:
    """Return a call's result, or None to have its own kernel run."""
    name = config.kernel_name
    if backends.active != "native" or name in LEFT_TO_NUMPY or not _is_numpys(config):
        return None
    if not large_calls.is_large(name, tensors.values()):
        return None
    if listeners.is_one_off and not _pays_at_once(name, tensors):
        return None
    if (work := _operands(tensors.values())) is None:
        return None
    operands, inputs = work
    b = tensors.get("b") if name == "Pow" else None
    if b is not None and not b._shape and (exponent := b._array().item()) in _PLAIN_EXPONENTS:
        operands[list(tensors).index("b")] = known_input(exponent, b._dtype)
    try:
        items = tuple(attrs.items())
        formula = call_of(name, items, tuple(tensors), *operands, spelling=repr(items))
    except (LookupError, TypeError, ValueError):
        # The long way says best what is wrong, and takes attributes that are no key.
        return None
    if not formula.is_ordinary:
        return None
    results = _run_or_wait(formula, inputs, may_wait)
    return results if formula.gives_list else results[0]


def trace_large(function: Function, given: list[Tensor]) -> Recipe | None:
    """Return the recipe of a function whose calls can all be fused."""
    if backends.active != "native" or not all(x.size for x in given):
        return None
    try:
        graph = graph_of(function, given, _ValuelessTrace(strict=False))
    except ValueError:
        return None
    if graph is None or any(y.constant is not None for y in graph.outputs) or not has_code(graph):
        return None
    # A plan would write a view out.
    views = [node.outputs[0] for node in graph.nodes if node.op in VIEWS]
    if any(y in views and y.size >= large_calls.smallest for y in graph.outputs):
        return None
    # Each result of plain arithmetic is a part of its own, which can wait. The others share one.
    wanted = [y for y in dict.fromkeys(graph.outputs) if y not in graph.inputs]
    plain = [y for y in wanted if all(map(_is_plain, _part(graph, [y]).nodes))]
    groups = filter(None, [*([y] for y in plain), [y for y in wanted if y not in plain]])
    parts = [_part(graph, group) for group in groups]
    if not all(part.inputs for part in parts):
        return None
    places = [*graph.inputs, *(y for part in parts for y in part.outputs)].index
    steps = [(part, list(map(places, part.inputs))) for part in parts]
    return partial(_run_parts, steps, list(map(places, graph.outputs)))


class _ValuelessTrace(Trace):
    """It runs nothing, and raises ValueError for a call that is not one to fuse."""

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor:
        name = kernel.kernel_name
        if name == "StopGradient" and _is_numpys(kernel):
            return inputs["x"]
        if not (_is_numpys(kernel) and inputs and _is_fused_in_a_recipe(name)):
            raise ValueError(name)
        shape, dtype = kernel_specs()[name].results(inputs, attrs)
        result = Tensor(DeviceBuffer(NOWHERE, None, shape), dtype)  # type: ignore[arg-type]
        self.record(stock_kernel(name), inputs, attrs, [result])
        return result


def _is_fused_in_a_recipe(name: str) -> bool:
    if name in LEFT_TO_NUMPY:
        return name in VIEWS
    # A power's code depends on its exponent's value.
    return name != "Pow" and (kernel_specs()[name].is_elementwise or name in _REDUCTIONS)


def _is_plain(node: Node) -> bool:
    return can_wait(node) and not rounds_otherwise(node)


def _part(graph: Graph, outputs: list[Value]) -> Graph:
    part = replace(graph, outputs=outputs).pruned()
    return replace(part, inputs=[x for x in part.use_counts() if x in graph.inputs])


def _run_parts(
    parts: list[tuple[Graph, list[int]]], results: list[int], given: list[Tensor]
) -> list[Tensor] | None:
    """The numbers are places among the given tensors, which each part's results follow."""
    if listeners.is_one_off:
        return None
    known = given.copy()
    for part, places in parts:
        if (work := _operands(map(known.__getitem__, places))) is None:
            return None
        known += _run_or_wait(calls_of(part, *work[0]), work[1], may_wait=True)
    return list(map(known.__getitem__, results))


def _run_or_wait(formula: Formula, inputs: list[Tensor], may_wait: bool) -> list[Tensor]:
    if may_wait and formula.can_wait and _should_wait(formula):
        # Tensors of its own, which nobody else can dispose of.
        held = [Tensor(x._data, x._dtype, x._located) for x in inputs]
        return [Tensor(_Waiting(formula, held), formula.result.dtype)]
    return formula.run(inputs)


def _is_numpys(config: KernelConfig) -> bool:
    return config.kernel_func is _numpys_function(config.kernel_name)


@cache
def _numpys_function(name: str) -> object:
    """Return None for a user's kernel, and for one whose shape rule cannot tell its result."""
    is_known = name in kernel_specs() and not stock_kernel(name).data_dependent_shape
    return stock_kernel(name).kernel_func if is_known else None


def _pays_at_once(name: str, tensors: Mapping[InputKey, Tensor]) -> bool:
    return name in ROUNDED_OTHERWISE and any(x.size >= SMALLEST_ONE_OFF for x in tensors.values())


def _should_wait(formula: Formula) -> bool:
    if formula.size < large_calls.smallest:
        return False
    if formula.length >= _MOST_CALLS or formula.large_inputs > _MOST_LARGE_INPUTS:
        return False
    # A tape keeps most costly results, which would then be computed twice.
    return listeners.is_pulling_back or (bool(listeners.tapes) and not formula.rounds_otherwise)


def _operands(tensors: Iterable[Tensor]) -> tuple[list[Formula], list[Tensor]] | None:
    """Return a formula for each tensor, and all their inputs."""
    operands: list[Formula] = []
    inputs: list[Tensor] = []
    for x in tensors:
        if type(x) is not Tensor:
            return None
        data = x._data
        if type(data) is Deferred and not data.stays_narrow:
            data = (x := Tensor(x._array(), x._dtype))._data
        if type(data) is _Waiting:
            data.readers += 1
            formula, leaves = data.work
            if data.readers > 1 and not formula.is_cheap:
                formula, leaves = data.settled()
        elif type(data) is not np.ndarray:
            # A narrow weight or a device's buffer has ways of its own.
            return None
        elif data.flags.c_contiguous:
            formula, leaves = input_of(x._shape, x._dtype), [x]
        else:
            formula, first_copy, order = _view(x._shape, data.strides, x._dtype)
            leaves = [Tensor(data[first_copy].transpose(order), x._dtype)]
        operands.append(formula)
        inputs += leaves
    return operands, inputs


@lru_cache(maxsize=512)
def _view(shape: Shape, strides: Shape, dtype: str) -> tuple[Formula, tuple[slice, ...], Shape]:
    """Describe a broadcast or a transpose, and how to undo it. That leaves most views dense."""
    sizes = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    moving = [axis for axis, size in enumerate(sizes) if size > 1]
    in_memory = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    order = tuple(next(in_memory) if axis in moving else axis for axis in range(len(shape)))
    formula = input_of(tuple(sizes[axis] for axis in order), dtype)
    if list(order) != sorted(order):
        back = tuple(map(order.index, range(len(order))))
        formula = call_of("Transpose", (("perm", back),), ("x",), formula)
    if sizes != shape:
        formula = call_of("BroadcastTo", (("shape", shape),), ("x",), formula)
    return formula, tuple(map(slice, sizes)), order
