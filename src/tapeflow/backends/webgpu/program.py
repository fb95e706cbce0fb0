"""Loading an image onto the device, and running it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, TypeAlias, cast

import numpy as np

from tapeflow.backends.webgpu import journal
from tapeflow.backends.webgpu.arrays import DeviceArray, Storage, end_period
from tapeflow.backends.webgpu.device import Command, Device, current_device
from tapeflow.backends.webgpu.image import HostCall, Image, Launch, compile_graph, packed_words
from tapeflow.backends.webgpu.journal import Record
from tapeflow.backends.webgpu.pool import Block
from tapeflow.compiler.fusion.constants import Weight
from tapeflow.compiler.fusion.lowering.index_checks import CHECK_INDICES
from tapeflow.core.backend import backends
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.context import listeners
from tapeflow.core.graph import Graph, Value
from tapeflow.core.replay import run_node

Arrays: TypeAlias = Sequence[DeviceArray]
# A training step's variables go round a few sets of buffers.
_MOST_BIND_GROUPS = 16
_serial_of = attrgetter("serial")


class Program:
    """A graph, compiled for the device. After a loss it loads itself onto the new one."""

    def __init__(self, graph: Graph, *, is_generic: bool = False) -> None:
        self._graph, self._constants = _with_constants_as_weights(graph)
        self._is_generic, self._is_repeatable = is_generic, _is_repeatable(graph)
        self._loaded = self._load()

    def _load(self) -> _LoadedImage:
        device = current_device()
        image = compile_graph(self._graph, device.limits, is_generic=self._is_generic)
        return _LoadedImage(image, device)

    def __call__(self, weights: Arrays) -> Callable[[Arrays], list[DeviceArray]]:
        return partial(self.run, weights)

    def run(self, weights: Arrays, inputs: Arrays) -> list[DeviceArray]:
        if (loaded := self._loaded).device is not current_device():
            loaded = self._loaded = self._load()
        if journal.period.is_over:
            end_period(loaded.device)
        given = [x.storage for x in (*weights, *self._constants, *inputs)]
        outputs = loaded.run(given, self._graph.outputs)
        if not self._is_repeatable:
            for y in outputs:
                y.values()
        records = [y.storage.record for y in outputs]
        journal.note(self._graph, [x.record for x in given], records, loaded.work)
        return outputs


def _with_constants_as_weights(graph: Graph) -> tuple[Graph, Arrays]:
    """Then eager calls and all plans share one copy. The lowering reads scalars and indices."""
    backend, renamed, arrays = backends.named("webgpu"), {}, []
    for x in graph.use_counts():
        if x.constant is not None and x.dtype == "float32" and x.size > 1:
            renamed[x] = Value(x.shape, x.dtype)
            arrays.append(buffer_of(backend, x.constant))
    return graph.with_weights(renamed) if renamed else graph, arrays


def _is_repeatable(graph: Graph) -> bool:
    """A user's kernel may have effects, so the journal must never run it again."""
    return all(x.op and all(map(_is_repeatable, x.bodies.values())) for x in graph.nodes)


class _Step:
    """A launch, with the bind groups of its latest calls."""

    def __init__(self, launch: Launch, source: str, words: list[Any]) -> None:
        self.launch, self._source, self._words = launch, source, words
        self._commands: dict[tuple[int, ...], Command] = {}

    def command(self, device: Device, blocks: dict[int, Block]) -> Command:
        bound = [blocks[slot] for slot in self.launch.slots]
        if (command := self._commands.get(key := tuple(map(_serial_of, bound)))) is None:
            resources = [*(block.buffer for block in bound), *self._words]
            command = device.command(self._source, resources, self.launch.grid)
            _remember(self._commands, key, command)
        return command


class _Submission:
    """Steps that go to the queue together, with the commands of its latest calls."""

    def __init__(self, steps: list[_Step], checks: Sequence[HostCall]) -> None:
        self._steps = steps
        # What the checks of indices right after it will read. One transfer brings it all.
        self.reports = [(x.inputs[0], x.node.inputs["report"]) for x in checks]
        self.slots = list(dict.fromkeys(slot for step in steps for slot in step.launch.slots))
        self._commands: dict[tuple[int, ...], list[Command]] = {}

    def run(self, device: Device, blocks: dict[int, Block]) -> None:
        key = tuple([blocks[slot].serial for slot in self.slots])
        if (commands := self._commands.get(key)) is None:
            commands = [step.command(device, blocks) for step in self._steps]
            _remember(self._commands, key, commands)
        if (recorder := listeners.recorder) is None:
            device.submit(commands)
            # An eager kernel's time is taken around this call.
            if listeners.transfers is not None:
                device.wait()
            return
        for step, command in zip(self._steps, commands, strict=True):
            device.wait()
            began = time.perf_counter()
            device.submit([command])
            device.wait()
            milliseconds = (time.perf_counter() - began) * 1000
            recorder.add(step.launch.profile._replace(kernel_time_ms=milliseconds))


