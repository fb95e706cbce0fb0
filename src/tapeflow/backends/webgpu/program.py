"""Loading an image onto the device, and running it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tapeflow.backends.webgpu.arrays import DeviceArray, Storage, note_call
from tapeflow.backends.webgpu.device import Command, Device, current_device
from tapeflow.backends.webgpu.image import HostCall, Image, Launch, compile_graph, packed_words
from tapeflow.backends.webgpu.journal import Record
from tapeflow.backends.webgpu.pool import Block
from tapeflow.compiler.fusion.constants import Weight
from tapeflow.core.backend import backends
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.context import listeners
from tapeflow.core.graph import Graph, Value
from tapeflow.core.replay import run_node

Arrays: TypeAlias = Sequence[DeviceArray]
# A training step's variables go round a few sets of buffers.
_MOST_BIND_GROUPS = 16


class Program:
    """A graph, compiled for the device. After a loss it loads itself onto the new one."""

    def __init__(self, graph: Graph, *, is_generic: bool = False) -> None:
        self._graph, self._is_generic = graph, is_generic
        self._loaded = self._load()
        self._is_repeatable = _is_repeatable(graph)

    def _load(self) -> _LoadedImage:
        device = current_device()
        image = compile_graph(self._graph, device.limits, is_generic=self._is_generic)
        return _LoadedImage(image, device)

    def __call__(self, weights: Arrays) -> Callable[[Arrays], list[DeviceArray]]:
        return partial(self.run, weights)

    def run(self, weights: Arrays, inputs: Arrays) -> list[DeviceArray]:
        if self._loaded.device is not current_device():
            self._loaded = self._load()
        outputs = self._loaded.run(weights, inputs, self._graph.outputs)
        if not self._is_repeatable:
            for y in outputs:
                y.values()
        note_call(self._graph, [*weights, *inputs], outputs, self._loaded.work)
        return outputs


def _is_repeatable(graph: Graph) -> bool:
    """A user's kernel may have effects, so the journal must never run it again."""
    return all(x.op and all(map(_is_repeatable, x.bodies.values())) for x in graph.nodes)


class _Step:
    """A launch with its pipeline, and the bind groups of its latest calls."""

    def __init__(self, launch: Launch, device: Device, source: str, words: list[Any]) -> None:
        self.launch, self._device, self._words = launch, device, words
        self._pipeline = device.pipeline(source)
        self._commands: dict[tuple[int, ...], Command] = {}

    def command(self, blocks: dict[int, Block]) -> Command:
        key = tuple([blocks[slot].serial for slot in self.launch.slots])
        if key not in self._commands:
            if len(self._commands) == _MOST_BIND_GROUPS:
                del self._commands[next(iter(self._commands))]
            resources = [*(blocks[slot].buffer for slot in self.launch.slots), *self._words]
            bind_group = self._device.bind_group(self._pipeline, resources)
            self._commands[key] = Command(self._pipeline, bind_group, self.launch.grid)
        return self._commands[key]


class _Submission:
    def __init__(self, steps: list[_Step]) -> None:
        self.steps = steps
        self.slots = list(dict.fromkeys(slot for step in steps for slot in step.launch.slots))


class _LoadedImage:
    def __init__(self, image: Image, device: Device) -> None:
        self.device, self._image = device, image
        # Two calls with host steps in them must not take turns in the kept slots.
        self._lock = threading.Lock()
        constants = {number: x.constant for number, x in enumerate(image.slots) if x.constant}
        self._weights = {n: x.position for n, x in constants.items() if isinstance(x, Weight)}
        self._literals = {
            number: DeviceArray.of(np.asarray(constant.evaluate([]))).storage
            for number, constant in constants.items()
            if number not in self._weights
        }
        launches = image.launches
        self.work = sum(image.slots[slot].nbytes for x in launches for slot in x.slots)
        with device.guarded():
            steps = iter(self._steps(launches))
            setup = [next(steps) for _ in image.setup]
            self._calls = [
                call if isinstance(call, HostCall) else _Submission([next(steps) for _ in call])
                for call in image.calls
            ]
            self._kept = {n: device.take(x.nbytes) for n, x in enumerate(image.slots) if x.is_kept}
            if setup:
                device.submit([step.command(self._kept) for step in setup])

    def _steps(self, launches: Sequence[Launch]) -> list[_Step]:
        words, places = packed_words(launches)
        buffer = self.device.uniform(words) if words.size else None
        steps = []
        for launch, (offset, size) in zip(launches, places, strict=True):
            binding = [{"buffer": buffer, "offset": offset, "size": size}] if size else []
            steps.append(_Step(launch, self.device, self._image.shaders[launch.shader], binding))
        return steps

    def run(self, weights: Arrays, inputs: Arrays, outputs: Sequence[Value]) -> list[DeviceArray]:
        image, device, blocks = self._image, self.device, self._kept.copy()
        storages = self._literals | {slot: weights[n].storage for slot, n in self._weights.items()}
        storages.update(zip(image.inputs, (x.storage for x in inputs), strict=True))

        def array_in(slot: int, value: Value) -> DeviceArray:
            if slot not in storages and value.size:
                storages[slot] = Storage(value.size, value.dtype, Record(), device, blocks[slot])
            elif slot not in storages:
                return DeviceArray.of(np.empty(value.shape, value.dtype))
            return DeviceArray(storages[slot], value.shape)

        with self._lock:
            for call in self._calls:
                if isinstance(call, HostCall):
                    given = list(map(array_in, call.inputs, call.node.inputs.values()))
                    storages.update(zip(call.outputs, _run_on_host(call, given), strict=True))
                    continue
                with device.guarded():
                    for slot in call.slots:
                        if slot in storages:
                            blocks[slot] = storages[slot].on(device)
                        elif slot not in blocks:
                            blocks[slot] = device.take(image.slots[slot].nbytes)
                    self._submit(call.steps, blocks)
        return list(map(array_in, image.outputs, outputs))

    def _submit(self, steps: list[_Step], blocks: dict[int, Block]) -> None:
        if (recorder := listeners.recorder) is None:
            self.device.submit([step.command(blocks) for step in steps])
            # An eager kernel's time is taken around this call.
            if listeners.transfers is not None:
                self.device.wait()
            return
        for step in steps:
            self.device.wait()
            began = time.perf_counter()
            self.device.submit([step.command(blocks)])
            self.device.wait()
            milliseconds = (time.perf_counter() - began) * 1000
            recorder.add(step.launch.profile._replace(kernel_time_ms=milliseconds))


def _run_on_host(call: HostCall, given: Arrays) -> list[Storage]:
    backend = backends.named("webgpu")
    results = run_node(call.node, [tensor_of(backend, x) for x in given])
    return [buffer_of(backend, y).storage for y in results]
