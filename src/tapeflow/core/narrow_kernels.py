"""The kernels that need not widen all of a narrow weight.

Dequantising a weight, laying it out and folding a batch norm into it all leave it narrow, whether
that happens in eager code, in a pass, or as a plan prepares its weights.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tapeflow.core.deferred import AnyArray, Deferred, form_of
from tapeflow.core.dtypes import Array
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_built_in, stock_kernel
from tapeflow.core.tensor import Tensor

_ARITHMETIC = {"Add": "add", "Sub": "subtract", "Multiply": "multiply", "RealDiv": "divide"}
# Enough for a zero point, a scale and a folded norm. A weight that decays would gather ever more.
_MOST_SCALINGS = 5
# With fewer values to a channel, the operand is hardly smaller than the weight.
_SMALLEST_CHANNEL = 8


def narrow_result(
    kernel: KernelConfig, tensors: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
) -> AnyArray | None:
    """Return what a call on a narrow weight gives, or None if the kernel must run."""
    key = next((key for key, x in tensors.items() if form_of(x._data)), None)
    if key is None or not is_built_in(kernel):
        return None
    name, weight = kernel.kernel_name, tensors[key]._data
    assert isinstance(weight, Deferred)
    assert weight.form is not None
    if name in _ARITHMETIC and (key == "a" or name in ("Add", "Multiply")):
        other = tensors["b" if key == "a" else "a"]
        is_small = other.size * _SMALLEST_CHANNEL <= weight.size
        has_room = len(weight.form.scalings) < _MOST_SCALINGS
        if is_small and has_room and weight.dtype == other.dtype == "float32":
            return weight.scaled(_ARITHMETIC[name], other._array())
    elif name in ("Identity", "StopGradient"):
        return weight
    elif name == "Cast" and attrs["dtype"] == "float32":
        return weight.as_float32()
    elif name in ("Round", "ClipByValue"):
        # Quantising a weight again gives the steps that it was made from.
        stored, steps = np.ascontiguousarray(weight.stored()), weight.unscaled()
        y: Array = np.asarray(stock_kernel(name).kernel_func(weight.widen(stored), **attrs))
        is_same = np.array_equal(y.view("i4"), steps.widen(stored).view("i4"))
        return steps if is_same and y.dtype == steps.dtype else y
    elif name in ("Reshape", "ExpandDims", "Transpose"):
        # The kernel checks its attributes, on an array that has no memory.
        hollow = np.broadcast_to(False, weight.shape)
        shape = stock_kernel(name).kernel_func(hollow, **attrs).shape
        if name != "Transpose":
            return weight.reshaped(shape)
        order = attrs.get("perm") or range(weight.ndim)[::-1]
        return weight.transposed([axis % weight.ndim for axis in order])
    elif (name, key) == ("GatherV2", "x") and all(x.channels == 1 for x in weight.form.scalings):
        rows = stock_kernel(name).kernel_func(weight.stored(), tensors["indices"]._array(), **attrs)
        return weight.widen(np.asarray(rows))
    return None
