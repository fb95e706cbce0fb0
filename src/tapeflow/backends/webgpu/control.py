"""Loops and branches. Python makes their decisions, and their values stay on the device."""

from collections.abc import Sequence
from functools import lru_cache

from tapeflow.backends.webgpu.arrays import DeviceArray
from tapeflow.backends.webgpu.eager import run_eagerly
from tapeflow.backends.webgpu.program import Arrays, Program
from tapeflow.compiler.passes import run_passes
from tapeflow.core.graph import Graph

# A scan that a plan has not written out runs in submissions of so many steps.
_STEPS_AT_ONCE = 16


def while_(carries: Arrays, captured: Arrays = (), *, body: Graph) -> list[DeviceArray]:
    while carries[0].values():
        carries = _program_of(body).run((), [*carries, *captured])
    return list(carries)


def cond(
    predicate: DeviceArray, captured: Arrays = (), *, if_true: Graph, if_false: Graph
) -> list[DeviceArray]:
    return _program_of(if_true if predicate.values() else if_false).run((), captured)


def scan(
    carries: Arrays = (),
    sequences: Arrays = (),
    captured: Arrays = (),
    *,
    body: Graph,
    length: int,
    reverse: bool | None = False,
) -> list[DeviceArray]:
    count, direction, parts = len(carries), -1 if reverse else 1, []
    for start in range(0, max(length, 1), _STEPS_AT_ONCE)[::direction]:
        steps = min(_STEPS_AT_ONCE, length - start)
        given = {
            "carries": list(carries),
            "sequences": [_rows(x, start, steps) for x in sequences],
            "captured": list(captured),
        }
        given = {name: arrays for name, arrays in given.items() if arrays}
        outputs = run_eagerly(
            "Scan", **given, body=_simplified(body), length=steps, reverse=reverse
        )
        carries = outputs[:count]
        parts.append(outputs[count:])
    return [*carries, *map(_joined, zip(*parts[::direction], strict=True))]


def _rows(x: DeviceArray, start: int, count: int) -> DeviceArray:
    begin = (start, *(0 for _ in x.shape[1:]))
    return run_eagerly("Slice", x=x, begin=begin, size=(count, *x.shape[1:]))[0]


def _joined(parts: Sequence[DeviceArray]) -> DeviceArray:
    return run_eagerly("Concat", tensors=list(parts), axis=0)[0]


@lru_cache(maxsize=64)
def _simplified(body: Graph) -> Graph:
    return run_passes(body)


@lru_cache(maxsize=64)
def _program_of(body: Graph) -> Program:
    return Program(_simplified(body))
