"""Non-max suppression. Each choice depends on the last, so one workgroup makes them, in rounds.

A round hands the next a *tally*: the count of boxes kept, and then `most` positions.
"""

import math
from functools import partial

from tapeflow.backends.webgpu.lowering import GpuSchedule
from tapeflow.backends.webgpu.routines.core import (
    THREADS,
    RoutineInPlace,
    emit,
    leave_if,
    lone_thread,
    read,
    run_routine,
    sizes,
)
from tapeflow.backends.webgpu.routines.overlaps import box_at, if_touching
from tapeflow.backends.webgpu.routines.sorting import sorted_pairs
from tapeflow.backends.webgpu.wgsl.cursors import Cursor, starts
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.suppression import Contest, greedily_kept, softly_kept
from tapeflow.compiler.fusion.maths.elementary import exp
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import INT32_MAX

# A software adapter ends a thread's loops after 65,535 turns in all, and a card's watchdog ends a
# long dispatch. A round's comparisons take this many, which leaves room for its other loops.
_TURNS = 24_000
_TURNS_PER_CHOICE = 12
# The boxes that a round keeps are in shared memory.
_MOST_PER_ROUND = 2048
_DROPPED = -1


@greedily_kept.register
def _greedily_kept(
    schedule: GpuSchedule, contest: Contest, keys: Expression
) -> tuple[View, Expression]:
    """A round takes the next candidates. Then later ones that overlap its boxes are dropped."""
    (count,), edges, most = keys.shape, contest.edges, contest.most
    keys, order = sorted_pairs(schedule, keys, count)
    order, tally = (keys < INT32_MAX).select(order, _DROPPED), constant(0, "int32", (1 + most,))
    blocks = _TURNS // (most + _TURNS_PER_CHOICE)
    chunk = blocks * THREADS if most <= _MOST_PER_ROUND else _MOST_PER_ROUND
    for left in range(count, 0, -chunk):
        write = partial(_write_greedy, count=min(chunk, left), limit=contest.limit)
        before, tally = tally, run_routine(schedule, write, [edges, order, tally], tally.shape)
        if left > chunk:
            write = partial(_write_survivors, limit=contest.limit)
            order = run_routine(schedule, write, [edges, order, before, tally], (left - chunk,))
    found = schedule.view(tally)
    return found.with_axes([]), load(found.sliced(slice(1, None)))


@softly_kept.register
def _softly_kept(
    schedule: GpuSchedule, contest: Contest, factor: float
) -> tuple[View, Expression, Expression]:
    """After its positions, this tally has the bits of their scores, and then of every box's."""
    (count,), most = contest.scores.shape, contest.most
    choices = min(most, count)
    per_round = math.ceil(_TURNS / (count / THREADS + _TURNS_PER_CHOICE))
    scores, tally = contest.scores, constant(0, "int32", (1 + 2 * most,))
    for done in range(0, choices, per_round):
        turns = range(done, min(done + per_round, choices))
        write = partial(_write_soft, contest=contest, factor=factor, turns=turns)
        inputs, shape = [contest.edges, scores, tally], (1 + 2 * most + count,)
        tally = run_routine(schedule, write, inputs, shape, kind=RoutineInPlace)
        found = schedule.view(tally)
        scores = load(found.sliced(slice(-count, None))).apply("bits", dtype="float32")
    indices, bits = (load(found.sliced(slice(start, start + most))) for start in (1, 1 + most))
    return found.with_axes([]), indices, bits.apply("bits", dtype="float32")


def _write_greedy(
    shader: Shader,
    stage: Stage,
    edges: Expression,
    order: Expression,
    tally: Expression,
    *,
    count: int,
    limit: float,
) -> None:
    """Each thread holds one candidate of a block, and the first that is still alive is kept."""
    shader.launch(1, THREADS)
    candidates, most = sizes(shader, count, stage.shape[0] - 1)
    kept, before = shader.shared(_MOST_PER_ROUND, "int32"), read(tally, shader.literal(0))
    room, added = _agreed(most - before), shader.variable(shader.literal(0))
    for start in shader.loop(0, candidates, THREADS):
        leave_if(added.get().compare("==", room))
        turn = start + shader.thread
        position = read(order, turn.at_most(candidates - 1))
        box = box_at(edges, position.at_least(0))
        is_alive = shader.variable((turn < candidates) & (position > _DROPPED))
        met = shader.variable(shader.literal(0))
        with shader.block("loop"):
            for number in shader.loop(met.get(), added.get()):
                leave_if(~is_alive.get())
                for _, reaches in if_touching(box_at(edges, kept.load(number)), box, limit):
                    is_alive.set(~reaches)
            met.set(added.get())
            _, first = _best(
                is_alive.get().to("float32"), shader.thread, shader.literal(0, "float32")
            )
            leave_if(first < 0)
            with shader.when(shader.thread.compare("==", first)):
                kept.store(added.get(), position)
                is_alive.set(False)
            added.set(added.get() + 1)
            shader.barrier()
            leave_if(added.get().compare("==", room))
    for index in shader.loop(shader.thread, most + 1, THREADS):
        item, number = shader.variable(read(tally, index)), index - 1 - before
        with shader.when((number > -1) & (number < added.get())):
            item.set(kept.load(number))
        emit(stage, index, (index > 0).select(item.get(), before + added.get()))


