"""A tensor's values on the device, on the host or on both, and the transfers between the two."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tapeflow.backends.webgpu import journal
from tapeflow.backends.webgpu.device import Device
from tapeflow.backends.webgpu.journal import Record
from tapeflow.backends.webgpu.limits import WORD_BYTES, device_bytes
from tapeflow.backends.webgpu.pool import Block
from tapeflow.core.context import listeners
from tapeflow.core.deferred import AnyArray
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape
from tapeflow.core.errors import DeviceError
from tapeflow.core.monitoring import KernelProfile

DEVICE_DTYPES = frozenset({"float32", "int32", "bool"})
# Every live storage that a shader has filled. A `WeakSet` is not safe for threads or Ctrl-C.
_computed: set[weakref.ref[Storage]] = set()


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
        if block is not None:
            _computed.add(weakref.ref(self, _computed.discard))

    def on(self, device: Device) -> Block:
        if (block := self._block) is None or self._device is not device:
            values, began = self.values(), time.perf_counter()
            words = np.ascontiguousarray(values, np.int32 if self.dtype == "bool" else None)
            block = device.take(device_bytes(self.size))
            device.write(block, words.reshape(-1))
            self._block, self._device = block, device
            _note("Upload", self.size, began)
        return block

    def values(self) -> Array:
        if self.record.values is None:
            try:
                self.download([self])
            except (DeviceError, MemoryError):
                # All at once, or each would repeat the calls that they share.
                journal.compute_again(_only_on_device())
                if self.record.values is None:
                    raise
        return np.asarray(self.record.values)

    @staticmethod
    def download(storages: Sequence[Storage]) -> None:
        """Copy storages of one device to the host, together."""
        began, device = time.perf_counter(), storages[0]._device
        assert device is not None
        with device:
            parts = device.read([(x.on(device), device_bytes(x.size)) for x in storages])
        for x, part in zip(storages, parts, strict=True):
            words = part[: x.size * WORD_BYTES]
            x.record.settle(words.view(np.int32) != 0 if x.dtype == "bool" else words.view(x.dtype))
        _note("Download", sum(x.size for x in storages), began)


def _note(name: str, size: int, began: float) -> None:
    journal.period.held_bytes += size * WORD_BYTES
    if (recorder := listeners.transfers) is not None:
        milliseconds = (time.perf_counter() - began) * 1000
        shapes: list[Shape] = [(size,)]
        recorder.add(KernelProfile(name, milliseconds, size * WORD_BYTES, shapes, shapes, False))


class DeviceArray:
    """What the backend's kernels take and give. Several shapes may share one storage."""

    __slots__ = ("dtype", "shape", "storage")

    def __init__(self, storage: Storage, shape: Shape) -> None:
        self.storage, self.shape, self.dtype = storage, shape, storage.dtype

    @classmethod
    def of(cls, values: AnyArray) -> DeviceArray:
        dtype = DTYPE_NAMES[values.dtype]
        if not values.shape and dtype in DEVICE_DTYPES:
            return _scalar(dtype, np.asarray(values).tobytes())
        return cls(Storage(values.size, dtype, Record(values)), values.shape)

    def values(self) -> Array:
        return self.storage.values().reshape(self.shape)


@lru_cache(maxsize=256)
def _scalar(dtype: str, raw: bytes) -> DeviceArray:
    """The numbers in eager code are new tensors at each call, and are uploaded only once."""
    return DeviceArray(Storage(1, dtype, Record(np.frombuffer(raw, dtype))), ())


def _only_on_device() -> dict[Record, Storage]:
    storages: Sequence[Storage | None] = [reference() for reference in _computed.copy()]
    return {x.record: x for x in storages if x is not None and x.record.values is None}


def end_period(device: Device) -> None:
    """Keep the journal short, and the queue too, which Python could fill without end."""
    live = _only_on_device()
    for record in journal.reaching_before(journal.start_period(), live):
        live[record].values()
    # These copies take the place of the journal, and do not add to it.
    journal.period.held_bytes = 0
    with device:
        device.wait()
