"""The core that brings its own shader, and what such shaders have in common."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.cursors import Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, evaluate, write_epilogue
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression, loaded_views
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Freedom, Stage, allows
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import Shape

THREADS = 256


@allows(Freedom.STRIDES)
class Routine(NamedTuple):
    """`generator(shader, stage, *inputs)` may `read` any element, and `emit`s each result once."""

    generator: Callable[..., None]
    inputs: tuple[Expression, ...]

    def views(self) -> Iterator[View]:
        return iter(loaded_views(self.inputs))

    def write(self, shader: Shader, stage: Stage) -> None:
        # The rounds of a sort differ only in their sizes, and so share a shader.
        shader.is_generic = True
        self.generator(shader, stage, *self.inputs)


class RoutineInPlace(Routine):
    """It also reads its results and writes them again, so it has no epilogue."""


def run_routine(
    schedule: Schedule,
    generator: Callable[..., None],
    inputs: Sequence[Expression],
    shape: Shape,
    dtype: str = "int32",
    kind: type[Routine] = Routine,
) -> Expression:
    """Work on a single buffer is fused into the reads. More might be too many to bind."""
    fused = (
        x if len({view.buffer for view in x.views()}) <= 1 else schedule.materialized(x)
        for x in inputs
    )
    return schedule.compute(kind(generator, tuple(fused)), shape, dtype)


def read(x: Expression, index: Value, width: int = 1) -> Value:
    """Return an element by its flat index, or a vector of them by its number."""
    views, shader = loaded_views([x]), index.shader
    cursors = Walk(x.shape, views, may_widen=width > 1).to(index, starts(shader, views))
    return evaluate(shader, [x], cursors, width)[0]


def emit(stage: Stage, index: Value, result: Value) -> None:
    """Hand the epilogue a result, with its index as in `read`."""
    views, shader = epilogue_views(stage), index.shader
    cursors = Walk(stage.shape, views, may_widen=result.width > 1).to(index, starts(shader, views))
    write_epilogue(shader, stage, cursors, result.width, result)


def sizes(shader: Shader, *numbers: int) -> list[Value]:
    return [shader.constant(number, "int32") for number in numbers]


def lone_thread(shader: Shader, count: int) -> Value:
    """Launch `count` threads that meet at no barrier, and return a thread's number."""
    shader.launch(math.ceil(count / THREADS), THREADS)
    index = shader.group * THREADS + shader.thread
    shader.line(f"if ({index} >= {shader.size(count)}) {{ return; }}")
    return index


def leave_if(condition: Value) -> None:
    condition.shader.line(f"if ({condition}) {{ break; }}")