def _write_survivors(
    shader: Shader,
    stage: Stage,
    edges: Expression,
    order: Expression,
    before: Expression,
    tally: Expression,
    *,
    limit: float,
) -> None:
    """Drop those of the later candidates that overlap a box which the last round kept."""
    index = lone_thread(shader, stage.shape[0])
    position = shader.variable(read(order, index + shader.size(order.shape[0] - stage.shape[0])))
    start, stop = (read(x, shader.literal(0)) + 1 for x in (before, tally))
    with shader.when(stop.compare("==", shader.size(tally.shape[0]))):
        position.set(_DROPPED)
    box = box_at(edges, position.get().at_least(0))
    for number in shader.loop(start, stop):
        leave_if(position.get() < 0)
        for _, reaches in if_touching(box_at(edges, read(tally, number)), box, limit):
            position.set(reaches.select(_DROPPED, position.get()))
    emit(stage, index, position.get())


def _write_soft(
    shader: Shader,
    stage: Stage,
    edges: Expression,
    scores: Expression,
    tally: Expression,
    *,
    contest: Contest,
    factor: float,
    turns: range,
) -> None:
    """Lower the scores near the last choice while seeking the next. A word has one owner."""
    shader.launch(1, THREADS)
    count, most, start, stop = sizes(shader, *scores.shape, contest.most, turns.start, turns.stop)
    least, lowest = (shader.constant(x, "float32") for x in (contest.least, -math.inf))
    (origin,), head = starts(shader, stage.stores).values(), most * 2 + 1

    def word(index: Value) -> Cursor:
        return origin.moved(index, 1)

    def store(index: Value, value: Value) -> None:
        with shader.when((index % THREADS).compare("==", shader.thread)):
            word(index).store(value.bits_as("int32"))

    for index in shader.loop(shader.thread, head, THREADS):
        word(index).store(read(tally, index))
    for position in shader.loop(shader.thread, count, THREADS):
        word(head + position).store(read(scores, position).bits_as("int32"))
    total = shader.variable(read(tally, shader.literal(0)))
    # The last choice of the round before has yet to lower its neighbours.
    chosen = shader.variable((total.get() < 1).select(_DROPPED, read(tally, total.get())))
    # If an earlier round ran out of boxes, this one has no turn.
    for _ in shader.loop(start, _agreed((total.get() < start).select(start, stop))):
        highest, first, last = shader.variable(least), shader.variable(count), chosen.get()
        box = box_at(edges, last.at_least(0))
        for position in shader.loop(shader.thread, count, THREADS):
            score = shader.variable(word(head + position).load().bits_as("float32"))
            with shader.when((score.get() > least) & (last > _DROPPED)):
                for overlap, reaches in if_touching(box, box_at(edges, position), contest.limit):
                    lowered = score.get() * exp(
                        overlap * overlap * shader.constant(factor, "float32")
                    )
                    score.set(reaches.select(lowest, lowered))
                score.set(position.compare("==", last).select(lowest, score.get()))
                word(head + position).store(score.get().bits_as("int32"))
            with shader.when(score.get() > highest.get()):
                highest.set(score.get())
                first.set(position)
        best, place = _best(highest.get(), first.get(), least)
        leave_if(place < 0)
        chosen.set(place)
        total.set(total.get() + 1)
        store(total.get(), place)
        store(total.get() + most, best)
    store(shader.literal(0), total.get())


def _best(score: Value, place: Value, least: Value) -> tuple[Value, Value]:
    """Return the highest score, and its first place or else -1 if it is not above `least`."""
    shader, own = score.shader, score.shader.thread
    scores, places = shader.shared(THREADS), shader.shared(THREADS, "int32")
    scores.store(own, score)
    places.store(own, (~(score > least)).select(_DROPPED, place))
    for level in shader.loop(1, THREADS.bit_length()):
        half = level.like(THREADS) >> level
        shader.barrier()
        with shader.when(own < half):
            (a, b), (i, j) = ((x.load(own), x.load(own + half)) for x in (scores, places))
            with shader.when((b > a) | (b.compare("==", a) & (j < i))):
                scores.store(own, b)
                places.store(own, j)
    return scores.load_uniform(0), places.load_uniform(0)


def _agreed(number: Value) -> Value:
    """Return a number that all threads have, in such a way that a barrier may depend on it."""
    shader = number.shader
    memory = shader.shared(1, "int32")
    with shader.when(shader.thread.compare("==", 0)):
        memory.store(0, number)
    return memory.load_uniform(0)
