"""Running sums and products. A long line is cut into tiles, whose totals are scanned in turn."""

import math
import operator
from functools import partial

from tapeflow.backends.webgpu.lowering import GpuSchedule
from tapeflow.backends.webgpu.routines.core import THREADS, emit, read, run_routine, sizes
from tapeflow.backends.webgpu.tiling import power_of_two
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.scans import Accumulation, accumulated
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.core.dtypes import INT32_MIN

# A thread takes so many terms in a row, which fill a cache line.
_TERMS = 16
_MANTISSA_BITS, _LARGEST_EXPONENT = 23, 255
# Logarithms are summed in fixed point, which is exact.
_ONE = 1 << 22


@accumulated.register
def _accumulated(schedule: GpuSchedule, x: Expression, how: Accumulation) -> Expression:
    if how.is_product and x.dtype == "float32" and x.shape[how.axis] > _TERMS:
        return _scaled_products(schedule, schedule.materialized(x), how)
    return _scanned(schedule, x, how)


def _scaled_products(schedule: GpuSchedule, x: Expression, how: Accumulation) -> Expression:
    """A stretch of a line may overflow where no running product does, as one after a 0 can.

    So the terms are scaled by powers of two that keep every running product near 1.
    """
    logs = _is_normal(x).select(x.apply("abs").apply("log") * (_ONE / math.log(2)), 0)
    logs = schedule.materialized(logs.apply("round").cast("int32"))
    # This sum may wrap round, since only its fraction is needed.
    before = _scanned(schedule, logs, how._replace(is_product=False, is_exclusive=True))
    steps = schedule.materialized(
        (before.apply("and", _ONE - 1) + logs).apply("floor_divide", _ONE)
    )
    powers = _scanned(schedule, steps, how._replace(is_product=False))
    return _scaled(_scanned(schedule, _scaled(x, -steps), how), powers)


def _exponent(x: Expression) -> Expression:
    shifted = x.apply("bits", dtype="int32").apply("shift_in_zeros", _MANTISSA_BITS)
    return shifted.apply("and", _LARGEST_EXPONENT)


def _is_normal(x: Expression) -> Expression:
    return (_exponent(x) > 0) & (_exponent(x) < _LARGEST_EXPONENT)


def _scaled(x: Expression, power: Expression) -> Expression:
    """Return `x * 2**power`, or 0 if that would be subnormal."""
    bits, exponent = x.apply("bits", dtype="int32"), _exponent(x) + power
    ends = (exponent > 0).cast("int32") * (_LARGEST_EXPONENT << _MANTISSA_BITS)
    fits = (exponent > 0) & (exponent < _LARGEST_EXPONENT)
    moved = fits.select(bits + power * (1 << _MANTISSA_BITS), bits.apply("and", INT32_MIN) | ends)
    return _is_normal(x).select(moved.apply("bits", dtype="float32"), x)


def _scanned(schedule: GpuSchedule, x: Expression, how: Accumulation) -> Expression:
    length, columns = x.shape[how.axis], math.prod(x.shape[how.axis + 1 :])
    # Threads side by side take columns side by side.
    widest = THREADS // power_of_two(min(columns, 16))
    team = min(power_of_two(2 * math.ceil(length / _TERMS) - 1), widest)
    tiles, write = math.ceil(length / (team * _TERMS)), partial(_write_scan, how=how, team=team)
    inputs = [x]
    if tiles > 1:
        shape = (*x.shape[: how.axis], tiles, *x.shape[how.axis + 1 :])
        totals = run_routine(schedule, partial(write, gives_totals=True), [x], shape, x.dtype)
        inputs.append(_scanned(schedule, totals, Accumulation(how.axis, how.is_product, True)))
    return run_routine(schedule, write, inputs, x.shape, x.dtype)


def _write_scan(
    shader: Shader,
    stage: Stage,
    x: Expression,
    carries: Expression | None = None,
    *,
    how: Accumulation,
    team: int,
    gives_totals: bool = False,
) -> None:
    """A `team` of threads takes each tile, and starts from the tile's carry."""
    shape, axis, teams = x.shape, how.axis, THREADS // team
    tile_count = math.ceil(shape[axis] / (team * _TERMS))
    count = math.prod(shape) // shape[axis] * tile_count
    shader.launch(math.ceil(count / teams), THREADS)
    length, columns, tiles = sizes(shader, shape[axis], math.prod(shape[axis + 1 :]), tile_count)
    members, spacing = sizes(shader, team, teams)
    member, tile = shader.thread // spacing, shader.group * spacing + shader.thread % spacing
    is_used = tile < shader.size(count)
    origin = tile // columns // tiles * length * columns + tile % columns
    start = (tile // columns % tiles * members + member) * _TERMS
    stop = is_used.select((start + _TERMS).at_most(length), start)
    combine = operator.mul if how.is_product else operator.add
    neutral = shader.literal(how.is_product, x.dtype)

    def place(turn: Value) -> Value:
        return origin + (length - 1 - turn if how.is_reversed else turn) * columns

    total = shader.variable(neutral)
    for turn in shader.loop(start, stop):
        total.set(combine(total.get(), read(x, place(turn))))
    totals = shader.shared(THREADS, x.dtype)
    totals.store(shader.thread, total.get())
    # As Hillis and Steele do: each level doubles how far back a member's total reaches.
    for level in shader.loop(0, shader.size(team.bit_length() - 1)):
        reach = level.like(1) << level
        shader.barrier()
        with shader.when(~(member < reach)):
            total.set(combine(totals.load(shader.thread - reach * spacing), total.get()))
        shader.barrier()
        totals.store(shader.thread, total.get())
    shader.barrier()
    if gives_totals:
        with shader.when(is_used & member.compare("==", members - 1)):
            emit(stage, tile, total.get())
        return
    with shader.when(start < stop):
        total.set(neutral if carries is None else read(carries, tile))
        with shader.when(member > 0):
            total.set(combine(total.get(), totals.load(shader.thread - spacing)))
        for turn in shader.loop(start, stop):
            before = total.get()
            total.set(combine(before, read(x, place(turn))))
            emit(stage, place(turn), before if how.is_exclusive else total.get())
