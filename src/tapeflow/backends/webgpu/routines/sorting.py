"""Sorting and searching. Workgroups sort tiles in shared memory, and then rounds merge them.

Keys and their positions travel together, as *pairs* with the axes (2, *batch, length). A run that
is longer than what is wanted is cut short at once.
"""

import math
from collections.abc import Callable
from functools import partial

from tapeflow.backends.webgpu.limits import SHARED_BYTES, WORD_BYTES
from tapeflow.backends.webgpu.lowering import GpuSchedule
from tapeflow.backends.webgpu.routines.core import (
    THREADS,
    emit,
    leave_if,
    lone_thread,
    read,
    run_routine,
    sizes,
)
from tapeflow.backends.webgpu.tiling import power_of_two
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.sorting import (
    first_positions,
    insertion_points,
    rising_keys,
)
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.core.dtypes import INT32_MAX

_LONGEST_TILE = SHARED_BYTES // WORD_BYTES // 2
# A round merges as many runs as a key can bisect in so many loads.
_LOADS_PER_ROUND = 96


def sorted_pairs(schedule: GpuSchedule, keys: Expression, wanted: int) -> list[Expression]:
    """Return each row's `wanted` smallest keys and their positions. Equal keys keep their order."""
    *batch, length = keys.shape
    tile = min(power_of_two(2 * length - 1), _LONGEST_TILE)
    write, inputs, span = partial(_write_tiles, tile=tile), [keys], tile
    while True:
        run = min(span, wanted)
        length = length // span * run + min(length % span, run)
        pairs = run_routine(schedule, partial(write, kept=run), inputs, (2, *batch, length))
        if length <= run:
            view = schedule.view(pairs)
            return [load(view.with_axes(view.axes[1:], half * view.strides[0])) for half in (0, 1)]
        ways = _LOADS_PER_ROUND // run.bit_length()
        write, inputs, span = partial(_write_merge, run=run, ways=ways), [pairs], run * ways


@first_positions.register
def _first_positions(schedule: GpuSchedule, keys: Expression, wanted: int) -> Expression:
    return sorted_pairs(schedule, keys, wanted)[1]


@insertion_points.register
def _insertion_points(
    schedule: GpuSchedule, rows: Expression, values: Expression, *, is_after_equals: bool = False
) -> Expression:
    write = partial(_write_search, relation="<=" if is_after_equals else "<")
    return run_routine(schedule, write, [rising_keys(rows), rising_keys(values)], values.shape)


def bisect(start: Value, stop: Value, is_before: Callable[[Value], Value]) -> Value:
    """Return the first index that is not before what is sought, or else `stop`."""
    shader = start.shader
    low, high = shader.variable(start), shader.variable(stop)
    with shader.block("loop"):
        left, right = low.get(), high.get()
        leave_if(left.compare(">=", right))
        middle = left + ((right - left) >> 1)
        passes = is_before(middle)
        low.set(passes.select(middle + 1, left))
        high.set(passes.select(right, middle))
    return low.get()


def _write_search(
    shader: Shader, stage: Stage, rows: Expression, values: Expression, *, relation: str
) -> None:
    length, count = sizes(shader, rows.shape[-1], values.shape[-1])
    index = lone_thread(shader, math.prod(values.shape))
    start, key = index // count * length, read(values, index)
    found = bisect(start, start + length, lambda at: read(rows, at).compare(relation, key))
    emit(stage, index, found - start)


def _write_tiles(shader: Shader, stage: Stage, keys: Expression, *, tile: int, kept: int) -> None:
    """A bitonic network sorts each tile. A workgroup takes several short ones."""
    *batch, full_length = keys.shape
    room, per_row = max(tile, 2 * THREADS), math.ceil(full_length / tile)
    shader.launch(math.ceil(math.prod(batch) * per_row * tile / room), THREADS)
    rows, length, tiles, size = sizes(shader, math.prod(batch), full_length, per_row, tile)
    held, places = shader.shared(room, "int32"), shader.shared(room, "int32")

    def located(slot: Value) -> tuple[Value, Value, Value, Value]:
        """Return a slot's row, its tile there, its position, and whether the row has that."""
        number = shader.group * shader.size(room // tile) + slot // size
        row, position = number // tiles, number % tiles * size + slot % size
        return row, number % tiles, position, (row < rows) & (position < length)

    for slot in shader.loop(shader.thread, room, THREADS):
        row, _, position, is_real = located(slot)
        held.store(slot, shader.literal(INT32_MAX))
        places.store(slot, position)
        with shader.when(is_real):
            held.store(slot, read(keys, row * length + position))
    for level in shader.loop(0, shader.size(tile.bit_length() - 1)):
        for step in shader.loop(0, level + 1):
            gap = level.like(1) << (level - step)
            # A level's first step meets two rising runs from opposite ends.
            flips = (step > 0).select(gap, gap * 2 - 1)
            shader.barrier()
            for pair in shader.loop(shader.thread, room // 2, THREADS):
                first = pair * 2 - (pair & (gap - 1))
                second = first ^ flips
                (a, b), (i, j) = ((x.load(first), x.load(second)) for x in (held, places))
                with shader.when((a > b) | (a.compare("==", b) & (i > j))):
                    for memory, early, late in ((held, b, a), (places, j, i)):
                        memory.store(first, early)
                        memory.store(second, late)
    shader.barrier()
    for slot in shader.loop(shader.thread, room, THREADS):
        (row, number, _, is_real), run = located(slot), shader.size(kept)
        with shader.when(is_real & (slot % size < run)):
            _emit_pair(stage, row, number * run + slot % size, held.load(slot), places.load(slot))


def _write_merge(
    shader: Shader, stage: Stage, pairs: Expression, *, run: int, ways: int, kept: int
) -> None:
    """Each key finds its rank among a group of `ways` runs, by bisecting the others."""
    count = math.prod(pairs.shape) // 2
    length, step, span, most = sizes(shader, pairs.shape[-1], run, run * ways, kept)
    index = lone_thread(shader, count)
    key, place = read(pairs, index), index % length
    first, own = index - place % span, index - place % step
    stop = (first + span).at_most(index - place + length)

    def is_before(at: Value) -> Value:
        other = read(pairs, at)
        return (other < key) | (other.compare("==", key) & (at < own))

    rank = shader.variable(index - own)
    for start in shader.loop(first, stop, step):
        with shader.when(start.compare("!=", own) & (rank.get() < most)):
            rank.set(rank.get() + bisect(start, (start + step).at_most(stop), is_before) - start)
    with shader.when(rank.get() < most):
        position = read(pairs, index + shader.size(count))
        _emit_pair(stage, index // length, place // span * most + rank.get(), key, position)


def _emit_pair(stage: Stage, row: Value, place: Value, key: Value, position: Value) -> None:
    length, half = sizes(row.shader, stage.shape[-1], math.prod(stage.shape) // 2)
    emit(stage, row * length + place, key)
    emit(stage, row * length + place + half, position)
