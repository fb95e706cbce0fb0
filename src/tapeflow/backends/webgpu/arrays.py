"""A tensor's values on the device, on the host or on both, and the transfers between the two."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Sequence

import numpy as np

from tapeflow.backends.webgpu import journal
from tapeflow.backends.webgpu.device import Device, DeviceLostError
from tapeflow.backends.webgpu.journal import Record
from tapeflow.backends.webgpu.limits import WORD_BYTES, device_bytes
from tapeflow.backends.webgpu.pool import Block
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape
from tapeflow.core.graph import Graph
from tapeflow.core.monitoring import KernelProfile


class Storage:
    """Values in row-major order. Each side gets its copy when it first needs one."""

    __slots__ = ("__weakref__", "_block", "_device", "dtype", "record", "size")

    def __init__(
        self,
        size: int,
        dtype: str,
        record: Record,
        device: Device | None = None,
        block: Block | None = None,
    ) -> None:
        self.size, self.dtype, self.record = size, dtype, record
        self._device, self._block = device, block
        if record.values is None:
            _only_on_device.add(self)

    def on(self, device: Device) -> Block:
        if self._block is None or self._device is not device:
            began, values = time.perf_counter(), self.values()
            words = np.ascontiguousarray(values, np.int32 if self.dtype == "bool" else None)
            block = device.take(device_bytes(self.size))
            device.write(block, words.reshape(-1))
            self._device, self._block = device, block
            journal.backlog.uploaded_bytes += words.nbytes
            self._note("Upload", began)
        return self._block

    def values(self) -> Array:
        if self.record.values is None:
            try:
                self._download()
            except DeviceLostError:
                journal.compute_again(storage.record for storage in list(_only_on_device))
        assert self.record.values is not None
        return self.record.values

    def _download(self) -> None:
        assert self._device is not None and self._block is not None
        began, is_bool = time.perf_counter(), self.dtype == "bool"
        with self._device.guarded():
            words = self._device.read(self._block, device_bytes(self.size))[
                : self.size * WORD_BYTES
            ]
        self.record.settle(words.view(np.int32) != 0 if is_bool else words.view(self.dtype))
        self._note("Download", began)

    def _note(self, name: str, began: float) -> None:
        if (recorder := listeners.transfers) is not None:
            milliseconds, nbytes = (time.perf_counter() - began) * 1000, self.size * WORD_BYTES
            shapes: list[Shape] = [(self.size,)]
            recorder.add(KernelProfile(name, milliseconds, nbytes, shapes, shapes, False))


_only_on_device: weakref.WeakSet[Storage] = weakref.WeakSet()


class DeviceArray:
    """What the backend's kernels take and give. Several shapes may share one storage."""

    __slots__ = ("dtype", "shape", "storage")

    def __init__(self, storage: Storage, shape: Shape) -> None:
        self.storage, self.shape, self.dtype = storage, shape, storage.dtype

    @classmethod
    def of(cls, values: Array) -> DeviceArray:
        return cls(Storage(values.size, DTYPE_NAMES[values.dtype], Record(values)), values.shape)

    def values(self) -> Array:
        return self.storage.values().reshape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def note_call(
    graph: Graph, given: Sequence[DeviceArray], outputs: Sequence[DeviceArray], work: int
) -> None:
    """Put a call in the journal. Once that is long, the host gets a copy of all that it lacks."""
    journal.note(graph, [x.storage.record for x in given], [y.storage.record for y in outputs])
    if journal.backlog.is_full_after(work):
        for storage in list(_only_on_device):
            storage.values()
        _only_on_device.clear()
