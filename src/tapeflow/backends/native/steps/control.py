"""Loops and branches as steps: a body's own, once, between control steps.

A body reaches its inputs and outputs through pointers, which are slots that the steps set. A carry
goes back and forth between two spare buffers, and a sequence's pointer moves on after each step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tapeflow.backends.native.codegen.control import Opcode
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.lowering import lower_body
from tapeflow.backends.native.steps.binding import Step
from tapeflow.compiler.fusion.aliasing import without_copies
from tapeflow.compiler.fusion.expressions import load
from tapeflow.compiler.fusion.pruning import needed_stages
from tapeflow.compiler.fusion.stages import ControlStage, HostStage, Stage
from tapeflow.compiler.fusion.views import POSITION, Buffer, View
from tapeflow.core.graph import Graph
from tapeflow.core.inputs import input_name
from tapeflow.core.monitoring import KernelProfile

# What a `While` is taken to run, in deciding whether packing a matrix pays.
_LIKELY_STEPS = 16


@dataclass(eq=False)
class Label:
    """A place to jump to. `keeps` are buffers that pointers lead to, which must live until here."""

    keeps: Sequence[Buffer] = ()
    profile: KernelProfile | None = None


class Control(NamedTuple):
    opcode: Opcode
    places: Sequence[View]
    target: Label | None = None
    # What the caller runs in a pause. Its buffers are pointers.
    host: HostStage | None = None


AnyStep: TypeAlias = Step | HostStage | Control | Label
# From stages to steps. With `True`, neighbours may be chained.
Describe: TypeAlias = Callable[[Sequence[Stage | HostStage], bool], list[AnyStep]]


class _Body(NamedTuple):
    """`setup` is the work that is the same in every step of a loop, and `held` what it makes."""

    inputs: list[Buffer]
    setup: list[AnyStep]
    held: list[Buffer]
    steps: list[AnyStep]
    outputs: list[Buffer]


def control_steps(stage: ControlStage, target: Target, describe: Describe) -> list[AnyStep]:
    """Return the steps of a loop or a branch, which a profile shows as one."""
    make = _branch if stage.node.op == "Cond" else _loop
    steps = [_unprofiled(step) for step in make(stage, target, describe)]
    shapes = [[buffer.shape for buffer in side] for side in (stage.inputs, stage.outputs)]
    size = sum(buffer.nbytes for buffer in stage.outputs)
    profile = KernelProfile(stage.node.kernel.kernel_name, 0.0, size, shapes[0], shapes[1], True)
    return [*steps, Label([*stage.inputs, *stage.outputs], profile)]


def _branch(stage: ControlStage, target: Target, describe: Describe) -> Iterator[AnyStep]:
    predicate, *captured = stage.inputs
    for name, skip in (("if_true", Opcode.JUMP_IF_FALSE), ("if_false", Opcode.JUMP_IF_TRUE)):
        body, end = _body(stage.node.attrs[name], 0, captured, 1, target, describe), Label()
        yield Control(skip, [predicate.whole()], end)
        pairs = zip([*body.inputs, *body.outputs], [*captured, *stage.outputs], strict=True)
        yield from (_point(pointer, buffer) for pointer, buffer in pairs if pointer.is_pointer)
        yield from (*body.steps, end)


def _loop(stage: ControlStage, target: Target, describe: Describe) -> Iterator[AnyStep]:
    node, length = stage.node, stage.node.attrs.get("length")
    kinds = [input_name(key) for key in node.inputs]
    count, varying = kinds.count("carries"), len(kinds) - kinds.count("captured")
    captured, repeats = stage.inputs[varying:], length or _LIKELY_STEPS
    body = _body(node.attrs["body"], varying, captured, repeats, target, describe)
    pairs = zip(body.inputs, stage.inputs, strict=True)
    yield from (_point(pointer, buffer) for pointer, buffer in pairs if pointer.is_pointer)
    yield from map(_point, body.outputs[count:], stage.outputs[count:])
    moving = [*body.inputs[count:varying], *body.outputs[count:]]
    direction = -1 if node.attrs.get("reverse") else 1
    if direction < 0:
        yield from (_point(x, x, (repeats - 1) * math.prod(x.shape)) for x in moving)

    before, after = body.inputs[:count], body.outputs[:count]
    idle = [Buffer(x.shape, x.dtype, is_pointer=True) for x in after]
    spares = [Buffer(x.shape, x.dtype) for x in (*after, *idle)]
    yield from (*map(_point, (*after, *idle), spares), *body.setup)
    top, end = Label(), Label([*spares, *body.held])
    counter, last = (Buffer((), "bool", is_pointer=True) for _ in range(2))
    yield _point(last, counter, length) if length else _test(Opcode.JUMP_IF_FALSE, before[0], end)

    yield from (top, *body.steps)
    for old, new, free in zip(before, after, idle, strict=True):
        yield from (_point(old, new), _point(new, free), _point(free, old))
    yield from (_point(x, x, direction * math.prod(x.shape)) for x in moving)
    if length:
        yield _point(counter, counter, 1)
        yield Control(Opcode.JUMP_IF_APART, [counter.whole(), last.whole()], top)
    else:
        yield _test(Opcode.JUMP_IF_TRUE, before[0], top)
    yield end
    copies = zip(stage.outputs, before, strict=False)
    stores = [Stage((), y.shape, None, {y.whole(): load(x.whole())}) for y, x in copies if y.nbytes]
    yield from (*describe(stores, False), Label(spares))


def _body(
    graph: Graph,
    varying: int,
    captured: Sequence[Buffer],
    repeats: int,
    target: Target,
    describe: Describe,
) -> _Body:
    pairs = zip(graph.inputs[varying:], captured, strict=True)
    constants = {x: buffer.constant for x, buffer in pairs if buffer.constant is not None}
    inputs, stages, outputs = lower_body(graph, target, constants, repeats)
    stages = without_copies(needed_stages(stages, outputs))
    early = _invariant(stages, set(inputs[varying:])) if repeats > 1 else []
    steps = describe([stage for stage in stages if stage not in early], True)
    for stage in stages:
        # The loop has no Python around it to make arrays, so a host step's are in the arena.
        for buffer in (*stage.inputs, *stage.outputs) if isinstance(stage, HostStage) else ():
            buffer.is_external = False
    for buffer in (*inputs, *outputs):
        buffer.is_external, buffer.is_pointer = False, buffer.constant is None
    held = [view.buffer for stage in early for view in stage.stores]
    paused = [part for step in steps for part in _paused(step)]
    return _Body(inputs, describe(early, False), held, paused, outputs)


def _invariant(stages: Sequence[Stage | HostStage], captured: set[Buffer]) -> list[Stage]:
    """Return the stages that compute the same in every step, as packing a weight does."""
    found = [stage for stage in stages if isinstance(stage, Stage)]
    writers: defaultdict[Buffer, set[Stage]] = defaultdict(set)
    for stage in found:
        for view in stage.stores:
            writers[view.buffer].add(stage)

    def is_fixed(x: Buffer, candidates: set[Stage]) -> bool:
        if x in captured or x.constant is not None or x.dtype == POSITION:
            return True
        return not x.is_external and x in writers and writers[x] <= candidates

    while True:
        candidates = set(found)
        found = [
            s for s in found if all(is_fixed(v.buffer, candidates) for v in (*s.reads(), *s.stores))
        ]
        if len(found) == len(candidates):
            return found


def _paused(step: AnyStep) -> Iterator[AnyStep]:
    if not isinstance(step, HostStage):
        yield step
        return
    buffers = [*step.inputs, *step.outputs]
    pointers = [Buffer(x.shape, x.dtype, is_pointer=True) for x in buffers]
    count = len(step.inputs)
    host = HostStage(step.order, step.node, pointers[:count], pointers[count:])
    yield from map(_point, pointers, buffers)
    yield Control(Opcode.PAUSE, [], host=host)
    yield Label(buffers)


def _point(pointer: Buffer, buffer: Buffer, elements: int = 0) -> Control:
    return Control(Opcode.POINT, [pointer.whole(), buffer.whole()._replace(offset=elements)])


def _test(opcode: Opcode, flag: Buffer, target: Label) -> Control:
    return Control(opcode, [flag.whole()], target)


def _unprofiled(step: AnyStep) -> AnyStep:
    if isinstance(step, Label):
        step.profile = None
    return step._replace(profile=None) if isinstance(step, Step) else step
