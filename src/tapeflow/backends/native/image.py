"""A compiled graph as plain data, which `program.py` loads.

An image holds no address, no function and no machine code. It names buffers by slot and kernels by
number, and it depends on the machine only through the target and the thread count that it is given.
If the graph's sizes vary, so do its numbers, and `general.py` works them out for each shape.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from tapeflow.backends.native import arena
from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.control import ControlWord
from tapeflow.backends.native.codegen.runtime import StepWord
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.steps import Steps, describe_steps
from tapeflow.backends.native.steps.binding import Argument, Step
from tapeflow.backends.native.steps.control import AnyStep, Control, Label
from tapeflow.compiler.fusion.constants import Constant
from tapeflow.compiler.fusion.lowering.index_checks import CHECK_INDICES
from tapeflow.compiler.fusion.stages import HostStage
from tapeflow.compiler.fusion.views import POSITION, Buffer, View
from tapeflow.core.dtypes import INT32_MAX, Array, Shape
from tapeflow.core.graph import Graph
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_stock
from tapeflow.core.monitoring import KernelProfile
from tapeflow.core.varying import Varying, computed, varies

ARENA_SLOT = 0
# A chunk of this many cycles outweighs the cache misses of handing it to another thread.
_CHUNK_COST = 4000
_MOST_CHUNKS = 128


class Slot(NamedTuple):
    """An input, an output, a constant, a host step's own array, or a pointer that steps set."""

    shape: Shape
    dtype: str
    constant: Constant | None


class StepTable(NamedTuple):
    """Steps that one native call runs, as `codegen.runtime.StepWord` lays them out.

    A buffer takes two words, a slot and an offset in bytes. The words at `relocations` hold a
    kernel's number, which a loader may replace with the address of its code.
    """

    words: Array
    relocations: Array
    is_parallel: bool
    # What a profile shows of each step or loop, apart from the time, by the word after its last.
    profiles: dict[int, KernelProfile]
    # The host steps inside loops and branches, by the word that the call goes on from.
    pauses: dict[int, "HostStep"]
    # Where a call that returns early leaves that word's address. None if no call does.
    resume_slot: int | None


class HostStep(NamedTuple):
    """A kernel with no generated code. Its inputs and outputs are slots."""

    kernel_name: str
    # A user's function is not data. This is its place among those that the loader is given.
    user_kernel: int | None
    inputs: dict[InputKey, int]
    attrs: dict[str, Any]
    outputs: list[int]


class Call(NamedTuple):
    """Some work, the slots that it is the first to write, and those that are free after it."""

    work: StepTable | HostStep
    created: list[int]
    expired: list[int]


class Image(NamedTuple):
    """Code finds its buffers through a table of base addresses, which has an entry per slot.

    `ARENA_SLOT` is the arena's, and the step tables hold each buffer's offset in it.
    """

    target: Target
    kernels: list[Generator]
    arena_bytes: int
    slots: dict[int, Slot]
    inputs: list[int]
    calls: list[Call]
    outputs: list[int]
    # The outputs that may have an input's memory, both by position. The last call writes them.
    updates: dict[int, int]


def compile_graph(
    graph: Graph, target: Target, threads: int, *, is_generic: bool = False
) -> tuple[Image, list[KernelConfig]]:
    """Return the graph's image, and the users' kernels that its loader must be given.

    The image is tuned for `threads` threads, and right for any number.
    """
    return _built(describe_steps(graph, target, threads, is_generic=is_generic), target, threads)


def image_of(steps: Steps, target: Target) -> Image:
    """Return the image of steps that call no user's kernel."""
    return _built(steps, target, 1)[0]


def _built(described: Steps, target: Target, threads: int) -> tuple[Image, list[KernelConfig]]:
    inputs, steps, outputs, updates = described
    builder = _Builder(inputs, steps, outputs, target.word_bytes, threads)
    calls = list(builder.calls())
    image = Image(
        target=target,
        kernels=list(builder.kernels),
        arena_bytes=builder.arena_bytes,
        slots={slot: Slot(b.shape, b.dtype, b.constant) for b, slot in builder.slots.items()},
        inputs=builder.slots_of(inputs),
        calls=calls,
        outputs=builder.slots_of(outputs),
        updates=dict(updates),
    )
    return image, builder.user_kernels


