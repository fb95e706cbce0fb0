"""Reductions. A team of threads shares each output's terms, and combines them in a tree."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, evaluate, write_epilogue
from tapeflow.backends.webgpu.wgsl.parts import WHOLE, Part
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.maths.operations import maximum, minimum
from tapeflow.compiler.fusion.stages import Reduction, Stage
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN

# For each kind: how two terms combine, and what no term gives as a float and as an integer.
_KINDS: dict[str, tuple[Callable[[Value, Value], Value], float, int]] = {
    "sum": (operator.add, 0, 0),
    "product": (operator.mul, 1, 1),
    "max": (maximum, -math.inf, INT32_MIN),
    "min": (minimum, math.inf, INT32_MAX),
}


class Team(NamedTuple):
    """The `size` threads that share an output, whose numbers are `spacing` apart."""

    member: Value
    size: int
    spacing: int = 1

    @classmethod
    def of_one(cls, shader: Shader) -> Team:
        return cls(shader.literal(0), 1)


def source_views(core: Reduction) -> list[View]:
    return loaded_views([core.source])


def is_along_memory(core: Reduction, rank: int) -> bool:
    """Whether an output's terms lie side by side, and not the outputs' first terms."""
    steps = Walk(core.source.shape, source_views(core), rank).steps
    return all(step in (0, 1) for step in steps)


def write_reduction(
    shader: Shader, stage: Stage, core: Reduction, size: int, parts: int = 1
) -> None:
    """Give each output a team of `size` threads."""
    rank, teams = len(stage.shape), THREADS // size
    views, is_along = [*source_views(core), *epilogue_views(stage)], is_along_memory(core, rank)
    outputs = Walk(stage.shape, views, may_widen=not is_along)
    shader.launch(math.ceil(outputs.count / teams), THREADS)
    # Neighbouring threads read neighbouring words.
    if is_along:
        number, team = shader.thread // size, Team(shader.thread % size, size)
    else:
        number, team = shader.thread % teams, Team(shader.thread // teams, size, teams)
    wanted, count = shader.group * teams + number, shader.size(outputs.count)
    # A team to spare repeats the last output, since all must reach the barriers.
    index = wanted.at_most(count - 1)
    cursors = outputs.to(index, starts(shader, views))
    part = Part.of(index, outputs.count, parts)
    result = fold(shader, core, rank, cursors, outputs.width, team, part)
    with shader.when((wanted < count) & team.member.compare("==", 0)):
        write_epilogue(shader, stage, cursors, outputs.width, result)


def fold(
    shader: Shader,
    core: Reduction,
    rank: int,
    cursors: Cursors,
    width: int,
    team: Team,
    part: Part = WHOLE,
) -> Value:
    """Return the output at the cursors. Of a team, only the first member has it."""
    combine, *empty = _KINDS[core.kind]
    may_widen = width == 1 and team.size > 1 and is_along_memory(core, rank)
    terms = Walk(core.source.shape, source_views(core), rank, may_widen=may_widen)
    lanes, dtype = max(width, terms.width), core.source.dtype
    total = shader.variable(shader.literal(empty[dtype == "int32"], dtype).splat(lanes))
    start, stop = part.bounds(shader, terms.count)
    for index in shader.loop(team.member + start, stop, team.size):
        (term,) = evaluate(shader, [core.source], terms.to(index, cursors), lanes)
        total.set(combine(total.get(), term))
    result = total.get()
    if lanes > width:
        result = functools.reduce(combine, map(result.lane, range(lanes)))
    if team.size > 1:
        result = _combined(shader, result, combine, team)
    return result if core.divisor == 1 else result / shader.constant(core.divisor, dtype)


def _combined(
    shader: Shader, own: Value, combine: Callable[[Value, Value], Value], team: Team
) -> Value:
    totals = shader.shared(shader.threads * own.width, own.dtype)
    place = shader.thread * own.width
    totals.store(place, own)
    shader.barrier()
    for level in shader.loop(1, team.size.bit_length()):
        half = level.like(team.size) >> level
        with shader.when(team.member < half):
            other = totals.load(place + half * (team.spacing * own.width), own.width)
            totals.store(place, combine(totals.load(place, own.width), other))
        shader.barrier()
    return totals.load(place, own.width)
