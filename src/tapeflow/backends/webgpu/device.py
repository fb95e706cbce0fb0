"""The adapter, through `wgpu`: its pipelines, its queue and its faults."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tapeflow.backends.webgpu.limits import Limits
from tapeflow.backends.webgpu.pool import Block, Pool
from tapeflow.core.dtypes import Array
from tapeflow.core.extras import import_extra
from tapeflow.core.user_warnings import warn_user

_MOST_PIPELINES = 4096
_WAY_OUT = (
    'Tensors and weights keep their values. Call tf.set_backend("webgpu") for a new device, or '
    'tf.set_backend("native").'
)


class DeviceLostError(RuntimeError):
    pass


class Command(NamedTuple):
    pipeline: Any
    bind_group: Any
    grid: tuple[int, int]


class Device:
    def __init__(self) -> None:
        self._wgpu = wgpu = import_extra("wgpu", "gpu", "the backend 'webgpu'")
        try:
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
            self.raw = adapter.request_device_sync(required_limits=dict(adapter.limits))
        except RuntimeError as error:
            raise RuntimeError(
                "webgpu: no adapter was found. It needs a GPU with a Vulkan, Metal or Direct3D 12 "
                'driver. tf.set_backend("native") runs on the CPU.'
            ) from error
        self.name: str = adapter.info["device"]
        self.is_software: bool = adapter.info["adapter_type"] == "CPU"
        allowed = self.raw.limits
        self.limits = Limits(
            # Offsets in a shader are int32, and buffers end in whole vectors.
            min(allowed["max-storage-buffer-binding-size"], allowed["max-buffer-size"], 1 << 32)
            & ~15,
            allowed["max-storage-buffers-per-shader-stage"],
            allowed["max-compute-workgroups-per-dimension"],
        )
        # Why it cannot be used any more.
        self.fault: str | None = None
        self._pool = Pool(self._new_buffer)
        self.pipeline = lru_cache(_MOST_PIPELINES)(self._new_pipeline)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Give a full memory or a lost device an error that says what to do."""
        if self.fault is not None:
            raise DeviceLostError(f"webgpu: {self.fault}. {_WAY_OUT}")
        try:
            yield
        except self._wgpu.GPUOutOfMemoryError as error:
            raise MemoryError(
                f"webgpu: the memory of {self.name} is full. No variable has changed. Use a "
                "smaller batch, or let go of some tensors."
            ) from error
        except (self._wgpu.GPUError, RuntimeError) as error:
            if self.is_usable():
                raise
            raise DeviceLostError(f"webgpu: {self.fault}. {_WAY_OUT}") from error

    def is_usable(self) -> bool:
        """`wgpu` only logs a loss, but a lost device then refuses even the least buffer."""
        try:
            if self.fault is None:
                self._new_buffer(16)
        except self._wgpu.GPUValidationError:
            self.fault = f"the device {self.name} was lost"
        except self._wgpu.GPUOutOfMemoryError:
            pass
        return self.fault is None

    def take(self, nbytes: int) -> Block:
        try:
            return self._pool.take(nbytes, self.limits.binding_bytes)
        except self._wgpu.GPUOutOfMemoryError:
            self._pool.release()
            self.wait()
            return self._pool.take(nbytes, self.limits.binding_bytes)

    def _new_buffer(self, nbytes: int) -> Any:
        usage = self._wgpu.BufferUsage
        return self.raw.create_buffer(
            size=nbytes, usage=usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
        )

    def uniform(self, words: Array) -> Any:
        return self.raw.create_buffer_with_data(data=words, usage=self._wgpu.BufferUsage.UNIFORM)

    def _new_pipeline(self, source: str) -> Any:
        module = self.raw.create_shader_module(code=source)
        return self.raw.create_compute_pipeline(layout="auto", compute={"module": module})

    def bind_group(self, pipeline: Any, resources: Sequence[Any]) -> Any:
        entries = [{"binding": number, "resource": x} for number, x in enumerate(resources)]
        return self.raw.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def submit(self, commands: Iterable[Command]) -> None:
        encoder = self.raw.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for pipeline, bind_group, grid in commands:
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, bind_group)
            compute.dispatch_workgroups(*grid)
        compute.end()
        self.raw.queue.submit([encoder.finish()])

    def write(self, block: Block, words: Array) -> None:
        self.raw.queue.write_buffer(block.buffer, 0, words)

    def read(self, block: Block, nbytes: int) -> Array:
        return np.frombuffer(self.raw.queue.read_buffer(block.buffer, 0, nbytes), np.uint8)

    def wait(self) -> None:
        self.raw.queue.on_submitted_work_done_sync()


_device: Device | None = None


def current_device() -> Device:
    return _device or open_device()


def open_device() -> Device:
    """Return the device, which is a new one if there was none, or if that was lost."""
    global _device
    if _device is None or not _device.is_usable():
        _device = Device()
        if _device.is_software:
            warn_user(
                f"webgpu: the only adapter is {_device.name}, a software one that runs on the CPU. "
                "The backend 'native' is much faster there."
            )
    return _device


def _disown() -> None:
    if _device is not None:
        _device.fault = "a forked process cannot use its parent's device"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
