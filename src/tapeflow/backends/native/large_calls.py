"""Eager calls on large tensors, for every kernel that has a lowering.

While a gradient is computed, plain arithmetic does not run at once. It waits for the call that
needs its result, and is fused into that one. So composed ops and rules take few passes.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tapeflow.backends.native.formulas import (
    ROUNDED_OTHERWISE,
    Formula,
    call_of,
    input_of,
    known_input,
)
from tapeflow.core.backend import backends
from tapeflow.core.context import listeners
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, stock_kernel
from tapeflow.core.tensor import Tensor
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
# For a shape that is not expected again, one call must pay for its plan.
SMALLEST_ONE_OFF = 1 << 20
# Bounds on what waits. It keeps its inputs alive, and each new tree is compiled.
_MOST_CALLS, _MOST_LARGE_INPUTS = 12, 4
# Reading so many arrays again costs less than storing their result and reading that.
_MOST_READ_AGAIN = 2
# Code that knows one of these exponents needs no logarithm.
_PLAIN_EXPONENTS = (0.5, 1, 2, 3, 4)

_Work = tuple[Formula, tuple[Tensor, ...]]


class _Waiting(Deferred):
    """The result of calls that have not run yet."""

    __slots__ = ("readers", "work")

    def __init__(self, formula: Formula, inputs: tuple[Tensor, ...]) -> None:
        super().__init__(*formula.results[0], np.ndarray)  # type: ignore[arg-type]
        # One attribute, so that another thread sees both parts from before or from after a run.
        self.work: _Work = formula, inputs
        self.readers = 0

    @property
    def is_settled(self) -> bool:
        return not self.work[0].kernel

    def settled(self) -> _Work:
        formula, inputs = self.work
        if formula.kernel:
            (y,) = formula.run(inputs)
            self.work = input_of(y._shape, y._dtype), (y,)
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
    if listeners.is_one_off and not _pays_at_once(name, tensors):
        return None
    operands = []
    inputs: tuple[Tensor, ...] = ()
    for key, x in tensors.items():
        if type(x) is not Tensor or (work := _work_for(x)) is None:
            return None
        formula, leaves = work
        if name == "Pow" and key == "b" and not x._shape and x._array().item() in _PLAIN_EXPONENTS:
            formula = known_input(x._array().item(), x._dtype)
        operands.append(formula)
        inputs += leaves
    try:
        formula = call_of(name, tuple(attrs.items()), tuple(tensors), *operands)
    except (LookupError, TypeError, ValueError):
        # The long way says best what is wrong, and takes attributes that are no key.
        return None
    if not formula.is_ordinary:
        return None
    if may_wait and formula.can_wait and _should_wait(formula):
        return Tensor(_Waiting(formula, inputs), formula.results[0].dtype)
    results = formula.run(inputs)
    return results if formula.gives_list else results[0]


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
    if formula.calls >= _MOST_CALLS or formula.large_inputs > _MOST_LARGE_INPUTS:
        return False
    # A tape keeps most costly results, which would then be computed twice.
    return listeners.is_pulling_back or (bool(listeners.tapes) and not formula.rounds_otherwise)


def _work_for(x: Tensor) -> _Work | None:
    """Return how a plan gets the values of `x`, from tensors that nobody else can dispose of."""
    data = x._data
    if type(data) is _Waiting:
        data.readers += 1
        formula, _ = work = data.work
        is_cheap = formula.large_inputs <= _MOST_READ_AGAIN and not formula.rounds_otherwise
        return work if data.readers == 1 or is_cheap else data.settled()
    if type(data) is Deferred and not data.stays_narrow:
        data = x._array()
    if type(data) is not np.ndarray:
        # A narrow weight or a device's buffer has ways of its own.
        return None
    if data.flags.c_contiguous:
        return input_of(x._shape, x._dtype), (Tensor(data, x._dtype, x._located),)
    formula, first_copy, order = _view(x._shape, data.strides, x._dtype)
    return formula, (Tensor(data[first_copy].transpose(order), x._dtype),)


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