def _remember(latest: dict[tuple[int, ...], Any], key: tuple[int, ...], item: Any) -> None:
    if len(latest) >= _MOST_BIND_GROUPS:
        del latest[next(iter(latest))]
    latest[key] = item


class _LoadedImage:
    def __init__(self, image: Image, device: Device) -> None:
        self.device, self._image = device, image
        # Two calls with host steps in them must not take turns in the kept slots.
        self._lock = threading.Lock()
        constants = {number: x.constant for number, x in enumerate(image.slots) if x.constant}
        # The place of each slot's storage among the weights and inputs, which come last.
        self._places = {n: x.position for n, x in constants.items() if isinstance(x, Weight)}
        self._places.update(zip(image.inputs, range(-len(image.inputs), 0), strict=True))
        self._literals = {
            number: DeviceArray.of(constant.evaluate([])).storage
            for number, constant in constants.items()
            if number not in self._places
        }
        launches = image.launches
        self.work = sum(image.slots[slot].nbytes for x in launches for slot in x.slots)
        with device:
            steps = iter(self._steps(launches))
            setup = [next(steps) for _ in image.setup]
            self._calls = [
                call
                if isinstance(call, HostCall)
                else _Submission([next(steps) for _ in call], _checks(image.calls[number + 1 :]))
                for number, call in enumerate(image.calls)
            ]
            self._kept = {n: device.take(x.nbytes) for n, x in enumerate(image.slots) if x.is_kept}
            if setup:
                device.submit([step.command(device, self._kept) for step in setup])

    def _steps(self, launches: Sequence[Launch]) -> list[_Step]:
        words, places = packed_words(launches)
        buffer = self.device.uniform(words) if words.size else None
        steps = []
        for launch, (offset, size) in zip(launches, places, strict=True):
            binding = [{"buffer": buffer, "offset": offset, "size": size}] if size else []
            steps.append(_Step(launch, self._image.shaders[launch.shader], binding))
        return steps

    def run(self, given: Sequence[Storage], outputs: Sequence[Value]) -> list[DeviceArray]:
        image, device, blocks = self._image, self.device, self._kept.copy()
        storages = {slot: given[place] for slot, place in self._places.items()}
        storages.update(self._literals)

        def array_in(slot: int, value: Value) -> DeviceArray:
            if (storage := storages.get(slot)) is None:
                if not (size := value.size):
                    return DeviceArray.of(np.empty(value.shape, value.dtype))
                storage = Storage(size, value.dtype, Record(), device, blocks[slot])
                storages[slot] = storage
            return DeviceArray(storage, value.shape)

        with device, self._lock:
            for call in self._calls:
                if isinstance(call, HostCall):
                    arrays = list(map(array_in, call.inputs, call.node.inputs.values()))
                    storages.update(zip(call.outputs, _run_on_host(call, arrays), strict=True))
                    continue
                for slot in call.slots:
                    if slot in storages:
                        blocks[slot] = storages[slot].on(device)
                    elif slot not in blocks:
                        blocks[slot] = device.take(image.slots[slot].nbytes)
                call.run(device, blocks)
                reports = [array_in(*x).storage for x in call.reports if x[0] not in storages]
                if reports:
                    Storage.download(reports)
        return list(map(array_in, image.outputs, outputs))


def _checks(calls: Sequence[list[Launch] | HostCall]) -> list[HostCall]:
    on_host = cast("Iterable[HostCall]", takewhile(lambda x: isinstance(x, HostCall), calls))
    return list(takewhile(lambda x: x.node.kernel is CHECK_INDICES, on_host))


def _run_on_host(call: HostCall, given: Arrays) -> list[Storage]:
    backend = backends.named("webgpu")
    results = run_node(call.node, [tensor_of(backend, x) for x in given])
    return [buffer_of(backend, y).storage for y in results]
