"""The adapter, through `wgpu`: its pipelines, its queue and its faults."""

from __future__ import annotations

import _thread
import gc
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tapeflow.backends.webgpu.limits import Limits
from tapeflow.backends.webgpu.pool import Block, Pool
from tapeflow.core.dtypes import Array
from tapeflow.core.errors import DeviceError
from tapeflow.core.extras import import_extra
from tapeflow.core.user_warnings import warn_user

Result = TypeVar("Result")
_MOST_PIPELINES = 4096
# Offsets in a shader are int32.
_MOST_BOUND_BYTES = 1 << 32
_NO_ADAPTER = (
    "webgpu: no adapter was found. It needs a GPU with a Vulkan, Metal or Direct3D 12 driver. The "
    "backend 'native' runs on the CPU."
)
_LOST = (
    "webgpu: the device {} was lost. Tensors and weights keep their values. Call "
    'tf.set_backend("webgpu") for a new device, or tf.set_backend("native").'
)
_FORKED = (
    "webgpu: a process that was forked after its parent chose this backend cannot use the GPU. "
    'Start it with "spawn", or call tf.set_backend("native") in it.'
)
_FULL = (
    "webgpu: the memory of {} is full. Tensors and weights keep their values. Use a smaller batch, "
    "or let go of some tensors."
)


class Command(NamedTuple):
    """A dispatch, as the handles of WebGPU's C interface. It keeps their `owners` alive."""

    pipeline: Any
    bind_group: Any
    grid: tuple[int, int]
    owners: tuple[Any, Any]


