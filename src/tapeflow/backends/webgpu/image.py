"""A graph compiled for a GPU, as plain data. `program.py` loads it, and so does a page."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tapeflow.backends.webgpu import compositions  # noqa: F401
from tapeflow.backends.webgpu.dispatches import Dispatch, dispatches_of
from tapeflow.backends.webgpu.inlining import with_inlining
from tapeflow.backends.webgpu.limits import UNIFORM_BYTES, WORD_BYTES, Limits, device_bytes
from tapeflow.backends.webgpu.lowering import GpuSchedule
from tapeflow.compiler.fusion.aliasing import without_copies
from tapeflow.compiler.fusion.constants import Constant
from tapeflow.compiler.fusion.lowering import lower
from tapeflow.compiler.fusion.pruning import needed_stages
from tapeflow.compiler.fusion.stages import HostStage, Stage
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.dtypes import Array
from tapeflow.core.graph import Graph, Node
from tapeflow.core.monitoring import KernelProfile

_UNIFORM_ALIGNMENT = 256


class Slot(NamedTuple):
    """One buffer on the device. An intermediate one serves several tensors in turn."""

    nbytes: int
    constant: Constant | None = None
    # The image's `setup` writes to it, so it must keep its contents from one call to the next.
    is_kept: bool = False


class Launch(NamedTuple):
    """A shader's bindings are the `slots` in order, and then the `words`, if there are any."""

    shader: int
    slots: list[int]
    words: list[int]
    grid: tuple[int, int]
    profile: KernelProfile


class HostCall(NamedTuple):
    """A kernel with no shader, which Python calls between two submissions."""

    node: Node
    inputs: list[int]
    outputs: list[int]


class Image(NamedTuple):
    """`setup` fills the borders of padded images, once. Each list in `calls` is one submission."""

    shaders: list[str]
    slots: list[Slot]
    inputs: list[int]
    setup: list[Launch]
    calls: list[list[Launch] | HostCall]
    outputs: list[int]

    @property
    def launches(self) -> list[Launch]:
        submissions = (call for call in self.calls if not isinstance(call, HostCall))
        return [*self.setup, *(launch for launches in submissions for launch in launches)]


def compile_graph(graph: Graph, limits: Limits, *, is_generic: bool = False) -> Image:
    inputs, lowered, outputs = lower(GpuSchedule(), graph)
    stages = without_copies(needed_stages(lowered, outputs))
    # Finding an inlined element takes divisions, which are slow by a generic shader's sizes.
    stages = stages if is_generic else with_inlining(stages, limits)
    # An eager call's program must hold no memory.
    fills = [] if is_generic else list(filter(None, map(_taken_fills, stages)))
    rest = [stage for stage in stages if isinstance(stage, HostStage) or stage.stores]
    steps = list(dispatches_of(rest, limits, is_generic=is_generic))
    slots = _Slots(fills)
    numbers = slots.of(inputs), slots.of(outputs)
    slots.assign(steps)
    shaders: dict[str, int] = {}

    def launches(dispatches: Iterable[Dispatch | HostStage]) -> list[Launch]:
        return [
            Launch(shaders.setdefault(x.source, len(shaders)), slots.of(x.buffers), *x[2:])
            for x in dispatches
            if isinstance(x, Dispatch)
        ]

    setup = [x for fill in fills for x in launches(dispatches_of([fill], limits, is_generic=True))]
    calls: list[list[Launch] | HostCall] = [
        HostCall(host.node, slots.of(host.inputs), slots.of(host.outputs))
        if isinstance(host, HostStage)
        else launches(run)
        for host, run in groupby(steps, lambda x: x if isinstance(x, HostStage) else None)
    ]
    return Image(list(shaders), slots.slots, numbers[0], setup, calls, numbers[1])


def _taken_fills(stage: Stage | HostStage) -> Stage | None:
    """Take from a stage its constants for intermediate buffers, which no call needs to repeat."""
    if isinstance(stage, HostStage):
        return None
    fills = {v: x for v, x in stage.stores.items() if x.op == "constant" and v.buffer.is_in_arena}
    stage.stores = {view: x for view, x in stage.stores.items() if view not in fills}
    for view in fills:
        view.buffer.is_pinned = True
    return Stage(stage.order, stage.shape, None, fills) if fills else None


class _Slots:
    """Buffers share a slot if their lives do not overlap, and if they have the same borders."""

    def __init__(self, fills: Sequence[Stage]) -> None:
        self.slots: list[Slot] = []
        self._numbers: dict[Buffer, int] = {}
        borders: defaultdict[Buffer, set[Hashable]] = defaultdict(set)
        for view, x in (store for fill in fills for store in fill.stores.items()):
            borders[view.buffer].add((*view[1:], x.dtype, repr(x.value)))
        self._borders: Mapping[Buffer, Hashable] = {b: frozenset(x) for b, x in borders.items()}

    def of(self, buffers: Iterable[Buffer]) -> list[int]:
        return [self._numbers[x] if x in self._numbers else self._place(x, []) for x in buffers]

    def assign(self, steps: Sequence[Dispatch | HostStage]) -> None:
        last_steps = {buffer: step for step in steps for buffer in _buffers(step)}
        free: defaultdict[Hashable, list[int]] = defaultdict(list)
        for step in steps:
            passing = [buffer for buffer in _buffers(step) if buffer.is_in_arena]
            for buffer in passing:
                if buffer not in self._numbers:
                    self._place(buffer, free[self._kind(buffer)])
            for buffer in passing:
                if last_steps[buffer] is step:
                    free[self._kind(buffer)].append(self._numbers[buffer])

    def _kind(self, buffer: Buffer) -> Hashable:
        """A small buffer may be bound as a uniform one, so its slot must stay small."""
        return self._borders.get(buffer), device_bytes(math.prod(buffer.shape)) <= UNIFORM_BYTES

    def _place(self, buffer: Buffer, free: list[int]) -> int:
        """Take the free slot that is nearest in size, and let it grow, or else add one."""
        nbytes = device_bytes(math.prod(buffer.shape))
        if free:
            number = min(free, key=lambda slot: abs(self.slots[slot].nbytes - nbytes))
            free.remove(number)
            nbytes = max(nbytes, self.slots[number].nbytes)
            self.slots[number] = self.slots[number]._replace(nbytes=nbytes)
        else:
            number = len(self.slots)
            self.slots.append(Slot(nbytes, buffer.constant, buffer in self._borders))
        self._numbers[buffer] = number
        return number


def packed_words(launches: Sequence[Launch]) -> tuple[Array, list[tuple[int, int]]]:
    """Return the contents of one uniform buffer, and each launch's offset and size in it."""
    words: list[int] = []
    places = []
    for launch in launches:
        size = device_bytes(len(launch.words)) if launch.words else 0
        places.append((len(words) * WORD_BYTES, size))
        words += launch.words + [0] * (-len(launch.words) % (_UNIFORM_ALIGNMENT // WORD_BYTES))
    return np.array(words, np.int32), places


def _buffers(step: Dispatch | HostStage) -> Iterator[Buffer]:
    return iter(step.buffers if isinstance(step, Dispatch) else [*step.inputs, *step.outputs])
