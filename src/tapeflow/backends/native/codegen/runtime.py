"""The machine code that runs a list of steps, and that lets worker threads help with them.

A step's tasks are cut into chunks, and each thread has a word with the range of chunks left in its
own share. A thread works through its share, then helps with the others': from the back if the owner
is at work. So a thread tends to get the same rows in one step after another, which are still in its
cache, and the caller never waits for a worker that has not started. A step cannot end while a chunk
is claimed, so a worker that claims first, and reads the step after, always reads the right one.
"""

from dataclasses import dataclass
from enum import IntEnum

from tapeflow.backends.native.codegen.control import CHUNKS_PER_TURN, run_control
from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.values import Index, Int

LINE_WORDS = 16
# A round takes 20 to 60 ns, so a worker stays awake across the gap between two calls from Python.
_IDLE_ROUNDS = 6000
_ROUNDS_PER_YIELD = 256
_MOST_PARTS = 16
# What is left of a share is `first + end * _END`, plus `_STARTED` once its owner is at work.
_END, _STARTED = 1 << 12, 1 << 24


class StepWord(IntEnum):
    """A step is these words, followed by its kernel's arguments.

    A control step has no chunks and no function, and its opcode in place of the tasks.
    """

    LENGTH = 0
    FUNCTION = 1
    TASKS = 2
    CHUNKS = 3
    ARGUMENTS = 4


class PoolWord(IntEnum):
    """The words that threads share. Each thread's share has a cache line of its own."""

    THREADS = 0
    YIELD_FUNCTION = 1
    BASES = LINE_WORDS
    RUNNING = LINE_WORDS + 1
    SHARES = 2 * LINE_WORDS


class _ShareWord(IntEnum):
    """All that passes between the caller and a worker in a step, since a line may take 200 ns."""

    LEFT = 0
    STEP = 1
    # The chunks that its owner has ever run, of any share. The count may wrap round.
    DONE = 2


@dataclass(frozen=True)
class RunSteps:
    """Runs the steps in `words`, up to one of length 0. `begin` is the pool's address, or 0."""

    def emit(self, k: Builder) -> None:
        pool, bases = k.begin, k.address_of("%bases")
        has_pool = k.test(pool, "!=", 0)
        with k.when(has_pool):
            _store(k, pool, PoolWord.BASES, bases)
            _store(k, pool, PoolWord.RUNNING, 1)
        cursor, work = k.index_variable(k.address_of("%words")), k.index_variable(0)
        top, finished = k.label(), k.label()
        k.place(top)
        step = cursor.value
        length = _load(k, step, StepWord.LENGTH)
        k.jump_if(k.test(length, "==", 0), finished)
        cursor.value = step + length * k.word_bytes
        chunks = _load(k, step, StepWord.CHUNKS)
        work.value = work.value + chunks + 1
        is_control = k.test(chunks, "==", 0)
        with k.when(is_control):
            opcode, arguments = (
                _load(k, step, StepWord.TASKS),
                step + StepWord.ARGUMENTS * k.word_bytes,
            )
            is_tired = k.test(work.value, ">", CHUNKS_PER_TURN)
            run_control(k, opcode, arguments, cursor, is_tired, finished)
        k.jump_if(is_control, top)
        is_shared = k.emit(f"and i1 {has_pool}, {k.test(chunks, '>', 1)}")
        with k.when(is_shared):
            _share(k, pool, step, chunks)
        k.jump_if(is_shared, top)
        _work_alone(k, step, bases, chunks)
        k.jump_if("true", top)
        k.place(finished)
        with k.when(has_pool):
            _store(k, pool, PoolWord.RUNNING, 0)


@dataclass(frozen=True)
class WorkerLoop:
    """A worker's loop, which returns when idle. `begin` is the pool, and `end` the thread.

    `words` is the thread's workspace.
    """

    def emit(self, k: Builder) -> None:
        pool, idle, top = k.begin, k.index_variable(0), k.label()
        k.place(top)
        # It watches its own share alone, so that it slows no other thread down.
        left = _count(_load(k, _share_of(k, pool, k.end), _ShareWord.LEFT))
        with k.when(k.test(left, "!=", 0)):
            _work(k, pool, k.end, k.address_of("%words"))
        idle.value = rounds = idle.value + 1
        _pause(k, pool, rounds)
        with k.when(k.test(left + _load(k, pool, PoolWord.RUNNING), "!=", 0)):
            idle.value = Index(k, str(rounds % _ROUNDS_PER_YIELD))
        k.jump_if(k.test(idle.value, "<", _IDLE_ROUNDS), top)


