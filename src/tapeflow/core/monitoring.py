"""Watching kernels as they run: debug mode, and the records that a profile collects."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.core.dtypes import Shape
from tapeflow.core.inputs import InputKey, input_name
from tapeflow.core.tensor import Tensor


class _Debugging:
    is_on = False


debugging = _Debugging()


def enable_debug_mode(enabled: bool = True) -> None:
    """Raise `FloatingPointError` at the first kernel that makes a NaN from inputs that have none.

    It holds for the whole process. Meanwhile `jit` runs eagerly, so the traceback leads to the
    line.
    """
    debugging.is_on = bool(enabled)


def check_for_new_nan(
    name: str, inputs: Mapping[InputKey, Tensor], outputs: Sequence[Tensor]
) -> None:
    if _has_nan(outputs) and not _has_nan(inputs.values()):
        given = ", ".join(f"{input_name(key)} {_summary(x)}" for key, x in inputs.items())
        raise FloatingPointError(f"kernel {name} made a NaN from {given or 'no inputs'}")


def _has_nan(tensors: Iterable[Tensor]) -> bool:
    arrays = (x._array() for x in tensors)
    return any(array.dtype.kind in "fc" and np.isnan(array).any() for array in arrays)


def _summary(x: Tensor) -> str:
    array = x._array()
    has_range = array.size and array.dtype.kind in "if"
    return f"{x.shape}" + (f" in [{array.min():g}, {array.max():g}]" if has_range else "")


class KernelProfile(NamedTuple):
    """One kernel call. In a plan, `name` joins the kernels that were fused with "+".

    `bytes_added` is the size of its outputs, and `is_generated` says if machine code ran it.
    """

    name: str
    kernel_time_ms: float
    bytes_added: int
    input_shapes: list[Shape]
    output_shapes: list[Shape]
    is_generated: bool


class Recorder:
    """Collects `KernelProfile`s, and follows how many bytes of their outputs are alive."""

    def __init__(self) -> None:
        self.kernels: list[KernelProfile] = []
        self.peak_bytes = 0
        self._live_bytes = 0

    def add_call(
        self, name: str, seconds: float, inputs: Iterable[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        sizes = [byte_size(y) for y in outputs]
        shapes = [x.shape for x in inputs], [y.shape for y in outputs]
        self.add(KernelProfile(name, seconds * 1000, sum(sizes), *shapes, is_generated=False))
        self._live_bytes += sum(sizes)
        for y, size in zip(outputs, sizes, strict=True):
            weakref.finalize(y, self._release, size)

    def add(self, kernel: KernelProfile, working_bytes: int = 0) -> None:
        self.kernels.append(kernel)
        in_use = self._live_bytes + max(kernel.bytes_added, working_bytes)
        self.peak_bytes = max(self.peak_bytes, in_use)

    def _release(self, size: int) -> None:
        self._live_bytes -= size


def byte_size(x: Tensor) -> int:
    if x.dtype == "string":
        return sum(map(len, x._array().flat))
    return x.size * np.dtype(x.dtype).itemsize
