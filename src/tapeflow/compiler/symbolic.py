"""Tracing a function on tensors that have a shape but no values. Their sizes may be free."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tapeflow.compiler.text_lengths import is_text_length
from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.engine import run_kernel
from tapeflow.core.graph import Graph, Value
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig, is_built_in, stock_kernel
from tapeflow.core.size_algebra import Algebra
from tapeflow.core.sizes import (
    Condition,
    FreeSizeError,
    Real,
    Size,
    holds_symbol,
    indicator,
    maximum,
    minimum,
    size_of,
    surely,
)
from tapeflow.core.tensor import Tensor, TensorSpec, wrap
from tapeflow.core.trace import Obstacle, Trace
from tapeflow.kernels.spec import UNKNOWN, kernel_specs

# A tensor of sizes, such as a shape or a list of paddings, is no larger than this.
_MOST_SIZES = 64
# These only move values about, so their reference kernels move sizes as well.
MOVERS = {
    *("Identity", "StopGradient", "Reshape", "ExpandDims", "Transpose", "BroadcastTo", "Tile"),
    *("Slice", "StridedSlice", "Reverse", "Concat", "SplitV", "Pack", "Unpack"),
}
# These are followed where their answers are the same at all sizes.
_COMPARISONS = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Cast": lambda x, dtype: x,
    "Neg": lambda x: -x,
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Multiply": lambda a, b: a * b,
    "FloorDiv": lambda a, b: a // b,
    "Mod": lambda a, b: a % b,
    "Minimum": lambda a, b: np.frompyfunc(minimum, 2, 1)(a, b),
    "Maximum": lambda a, b: np.frompyfunc(maximum, 2, 1)(a, b),
    "Sum": lambda x, axis=None, keep_dims=False: np.sum(x, axis, keepdims=bool(keep_dims)),
    "Prod": lambda x, axis=None, keep_dims=False: np.prod(x, axis, keepdims=bool(keep_dims)),
}
_FOLLOWED = {*MOVERS, "GatherV2", "Select", *_ARITHMETIC, *_COMPARISONS}


class UntraceableError(Exception):
    """The trace cannot go on, as it has no values to go on with."""


class _Absent(Backend):
    """Holds the values of symbolic tensors: nothing, or for a tensor of sizes, those as objects."""

    def download(self, buffer: Array | None) -> Array:
        if buffer is None:
            raise ValueError("a tensor that an export traced has no values")
        return buffer


_ABSENT = _Absent()


class SymbolicTrace(Trace):
    """Runs the calls whose inputs all have values, and follows the shape rules for the others."""

    is_export = unrolls_loops = True

    def __init__(self, algebra: Algebra) -> None:
        super().__init__(strict=False)
        self.algebra = algebra
        # The scalars that Python read, though no rule could follow their values, and what it got.
        self.readings: dict[Value, Size] = {}
        self.forms: list[bool] = []

    def choose_form(self, preferred: bool) -> bool:
        self.forms.append(preferred)
        return preferred

    def in_branch(self) -> AbstractContextManager[None]:
        return self.algebra.in_branch()

    def new_size(self, name: str, lowest: int | None = None) -> Any:
        return size_of(self.algebra, self.algebra.symbol(name, lowest))

    def add_input(self, shape: Shape, dtype: str) -> Tensor:
        return self.add_argument(symbolic_tensor(TensorSpec(shape, dtype)))

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        name = kernel.kernel_name
        if not any(map(is_symbolic, inputs.values())) and not needs_sizes(attrs):
            return super().run(kernel, inputs, attrs)
        if not is_built_in(kernel):
            self.give_up(f"it calls the kernel {name}, which was registered by you")
        described = kernel_specs()[name].results(inputs, attrs)
        specs = described if isinstance(described, list) else [described]
        if any(size is UNKNOWN for y in specs for size in y.shape):
            self.give_up(f"the shape that {name} returns depends on data")
        sizes = self._sizes_from(name, inputs, attrs, specs)
        results = list(map(symbolic_tensor, specs, sizes) if sizes else map(symbolic_tensor, specs))
        if any(map(is_symbolic, results)):
            self.record(kernel, inputs, attrs, results)
        return results if isinstance(described, list) else results[0]

    def tensor_of_sizes(self, values: Any, dtype: str | None) -> Tensor:
        """Return a tensor of numbers that depend on free sizes, as `tf.tensor` would."""
        items = np.asarray(values, object)
        if items.size > _MOST_SIZES:
            raise FreeSizeError(f"an array of {items.size} numbers")
        dtype = dtype or (
            "bool" if all(isinstance(x, Condition | bool) for x in items.flat) else "float32"
        )
        scalars = []
        for item in (indicator(x) if isinstance(x, Condition) else x for x in items.flat):
            own = self._dtype_to_fill(item, dtype)
            scalar = run_kernel("Fill", {}, {"shape": (), "value": item, "dtype": own})
            scalars.append(run_kernel("Cast", {"x": scalar}, {"dtype": dtype}))
        joined = run_kernel("Pack", scalars, {"axis": 0}) if items.ndim else scalars[0]
        return run_kernel("Reshape", {"x": joined}, {"shape": items.shape})

    def _dtype_to_fill(self, number: Any, dtype: str) -> str:
        """Return the dtype in which a number is made, on its way to `dtype`."""
        return "float32" if isinstance(number, Real | float | np.floating) else "int32"

    def is_constant(self, tensor: Tensor) -> bool:
        return super().is_constant(tensor) and not is_symbolic(tensor)

    def follows_sizes(self, kernel: str, inputs: Mapping[InputKey, Tensor]) -> bool:
        return kernel in _FOLLOWED and all(
            key != "indices" and sizes_in(x) is not None if is_symbolic(x) else self.is_constant(x)
            for key, x in inputs.items()
        )

    def note_read(self, tensor: Tensor) -> None:
        if not is_text_length(self, self.value_of(tensor)):
            super().note_read(tensor)
        self._read_sizes(tensor)

    def read_size(self, scalar: Tensor) -> Any:
        """Return a size that stands for the value of an int32 scalar."""
        size = self.new_size(f"computed_size_{len(self.readings)}")
        self.readings[self.value_of(scalar)] = size
        return size

    def _read_sizes(self, tensor: Tensor) -> None:
        if not is_symbolic(tensor) or sizes_in(tensor) is not None:
            return
        if not _may_hold_sizes(TensorSpec(tensor.shape, tensor.dtype)):
            raise FreeSizeError("a tensor that is computed from a free size")
        flat = run_kernel("Reshape", {"x": tensor}, {"shape": (tensor.size,)})
        sizes = list(map(self.read_size, run_kernel("Unpack", {"value": flat}, {"axis": 0})))
        tensor._data = DeviceBuffer(
            _ABSENT, np.array(sizes, object).reshape(tensor.shape), tensor.shape
        )

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or Obstacle.here(reason)
        raise UntraceableError(self.obstacle)

    def _sizes_from(
        self,
        name: str,
        inputs: Mapping[InputKey, Tensor],
        attrs: Mapping[str, Any],
        results: list[TensorSpec],
    ) -> list[Array] | None:
        """Follow the values of a call on sizes, as a graph model makes from its `Shape` nodes."""
        if name == "Cast" and attrs["dtype"] == "bool":
            name, inputs = "NotEqual", {"a": inputs["x"], "b": wrap(np.zeros((), np.int32))}
        if name in _COMPARISONS or (name == "Cast" and attrs["dtype"] == "float32"):
            # Floats stay whole, as for the bounds of a range. Arithmetic on them is not followed.
            results = [TensorSpec(results[0].shape, "int32")]
        if not all(map(_may_hold_sizes, results)):
            return None
        if name == "Fill":
            return [np.full(results[0].shape, np.array(attrs["value"], object), object)]
        if holds_symbol([*attrs.values()]) or name not in _FOLLOWED:
            return None
        arrays = {}
        for key, x in inputs.items():
            is_choice = key in ("indices", "condition")
            if (x.dtype != "int32" and not is_choice) or self.value_of(x) in self._varying:
                return None
            if not is_symbolic(x):
                arrays[key] = x._array() if is_choice else x._array().astype(object)
            elif is_choice or (sizes := sizes_in(x)) is None:
                return None
            else:
                arrays[key] = sizes
        # The kernels give 0 where Python's division would raise.
        if name in ("FloorDiv", "Mod") and not all(surely(n != 0) for n in arrays["b"].flat):
            return None
        if name in _COMPARISONS:
            answers = np.asarray(np.frompyfunc(_COMPARISONS[name], 2, 1)(arrays["a"], arrays["b"]))
            return None if holds_symbol(answers.tolist()) else [answers]
        compute = _ARITHMETIC.get(name) or stock_kernel(name).kernel_func
        found = compute(**regroup_lists(arrays), **attrs)
        return [np.asarray(y, object) for y in (found if isinstance(found, list) else [found])]


def symbolic_tensor(spec: TensorSpec, sizes: Array | None = None) -> Tensor:
    """Return a tensor with no values but `sizes`. If none is free, it is an ordinary one."""
    if sizes is not None and not holds_symbol(sizes.tolist()):
        return wrap(sizes.astype(spec.dtype))
    return Tensor(DeviceBuffer(_ABSENT, sizes, spec.shape), spec.dtype)


def needs_sizes(attrs: Mapping[str, Any]) -> bool:
    """Whether a call's attributes hold a free size, also inside a body."""
    return any(
        any(needs_sizes(node.attrs) for node in attr.nodes)
        if isinstance(attr, Graph)
        else holds_symbol(attr)
        for attr in attrs.values()
    )


def is_symbolic(x: Tensor) -> bool:
    return isinstance(x._data, DeviceBuffer) and x._data.backend is _ABSENT


def sizes_in(x: Tensor) -> Array | None:
    assert isinstance(x._data, DeviceBuffer)
    sizes: Array | None = x._data.handle
    return sizes


def _may_hold_sizes(x: TensorSpec) -> bool:
    return x.dtype == "int32" and not holds_symbol(x.shape) and math.prod(x.shape) <= _MOST_SIZES