def _work_alone(k: Builder, step: Index, bases: Index, chunks: Index) -> None:
    tasks = _load(k, step, StepWord.TASKS)
    if not k.target.is_wasm:
        _call_kernel(k, step, bases, 0, tasks)
        return
    # A browser optimises a function while it runs, but only a later call gets that code.
    parts = k.minimum(chunks, _MOST_PARTS)
    for part in k.loop(0, parts):
        begin, end = (tasks * n // parts for n in (part, part + 1))
        _call_kernel(k, step, bases, begin, end, 0, k.select(k.test(part, "==", 0), -1, begin))


def _share(k: Builder, pool: Index, step: Index, chunks: Index) -> None:
    threads, expected = _load(k, pool, PoolWord.THREADS), chunks + _all_done(k, pool)
    for turn in k.loop(0, threads):
        thread = threads - 1 - turn
        first, end = chunks * thread // threads, chunks * (thread + 1) // threads
        share = _share_of(k, pool, thread)
        _store(k, share, _ShareWord.STEP, step)
        _store(k, share, _ShareWord.LEFT, first + end * _END)
    _work(k, pool, 0, 0)
    waited, top, finished = k.index_variable(0), k.label(), k.label()
    k.place(top)
    k.jump_if(k.test(_all_done(k, pool), "==", expected), finished)
    waited.value = rounds = waited.value + 1
    _pause(k, pool, rounds)
    k.jump_if("true", top)
    k.place(finished)


def _share_of(k: Builder, pool: Index, thread: Int) -> Index:
    return pool + (PoolWord.SHARES + thread * LINE_WORDS) * k.word_bytes


def _all_done(k: Builder, pool: Index) -> Index:
    total = k.index_variable(0)
    for thread in k.loop(0, _load(k, pool, PoolWord.THREADS)):
        total.value = total.value + _load(k, _share_of(k, pool, thread), _ShareWord.DONE)
    return total.value


def _count(left: Index) -> Int:
    return left % _STARTED // _END - left % _END


def _work(k: Builder, pool: Index, thread: Int, workspace: Int) -> None:
    """Run chunks until none is left to take."""
    threads, own = _load(k, pool, PoolWord.THREADS), _share_of(k, pool, thread)
    reached = k.index_variable(-1)
    for turn in k.loop(0, threads):
        share, is_own = _share_of(k, pool, (thread + turn) % threads), k.test(turn, "==", 0)
        top, empty, done = k.label(), k.label(), k.index_variable(0)
        if thread != 0:
            # A worker has reported by now, so the next step may have begun.
            reached.value = Index(k, "-1")
        k.place(top)
        left = _load(k, share, _ShareWord.LEFT)
        # An owner that is at work keeps the next chunk, whose inputs are in its cache.
        kept = k.select(is_own, 0, left // _STARTED)
        k.jump_if(k.test(_count(left) - 1, "<", kept), empty)
        is_front = k.test(kept, "==", 0)
        rest = k.select(is_front, left % _STARTED + k.select(is_own, _STARTED + 1, 1), left - _END)
        with k.when(_swap(k, share, _ShareWord.LEFT, left, rest)):
            step = _load(k, share, _ShareWord.STEP)
            tasks, chunks = _load(k, step, StepWord.TASKS), _load(k, step, StepWord.CHUNKS)
            chunk = k.select(is_front, left % _END, rest % _STARTED // _END)
            begin, end = tasks * chunk // chunks, tasks * (chunk + 1) // chunks
            bases = _load(k, pool, PoolWord.BASES)
            _call_kernel(k, step, bases, begin, end, workspace, reached.value)
            reached.value = end
            done.value = done.value + 1
        k.jump_if("true", top)
        k.place(empty)
        with k.when(k.test(done.value, "!=", 0)):
            _store(k, own, _ShareWord.DONE, _load(k, own, _ShareWord.DONE) + done.value)


def _pause(k: Builder, pool: Index, rounds: Int) -> None:
    if k.target.is_wasm:
        # It can neither pause nor yield.
        return
    if k.target.is_x86:
        k.call("void", "llvm.x86.sse2.pause")
    elif k.target.name == "neon":
        k.call("void", "llvm.aarch64.hint", "i32 1")
    # With more threads than cores, the one that we wait for may need this core.
    with k.when(k.test(rounds % _ROUNDS_PER_YIELD, "==", 0)):
        function = _load(k, pool, PoolWord.YIELD_FUNCTION)
        k.emit(f"call i32 {k.pointer_to(function)}()")


def _call_kernel(k: Builder, step: Index, bases: Index, *numbers: Int) -> None:
    k.call_code(
        _load(k, step, StepWord.FUNCTION), step + StepWord.ARGUMENTS * k.word_bytes, bases, *numbers
    )


def _load(k: Builder, address: Index, word: Int) -> Index:
    place = k.word_at(address, word)
    return Index(k, k.emit(f"load atomic {k.index_type}, {place} acquire, align {k.word_bytes}"))


def _store(k: Builder, address: Index, word: Int, value: Int) -> None:
    place = k.word_at(address, word)
    k.statement(f"store atomic {k.index_type} {value}, {place} release, align {k.word_bytes}")


def _swap(k: Builder, address: Index, word: Int, old: Index, new: Index) -> str:
    """Replace a word if it is still `old`, and return whether it was."""
    kind, place = k.index_type, k.word_at(address, word)
    outcome = k.emit(f"cmpxchg {place}, {kind} {old}, {kind} {new} acq_rel acquire")
    return k.emit(f"extractvalue {{{kind}, i1}} {outcome}, 1")
