"""Calling the kernels that take dense arrays, and into which nothing is fused."""

import math
from collections.abc import Sequence

from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.scattering import FirstWrongKernel
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.backends.native.stages import Routine
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.index_checks import first_wrong
from tapeflow.compiler.fusion.views import Buffer, View


def run_routine(
    schedule: CpuSchedule,
    kernel: Generator,
    inputs: Sequence[Expression],
    sizes: Sequence[int],
    length: int,
    dtype: str = "int32",
    *,
    tasks: int = 1,
    cost: int = 0,
) -> Expression:
    """Return the kernel's output, which is a vector of that `length`."""
    core = Routine(kernel, tuple(_dense(schedule, x) for x in inputs), tuple(sizes), tasks, cost)
    return schedule.compute(core, (length,), dtype)


def _dense(schedule: CpuSchedule, x: Expression) -> View:
    view, flat = schedule.view(x), (math.prod(x.shape),)
    if view.strides != Buffer(x.shape, x.dtype).whole().strides:
        view = schedule.copy(x)
    return view.reshaped(flat) or view


def part_of(schedule: CpuSchedule, vector: Expression, start: int, *axes: tuple[int, int]) -> View:
    """Return a view into a routine's output, given each axis's size and stride."""
    return schedule.view(vector).with_axes(axes, start)


@first_wrong.register
def _first_wrong(
    schedule: CpuSchedule, is_wrong: Expression, values: Expression, count: int, depth: int
) -> Expression:
    inputs = is_wrong.cast("int32"), values
    return run_routine(schedule, FirstWrongKernel(), inputs, (count, depth), 1 + depth)