class Device:
    """Use it in a `with` block, which gives a full memory or a loss a clear error."""

    def __init__(self) -> None:
        self._wgpu = wgpu = import_extra("wgpu", "gpu", "the backend 'webgpu'")
        try:
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
            self.raw = adapter.request_device_sync(required_limits=dict(adapter.limits))
        except RuntimeError as error:
            raise DeviceError(_NO_ADAPTER) from error
        self.name: str = adapter.info["device"]
        self.is_software: bool = adapter.info["adapter_type"] == "CPU"
        allowed = self.raw.limits
        bindable = min(allowed["max-storage-buffer-binding-size"], allowed["max-buffer-size"])
        self.limits = Limits(
            # Buffers end in whole vectors.
            min(bindable, _MOST_BOUND_BYTES) & ~15,
            allowed["max-storage-buffers-per-shader-stage"],
            allowed["max-compute-workgroups-per-dimension"],
        )
        # Why it cannot be used any more.
        self.fault: str | None = None
        self.pool = Pool(self._new_buffer, self.limits.binding_bytes)
        self.pipeline = lru_cache(_MOST_PIPELINES)(self._new_pipeline)

    def __enter__(self) -> None:
        if self.fault is not None:
            raise DeviceError(self.fault)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not isinstance(error, self._wgpu.GPUError | RuntimeError):
            return
        if type(error) is not DeviceError and not self.is_usable():
            raise DeviceError(self.fault) from error
        if self._is_full(error):
            raise MemoryError(_FULL.format(self.name)) from error

    def _is_full(self, error: BaseException) -> bool:
        """`wgpu` reports most failures to allocate as errors of validation."""
        return isinstance(error, self._wgpu.GPUOutOfMemoryError) or (
            isinstance(error, self._wgpu.GPUError) and "not enough memory" in str(error).lower()
        )

    def is_usable(self) -> bool:
        """`wgpu` only logs a loss, but a lost device then refuses even the least buffer."""
        try:
            if self.fault is None:
                self._new_buffer(16)
        except self._wgpu.GPUError as error:
            if not self._is_full(error):
                self.fault = _LOST.format(self.name)
        return self.fault is None

    def _with_room(self, allocating: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function, and if the memory is full, once more with all that can be freed."""
        try:
            return allocating(*arguments)
        except self._wgpu.GPUError as error:
            if not self._is_full(error):
                raise
        gc.collect()
        self.pool.release()
        self.wait()
        return allocating(*arguments)

    def take(self, nbytes: int) -> Block:
        return self._with_room(self.pool.take, nbytes)

    def _new_buffer(self, nbytes: int) -> Any:
        usage = self._wgpu.BufferUsage
        return self.raw.create_buffer(
            size=nbytes, usage=usage.STORAGE | usage.UNIFORM | usage.COPY_SRC | usage.COPY_DST
        )

    def uniform(self, words: Array) -> Any:
        return self.raw.create_buffer_with_data(data=words, usage=self._wgpu.BufferUsage.UNIFORM)

    def _new_pipeline(self, source: str) -> tuple[Any, Any]:
        module = self.raw.create_shader_module(code=source)
        pipeline = self.raw.create_compute_pipeline(layout="auto", compute={"module": module})
        return pipeline, pipeline.get_bind_group_layout(0)

    def command(self, source: str, resources: Sequence[Any], grid: tuple[int, int]) -> Command:
        pipeline, layout = self.pipeline(source)
        entries = [{"binding": number, "resource": x} for number, x in enumerate(resources)]
        group = self.raw.create_bind_group(layout=layout, entries=entries)
        return Command(pipeline._internal, group._internal, grid, (pipeline, group))

    def submit(self, commands: Iterable[Command]) -> None:
        """The wrappers of `wgpu` would take 6 us a dispatch. `finish` still reports any error."""
        native = self._wgpu.backends.wgpu_native
        library, no_offsets = native.lib, native.ffi.NULL
        encoder = self.raw.create_command_encoder()
        compute = encoder.begin_compute_pass()
        handle = compute._internal
        for pipeline, bind_group, (across, down), _ in commands:
            library.wgpuComputePassEncoderSetPipeline(handle, pipeline)
            library.wgpuComputePassEncoderSetBindGroup(handle, 0, bind_group, 0, no_offsets)
            library.wgpuComputePassEncoderDispatchWorkgroups(handle, across, down, 1)
        compute.end()
        self.raw.queue.submit([encoder.finish()])

    def write(self, block: Block, words: Array) -> None:
        self._with_room(self.raw.queue.write_buffer, block.buffer, 0, words)

    def read(self, parts: Sequence[tuple[Block, int]]) -> list[Array]:
        """Return the first so many bytes of each block, after one wait for them all."""
        return self._with_room(_awaited, self._read, parts)

    def _read(self, parts: Sequence[tuple[Block, int]]) -> list[Array]:
        *starts, total = accumulate((nbytes for _, nbytes in parts), initial=0)
        usage = self._wgpu.BufferUsage
        staging = self.raw.create_buffer(size=total, usage=usage.COPY_DST | usage.MAP_READ)
        encoder = self.raw.create_command_encoder()
        for (block, nbytes), start in zip(parts, starts, strict=True):
            encoder.copy_buffer_to_buffer(block.buffer, 0, staging, start, nbytes)
        self.raw.queue.submit([encoder.finish()])
        # Plain "READ" would make one more submission.
        staging.map_sync("READ_NOSYNC")
        copied = np.frombuffer(staging.read_mapped(), np.uint8)
        staging.destroy()
        return np.split(copied, starts[1:]) if len(parts) > 1 else [copied]

    def wait(self) -> None:
        # To wait for a lost device would end the process.
        if not self.is_usable():
            raise DeviceError(self.fault)
        _awaited(self.raw.queue.on_submitted_work_done_sync)


def _awaited(waiting: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function on a thread of its own, and wait for that in C.

    A Ctrl-C inside one of the waits of `wgpu` could leave its locks held, or free its callback.
    """
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        try:
            outcomes.put((waiting(*arguments), None))
        except BaseException as error:
            outcomes.put((None, error))

    _thread.start_new_thread(work, ())
    result, error = outcomes.get()
    if error is not None:
        raise error
    return cast(Result, result)


_device: Device | None = None
_opening = threading.Lock()


def current_device() -> Device:
    return _device or open_device()


def open_device() -> Device:
    """Return the device, which is a new one if there was none, or if that was lost."""
    global _device
    if _device is not None and _device.fault is _FORKED:
        raise DeviceError(_FORKED)
    with _opening:
        if _device is None or not _device.is_usable():
            lost, _device = _device, Device()
            if _device.is_software and not (lost and lost.is_software):
                warn_user(
                    f"webgpu: the only adapter is {_device.name}, a software one that runs on the "
                    "CPU. The backend 'native' is much faster there."
                )
        return _device


def _disown() -> None:
    if _device is not None:
        _device.fault = _FORKED


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
