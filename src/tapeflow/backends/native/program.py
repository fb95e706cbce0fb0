"""Loading an image into this process, and running it."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tapeflow.backends.native import memory, pool, recycling
from tapeflow.backends.native.codegen.cache import current_target, load
from tapeflow.backends.native.codegen.machine import LoadedCode, runnable_targets
from tapeflow.backends.native.image import ARENA_SLOT, HostStep, Image, StepTable, compile_graph
from tapeflow.backends.native.memory import Located
from tapeflow.backends.native.threads import get_num_threads
from tapeflow.backends.native.weights import packed_constants
from tapeflow.compiler.fusion.lowering.index_checks import CHECK_INDICES
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import NUMPY_DTYPES, Array, Shape
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.kernel_registry import KernelConfig, stock_kernel
from tapeflow.core.monitoring import KernelProfile, Recorder
from tapeflow.core.overwriting import Assignment, Claim
from tapeflow.core.replay import run_node
from tapeflow.core.tensor import Tensor, wrap
from tapeflow.core.variable import store_values

# A slot's number, shape and dtype.
_Place = tuple[int, Shape, str]
# The address of each slot.
_Table: TypeAlias = "ctypes.Array[ctypes.c_void_p]"
_VACANT: Located = (np.empty(0), 0)


class _NativeCall(NamedTuple):
    """A step table with the addresses of its kernels, and where its new arrays come from."""

    words: Array
    address: int
    is_parallel: bool
    supplies: list[tuple[int, Callable[[], Located]]]
    profiles: dict[int, KernelProfile]
    pauses: dict[int, _HostCall]
    resume_slot: int | None


class _HostCall(NamedTuple):
    node: Node
    inputs: list[_Place]
    outputs: list[_Place]


class LoadedImage:
    """An `Executable`. It is immutable, so any number of threads may run it at once.

    With `keeps_memory`, it holds on to its arena and its small outputs for the next call. One that
    is `like` another differs only in its sizes. There may be many such, so they share outputs.
    """

    def __init__(
        self,
        image: Image,
        user_kernels: Sequence[KernelConfig] = (),
        *,
        keeps_memory: bool = True,
        like: LoadedImage | None = None,
    ) -> None:
        if image.target not in runnable_targets().values():
            raise ValueError(f"the image is for another CPU ({image.target.cpu})")
        self._slots, self._arena_bytes = image.slots, image.arena_bytes
        self._inputs, self._outputs = self._places(image.inputs), self._places(image.outputs)
        # Each variable's place from the end of the outputs, its new slot, and its input's position.
        self._updates = [
            (y - len(image.outputs), image.outputs[y], x) for y, x in image.updates.items()
        ]
        is_large = image.arena_bytes > recycling.LARGE_ARENA
        is_pooled = is_large and not keeps_memory
        arenas_for = recycling.PooledArenas if is_pooled else recycling.arenas_for
        self._arenas = arenas_for(image.arena_bytes)
        self._keeps_memory, self._is_one_of_many = keeps_memory, like is not None
        self._spares: dict[int, recycling.Spares] = (
            like._spares if like else {slot: recycling.Spares() for slot in image.outputs}
        )
        if is_large and keeps_memory and like is None:
            memory.return_free_heap()
        # Code is unloaded once nothing holds it.
        self._code: list[LoadedCode] = (
            like._code if like else [load(kernel, image.target) for kernel in image.kernels]
        )
        addresses = np.array([code.address for code in self._code], np.int64)
        self._calls: list[tuple[_NativeCall | _HostCall, list[int]]] = [
            (self._host_call(work, user_kernels), expired)
            if isinstance(work, HostStep)
            else (self._native_call(work, addresses, created), expired)
            for work, created, expired in image.calls
        ]

    def _native_call(self, steps: StepTable, addresses: Array, created: list[int]) -> _NativeCall:
        words = steps.words.copy()
        words[steps.relocations] = addresses[words[steps.relocations]]
        supplies = [(x[0], self._supply(*x)) for x in self._places(created)]
        pauses = {word: self._host_call(step, ()) for word, step in steps.pauses.items()}
        return _NativeCall(
            words,
            words.ctypes.data,
            steps.is_parallel,
            supplies,
            steps.profiles,
            pauses,
            steps.resume_slot,
        )

    def _supply(self, slot: int, shape: Shape, dtype: str) -> Callable[[], Located]:
        if not self._keeps_memory:
            return partial(recycling.allocate, shape, NUMPY_DTYPES[dtype])
        if slot not in self._spares:
            return partial(memory.allocate, shape, NUMPY_DTYPES[dtype])
        if self._is_one_of_many:
            return partial(self._spares[slot].take, shape, NUMPY_DTYPES[dtype])
        return recycling.Supply(shape, NUMPY_DTYPES[dtype]).take

    def _host_call(self, step: HostStep, user_kernels: Sequence[KernelConfig]) -> _HostCall:
        if step.user_kernel is not None:
            kernel = user_kernels[step.user_kernel]
        elif step.kernel_name == CHECK_INDICES.kernel_name:
            kernel = CHECK_INDICES
        else:
            kernel = stock_kernel(step.kernel_name)
        inputs, outputs = self._places(step.inputs.values()), self._places(step.outputs)
        given, results = ([Value(*place[1:]) for place in side] for side in (inputs, outputs))
        node = Node(kernel, dict(zip(step.inputs, given, strict=True)), step.attrs, tuple(results))
        return _HostCall(node, inputs, outputs)

    def _places(self, slots: Iterable[int]) -> list[_Place]:
        return [(slot, self._slots[slot].shape, self._slots[slot].dtype) for slot in slots]

    def __call__(self, weights: Sequence[Tensor]) -> Runner:
        return self.runner(self.constants(weights))

    def constants(self, weights: Sequence[Tensor]) -> dict[int, Located]:
        """Pack the weights, and return the values of each constant slot."""
        recipes = {slot: x.constant for slot, x in self._slots.items() if x.constant is not None}
        return packed_constants(recipes, [weight._as_stored() for weight in weights])

    def runner(self, constants: dict[int, Located]) -> Runner:
        count = len(self._slots) + 1
        table, fixed = (ctypes.c_void_p * count)(), [_VACANT] * count
        for slot, (shape, dtype, constant) in self._slots.items():
            if constant is not None:
                fixed[slot] = constants[slot]
            elif 0 in shape:
                fixed[slot] = np.empty(shape, NUMPY_DTYPES[dtype]), 0
            table[slot] = fixed[slot][1]
        return partial(self._run, fixed, table)

    def _run(
        self,
        fixed: list[Located],
        fixed_table: _Table,
        inputs: Sequence[Tensor],
        assignment: Assignment | None = None,
    ) -> list[Tensor]:
        """Return the outputs. With an `assignment`, set its variables and return the rest."""
        # By slot. An array must be held for as long as its address is in use.
        held, table = fixed.copy(), type(fixed_table).from_buffer_copy(fixed_table)
        for _, _, place in self._updates:
            if inputs[place]._located is None:
                _move_to_own_memory(inputs[place])
        _place(inputs, self._inputs, held, table)
        arenas, arena = self._arenas.lease()
        table[ARENA_SLOT] = arena[1]
        may_overwrite = self._updates and not listeners.recorder
        last = self._calls[-1][0] if may_overwrite else None
        is_assigned = False
        for call, expired in self._calls:
            if isinstance(call, _HostCall):
                given = [Tensor(held[slot][0], dtype) for slot, _, dtype in call.inputs]
                _place(run_node(call.node, given), call.outputs, held, table)
            elif call is last and assignment:
                is_assigned = self._overwrite(call, assignment, inputs, held, table)
            else:
                for slot, take in call.supplies:
                    held[slot] = located = take()
                    table[slot] = located[1]
                if listeners.recorder is not None:
                    self._run_step_by_step(call, table, listeners.recorder)
                elif call.resume_slot is None:
                    pool.run_steps(call.address, table, is_parallel=call.is_parallel)
                else:
                    _run_with_pauses(call, call.address, call.address, table)
            for slot in expired:
                held[slot] = _VACANT
        arenas.give_back(arena)
        count = len(self._outputs) - len(assignment.variables if assignment else ())
        places = self._outputs[:count] if is_assigned else self._outputs
        outputs = [Tensor(held[slot][0], dtype, held[slot]) for slot, _, dtype in places]
        if assignment is None or is_assigned:
            return outputs
        store_values(assignment.variables, outputs[count:])
        return outputs[:count]

    def _overwrite(
        self,
        call: _NativeCall,
        assignment: Assignment,
        inputs: Sequence[Tensor],
        held: list[Located],
        table: _Table,
    ) -> bool:
        """Run the last call, in place where it can be. Tell whether it assigned the variables."""
        if assignment.inspect is not None:
            assignment.inspect([held[slot][0] for slot, _, _ in self._outputs])
        claim, reused = Claim(), {}
        for place, slot, given in self._updates:
            if claim.add(assignment.variables[place], id(inputs[given])):
                old = self._inputs[given][0]
                # A new array, so that what knows the old one by its identity sees it go.
                reused[slot] = held[old][0].view(), held[old][1]
        while True:
            for slot, take in call.supplies:
                held[slot] = located = reused.get(slot) or take()
                table[slot] = located[1]
            if not reused:
                pool.run_steps(call.address, table, is_parallel=call.is_parallel)
                return False
            values = [held[slot] for slot, _, _ in self._outputs[-len(assignment.variables) :]]
            write = partial(claim.write, assignment.variables, values, pool.steps_runner())
            pool.run_steps(call.address, table, is_parallel=call.is_parallel, run=write)
            if claim.is_written:
                return True
            reused = {}

    def _run_step_by_step(self, call: _NativeCall, table: _Table, recorder: Recorder) -> None:
        start = 0
        for end, profile in call.profiles.items():
            _alone, address = memory.dense(np.append(call.words[start:end], 0))
            began = time.perf_counter()
            _run_with_pauses(call, address, address - start * 8, table)
            milliseconds = (time.perf_counter() - began) * 1000
            recorder.add(profile._replace(kernel_time_ms=milliseconds), self._arena_bytes)
            start = end


def _run_with_pauses(call: _NativeCall, address: int, origin: int, table: _Table) -> None:
    """Run from `address` to the end. `origin` is where the table's first word would be."""
    while True:
        pool.run_steps(address, table, is_parallel=call.is_parallel)
        if call.resume_slot is None or not (resumed := table[call.resume_slot]):
            return
        address, table[call.resume_slot] = resumed, 0
        if (host := call.pauses.get((address - origin) // 8)) is not None:
            given = [
                wrap(memory.at(table[slot], shape, dtype)) for slot, shape, dtype in host.inputs
            ]
            for y, (slot, shape, dtype) in zip(
                run_node(host.node, given), host.outputs, strict=True
            ):
                memory.at(table[slot], shape, dtype)[...] = y._array()


class Program(LoadedImage):
    """A graph, compiled for this machine and loaded."""

    def __init__(self, graph: Graph, *, is_generic: bool = False) -> None:
        target, threads = current_target(), get_num_threads()
        image, user_kernels = compile_graph(graph, target, threads, is_generic=is_generic)
        # Eager calls keep hundreds of generic plans, which must not hold on to memory.
        super().__init__(image, user_kernels, keeps_memory=not is_generic)


def _move_to_own_memory(tensor: Tensor) -> None:
    """Give a value that NumPy made a place to be updated in. One at a time, they take no more."""
    array = tensor._array()
    # One that another thread was writing has such a place by now.
    if tensor._located is None:
        located = memory.aligned_copy(array)
        tensor._data, tensor._located = located[0], located


def _place(
    tensors: Sequence[Tensor],
    places: list[_Place],
    held: list[Located],
    table: _Table,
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
