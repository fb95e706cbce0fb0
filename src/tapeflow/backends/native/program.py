"""A graph as generated code, laid out in memory and ready to run."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native import memory, pool
from tapeflow.backends.native.codegen.cache import Generator, current_target, load
from tapeflow.backends.native.codegen.machine import LoadedCode
from tapeflow.backends.native.codegen.operands import POSITION
from tapeflow.backends.native.codegen.runtime import StepWord
from tapeflow.backends.native.recycling import Located, Supply
from tapeflow.backends.native.stages import HostStage
from tapeflow.backends.native.steps import describe_steps
from tapeflow.backends.native.steps.binding import Argument, Step
from tapeflow.backends.native.views import Buffer, View
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import NUMPY_DTYPES, Array, Shape
from tapeflow.core.graph import Graph, Runner
from tapeflow.core.monitoring import KernelProfile, Recorder
from tapeflow.core.replay import run_node
from tapeflow.core.tensor import Tensor

# A chunk of this many cycles outweighs the cache misses of handing it to another thread.
_CHUNK_COST = 4000
_MOST_CHUNKS = 128
_ARENA_SLOT = 0
# A buffer's slot, shape and dtype.
_Place = tuple[int, Shape, str]
_VACANT: Located = (np.empty(0), 0)


class _NativeCall(NamedTuple):
    """Neighbouring steps, as the words that the runtime reads."""

    words: Array
    address: int
    is_parallel: bool
    code: list[LoadedCode]
    profiles: list[KernelProfile]


class _Segment(NamedTuple):
    """A call, the slots to fill with new arrays before it, and those to let go of after it."""

    call: _NativeCall | HostStage
    new: list[tuple[int, Callable[[], Located]]]
    expired: list[int]


class Program:
    """An `Executable`. It is immutable, so any number of threads may run it at once.

    Code finds a buffer through a table of base addresses that is made for each call. The arena has
    one slot in it, and every other buffer has its own.
    """

    def __init__(self, graph: Graph, *, is_generic: bool = False) -> None:
        self._target = current_target()
        self._inputs, steps, self._outputs = describe_steps(
            graph, self._target, is_generic=is_generic
        )
        lifetimes = _lifetimes(steps)
        in_arena = {b: life for b, life in lifetimes.items() if not (b.is_external or b.contents)}
        self._offsets, self._arena_bytes = memory.lay_out(in_arena)
        self._arenas = memory.arenas_for(self._arena_bytes)
        outside = [b for b in (*self._inputs, *lifetimes, *self._outputs) if b not in in_arena]
        self._slots = {buffer: slot for slot, buffer in enumerate(dict.fromkeys(outside), 1)}
        self._input_places, self._output_places = map(self._places, (self._inputs, self._outputs))
        # Eager calls keep hundreds of plans, which must not hold on to memory.
        is_large = self._arena_bytes > memory.LARGE_ARENA
        self._keeps_arena = not (is_generic and is_large)
        if is_large and not is_generic:
            memory.return_free_heap()
        self._segments = list(self._cut_into_segments(steps, lifetimes, not is_generic))

    def __call__(self, weights: Sequence[Tensor]) -> Runner:
        arrays = [weight._array() for weight in weights]
        count = len(self._slots) + 1
        table, fixed = (ctypes.c_void_p * count)(), [_VACANT] * count
        for buffer, slot in self._slots.items():
            if buffer.contents is not None:
                fixed[slot] = memory.aligned_copy(buffer.contents(arrays))
            elif 0 in buffer.shape:
                fixed[slot] = np.empty(buffer.shape, NUMPY_DTYPES[buffer.dtype]), 0
            table[slot] = fixed[slot][1]
        return partial(self._run, fixed, table)

    def _run(
        self,
        fixed: list[Located],
        fixed_table: ctypes.Array[ctypes.c_void_p],
        inputs: Sequence[Tensor],
    ) -> list[Tensor]:
        # By slot. An array must be held for as long as its address is in use.
        held, table = fixed.copy(), type(fixed_table).from_buffer_copy(fixed_table)
        _place(inputs, self._input_places, held, table)
        arena = self._arenas.lease()
        table[_ARENA_SLOT] = arena[1]
        for call, new, expired in self._segments:
            if isinstance(call, HostStage):
                given = [Tensor(held[self._slots[b]][0], b.dtype) for b in call.inputs]
                _place(run_node(call.node, given), self._places(call.outputs), held, table)
            else:
                for slot, take in new:
                    held[slot] = located = take()
                    table[slot] = located[1]
                if listeners.recorder is None:
                    pool.run_steps(call.address, table, is_parallel=call.is_parallel)
                else:
                    self._run_step_by_step(call, table, listeners.recorder)
            for slot in expired:
                held[slot] = _VACANT
        if self._keeps_arena:
            self._arenas.give_back(arena)
        return [Tensor(held[slot][0], dtype, held[slot]) for slot, _, dtype in self._output_places]

    def _places(self, buffers: Iterable[Buffer]) -> list[_Place]:
        return [(self._slots[buffer], buffer.shape, buffer.dtype) for buffer in buffers]

    def _run_step_by_step(self, call: _NativeCall, table: object, recorder: Recorder) -> None:
        start = 0
        for profile in call.profiles:
            end = start + call.words[start + StepWord.LENGTH]
            alone, address = memory.dense(np.append(call.words[start:end], 0))
            began = time.perf_counter()
            pool.run_steps(address, table, is_parallel=alone[StepWord.CHUNKS] > 1)
            milliseconds = (time.perf_counter() - began) * 1000
            recorder.add(profile._replace(kernel_time_ms=milliseconds), self._arena_bytes)
            start = end

    def _cut_into_segments(
        self,
        steps: list[Step | HostStage],
        lifetimes: dict[Buffer, memory.Lifetime],
        recycles: bool,
    ) -> Iterator[_Segment]:
        inputs, outputs, start = set(self._inputs), set(self._outputs), 0
        for host_stage, run in groupby(steps, lambda s: s if isinstance(s, HostStage) else None):
            group = list(run)
            end = start + len(group)
            used = dict.fromkeys(b for step in group for b in _buffers(step) if b.is_external)
            new = [b for b in used if lifetimes[b].first >= start and b not in inputs]
            expired = [b for b in used if lifetimes[b].last < end and b not in outputs]
            native = [step for step in group if isinstance(step, Step)]
            call = host_stage if isinstance(host_stage, HostStage) else self._link(native)
            supplies = [
                (self._slots[b], Supply(b.shape, b.dtype, recycles=recycles and b in outputs).take)
                for b in new
            ]
            yield _Segment(call, supplies, [self._slots[buffer] for buffer in expired])
            start = end

    def _link(self, steps: list[Step]) -> _NativeCall:
        named = (
            a for s in steps for a in (s.kernel, *s.arguments) if not isinstance(a, int | View)
        )
        code = {kernel: load(kernel, self._target) for kernel in dict.fromkeys(named)}
        chunks = [max(min(s.tasks, s.cost // _CHUNK_COST, _MOST_CHUNKS), 1) for s in steps]
        words: list[int] = []
        for step, count in zip(steps, chunks, strict=True):
            arguments = [word for a in step.arguments for word in self._words(a, code)]
            length = StepWord.ARGUMENTS + len(arguments)
            words += [length, code[step.kernel].address, step.tasks, count, *arguments]
        array = np.array([*words, 0], np.int64)
        profiles = [step.profile for step in steps if step.profile is not None]
        return _NativeCall(array, array.ctypes.data, max(chunks) > 1, list(code.values()), profiles)

    def _words(self, argument: Argument, code: dict[Generator, LoadedCode]) -> tuple[int, ...]:
        if isinstance(argument, int):
            return (argument,)
        if not isinstance(argument, View):
            return (code[argument].address,)
        buffer = argument.buffer
        return self._slots.get(buffer, _ARENA_SLOT), self._offsets.get(buffer, 0) + argument.start


def _place(
    tensors: Sequence[Tensor],
    places: list[_Place],
    held: list[Located],
    table: ctypes.Array[ctypes.c_void_p],
) -> None:
    """Put tensors in their slots. It is the last check before machine code, which trusts shapes."""
    for tensor, (slot, shape, dtype) in zip(tensors, places, strict=True):
        located = tensor._located
        if located is None or tensor._shape != shape or tensor._dtype != dtype:
            located = _located(tensor, shape, dtype)
        held[slot] = located
        table[slot] = located[1]


def _located(tensor: Tensor, shape: Shape, dtype: str) -> Located:
    array = tensor._array()
    if array.shape != shape or array.dtype != NUMPY_DTYPES[dtype]:
        raise ValueError(
            f"a plan expects {dtype} of shape {shape}, but its backend gave "
            f"{array.dtype} of shape {array.shape}"
        )
    located = memory.dense(array)
    if type(tensor) is Tensor and located[0] is tensor._data:
        tensor._located = located
    return located


def _buffers(step: Step | HostStage) -> list[Buffer]:
    if isinstance(step, HostStage):
        return [*step.inputs, *step.outputs]
    views = (argument for argument in step.arguments if isinstance(argument, View))
    return [view.buffer for view in views if view.buffer.dtype != POSITION]


def _lifetimes(steps: list[Step | HostStage]) -> dict[Buffer, memory.Lifetime]:
    lifetimes: dict[Buffer, memory.Lifetime] = {}
    for index, step in enumerate(steps):
        for buffer in _buffers(step):
            first = lifetimes[buffer].first if buffer in lifetimes else index
            lifetimes[buffer] = memory.Lifetime(buffer.nbytes, first, index)
    return lifetimes