class _Builder:
    """Gives each buffer a slot or a place in the arena, and each kernel a number."""

    def __init__(
        self,
        inputs: list[Buffer],
        steps: list[AnyStep],
        outputs: list[Buffer],
        word_bytes: int,
        threads: int,
    ) -> None:
        self._word_bytes = word_bytes
        self._inputs, self._steps, self._outputs = set(inputs), steps, set(outputs)
        self._lifetimes = lifetimes = _lifetimes(steps)
        in_arena = {b: life for b, life in lifetimes.items() if b.is_in_arena}
        lay_out = arena.lay_out_for_threads if threads > 1 else arena.lay_out_for_each_shape
        self._offsets, self.arena_bytes = lay_out(in_arena)
        outside = dict.fromkeys(b for b in (*inputs, *lifetimes, *outputs) if b not in in_arena)
        self.slots = {buffer: slot for slot, buffer in enumerate(outside, ARENA_SLOT + 1)}
        self.kernels: dict[Generator, int] = {}
        self.user_kernels: list[KernelConfig] = []

    def slots_of(self, buffers: Iterable[Buffer]) -> list[int]:
        return [self.slots[buffer] for buffer in buffers]

    def calls(self) -> Iterator[Call]:
        """Make a call of each host stage, and of each run of steps between them."""
        lifetimes, start = self._lifetimes, 0
        for stage, run in groupby(self._steps, lambda s: s if isinstance(s, HostStage) else None):
            group = list(run)
            end = start + len(group)
            used = dict.fromkeys(b for step in group for b in _buffers(step) if b.is_external)
            created = (b for b in used if lifetimes[b].first >= start and b not in self._inputs)
            expired = (b for b in used if lifetimes[b].last < end and b not in self._outputs)
            work = self._host_step(stage) if isinstance(stage, HostStage) else self._table(group)
            yield Call(work, self.slots_of(created), self.slots_of(expired))
            start = end

    def _table(self, steps: list[AnyStep]) -> StepTable:
        words: list[int] = []
        relocations, profiles, pauses = list[int](), {}, {}
        labels, jumps, chunks = dict[Label, int](), {}, [1]
        resume_slot = self._add_pointer() if any(isinstance(s, Control) for s in steps) else None

        def add(*arguments: Argument) -> None:
            for argument in arguments:
                if isinstance(argument, int | Varying):
                    words.append(argument)
                elif isinstance(argument, View):
                    offset = self._offsets.get(argument.buffer, 0) + argument.start
                    words.extend((self.slots.get(argument.buffer, ARENA_SLOT), offset))
                else:
                    relocations.append(len(words))
                    words.append(self.kernels.setdefault(argument, len(self.kernels)))

        for step in steps:
            start = len(words)
            if isinstance(step, Label):
                labels[step] = start
            elif isinstance(step, Step):
                chunks.append(computed(_chunks, step.tasks, step.cost))
                add(0, step.kernel, step.tasks, chunks[-1], *step.arguments)
            elif isinstance(step, Control):
                unused = (ARENA_SLOT, 0) * (2 - len(step.places))
                add(0, 0, step.opcode, 0, *step.places, *unused, 0, resume_slot or 0)
                if step.target is not None:
                    jumps[start + StepWord.ARGUMENTS + ControlWord.DISTANCE] = (
                        len(words),
                        step.target,
                    )
                if step.host is not None:
                    pauses[len(words)] = self._host_step(step.host)
            if len(words) > start:
                words[start + StepWord.LENGTH] = len(words) - start
            if isinstance(step, Step | Label) and step.profile is not None:
                profiles[len(words)] = step.profile
        for place, (origin, label) in jumps.items():
            words[place] = (labels[label] - origin) * self._word_bytes
        table = np.array([*words, 0], object if varies(*words) else np.int64)
        is_parallel = cast(bool, computed(lambda *counts: max(counts) > 1, *chunks))
        relocated = np.array(relocations, np.int64)
        return StepTable(table, relocated, is_parallel, profiles, pauses, resume_slot)

    def _add_pointer(self) -> int:
        return self.slots.setdefault(Buffer((), "bool", is_pointer=True), len(self.slots) + 1)

    def _host_step(self, stage: HostStage) -> HostStep:
        node, user_kernel = stage.node, None
        if node.kernel is not CHECK_INDICES and not is_stock(node.kernel):
            user_kernel = len(self.user_kernels)
            self.user_kernels.append(node.kernel)
        inputs = dict(zip(node.inputs, self.slots_of(stage.inputs), strict=True))
        outputs = self.slots_of(stage.outputs)
        return HostStep(node.kernel.kernel_name, user_kernel, inputs, dict(node.attrs), outputs)


def _chunks(tasks: int, cost: int) -> int:
    # The product of tasks and chunks must fit in a word of any target.
    most = min(tasks, _MOST_CHUNKS, INT32_MAX // max(tasks, 1))
    return max(min(cost // _CHUNK_COST, most), 1)


def _buffers(step: AnyStep) -> Sequence[Buffer]:
    if isinstance(step, HostStage):
        return [*step.inputs, *step.outputs]
    if isinstance(step, Label):
        return step.keeps
    arguments = step.places if isinstance(step, Control) else step.arguments
    views = (argument for argument in arguments if isinstance(argument, View))
    return [view.buffer for view in views if view.buffer.dtype != POSITION]


def _lifetimes(steps: Sequence[AnyStep]) -> dict[Buffer, arena.Lifetime]:
    lifetimes: dict[Buffer, arena.Lifetime] = {}
    for index, step in enumerate(steps):
        for buffer in _buffers(step):
            first = lifetimes[buffer].first if buffer in lifetimes else index
            lifetimes[buffer] = arena.Lifetime(buffer.nbytes, first, index)
    return lifetimes
