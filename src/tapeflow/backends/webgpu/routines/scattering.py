"""Writing and adding rows at given ids. The ids are sorted, and each result gathers its own rows.

So no two threads write to one place, and a sum's order is the same in every run.
"""

import math

from tapeflow.backends.webgpu.lowering import GpuSchedule
from tapeflow.backends.webgpu.routines.core import emit, lone_thread, read, run_routine, sizes
from tapeflow.backends.webgpu.routines.sorting import bisect, sorted_pairs
from tapeflow.backends.webgpu.wgsl.cursors import Walk
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import taken
from tapeflow.compiler.fusion.lowering.scattering import overwritten, segment_sums
from tapeflow.compiler.fusion.lowering.sorting import insertion_points
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import positions

# One id may have most of the rows, as a text's padding does. So blocks of this many sorted rows are
# summed first, and then blocks of those, and a segment takes the largest that lie within it.
_BLOCK = 128
_MOST_LEVELS = 3


@segment_sums.register
def _segment_sums(
    schedule: GpuSchedule, x: Expression, ids: Expression, segments: int
) -> Expression:
    count = math.prod(ids.shape)
    width = math.prod(x.shape) // count
    keys, order = sorted_pairs(schedule, schedule.reshaped(ids, (1, count)), count)
    found = schedule.view(insertion_points(schedule, keys, load(positions((1, segments + 1)))))
    if x.op == "constant" and x.dtype == "int32":
        starts, stops = (load(found.with_axes([(segments, 1), (width, 0)], n)) for n in (0, 1))
        return (stops - starts) * x.value
    rows = schedule.reshaped(x, (count, width))
    levels: list[Expression] = []
    while count > 2 * _BLOCK and len(levels) < _MOST_LEVELS:
        count //= _BLOCK
        inputs = levels[-1:] or [rows, order]
        levels.append(run_routine(schedule, _write_blocks, inputs, (count, width), x.dtype))
    inputs = [load(found), rows, order, *levels]
    return run_routine(schedule, _write_sums, inputs, (segments, width), x.dtype)


@overwritten.register
def _overwritten(
    schedule: GpuSchedule, base: Expression, ids: Expression, rows: Expression
) -> Expression:
    count = math.prod(ids.shape)
    width = math.prod(rows.shape) // count
    pairs = sorted_pairs(schedule, schedule.reshaped(ids, (count,)), count)
    latest = run_routine(schedule, _write_latest, pairs, (math.prod(base.shape) // width,))
    new = taken(schedule, schedule.reshaped(rows, (count, width)), latest.apply("maximum", 0))
    is_new = schedule.broadcast(schedule.reshaped(latest, (*latest.shape, 1)), new.shape) >= 0
    return schedule.reshaped(is_new.select(new, schedule.reshaped(base, new.shape)), base.shape)


def _write_latest(shader: Shader, stage: Stage, keys: Expression, order: Expression) -> None:
    """Find the last row with each id, or else -1."""
    wanted, (count,) = lone_thread(shader, stage.shape[0]), sizes(shader, *keys.shape)
    stop = bisect(shader.literal(0), count, lambda at: read(keys, at).compare("<=", wanted))
    last = (stop - 1).at_least(0)
    is_missing = read(keys, last).compare("!=", wanted)
    emit(stage, wanted, is_missing.select(-1, read(order, last)))


class _RowSum:
    """A thread's sum of some rows, in one column or one vector of columns."""

    def __init__(self, shader: Shader, stage: Stage, dtype: str) -> None:
        has_vectors = stage.shape[-1] % LANES == 0
        walk = Walk(stage.shape, epilogue_views(stage), may_widen=has_vectors)
        self._shader, self._stage, self._lanes = shader, stage, walk.width
        self._index = lone_thread(shader, walk.count)
        self._columns = shader.size(stage.shape[-1] // walk.width)
        self._total = shader.variable(shader.literal(0, dtype).splat(walk.width))
        self.row = self._index // self._columns

    def add(self, rows: Expression, order: Expression | None, start: Value, stop: Value) -> None:
        column = self._index % self._columns
        for turn in self._shader.loop(start, stop):
            row = turn if order is None else read(order, turn)
            term = read(rows, row * self._columns + column, self._lanes)
            self._total.set(self._total.get() + term)

    def emit(self) -> None:
        emit(self._stage, self._index, self._total.get())


def _write_blocks(
    shader: Shader, stage: Stage, rows: Expression, order: Expression | None = None
) -> None:
    total = _RowSum(shader, stage, rows.dtype)
    total.add(rows, order, total.row * _BLOCK, (total.row + 1) * _BLOCK)
    total.emit()


def _write_sums(
    shader: Shader,
    stage: Stage,
    starts: Expression,
    rows: Expression,
    order: Expression | None,
    *levels: Expression,
) -> None:
    total = _RowSum(shader, stage, rows.dtype)
    start, stop = read(starts, total.row), read(starts, total.row + 1)
    for blocks in levels:
        first = (start + (_BLOCK - 1)) // _BLOCK
        last = (stop // _BLOCK).at_least(first)
        total.add(rows, order, start, (first * _BLOCK).at_most(stop))
        total.add(rows, order, last * _BLOCK, stop)
        rows, order, start, stop = blocks, None, first, last
    total.add(rows, order, start, stop)
    total.emit()
