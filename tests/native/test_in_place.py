"""A step overwrites its variables, but only where nobody could tell."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native import pool
from tapeflow.backends.native.lowering import streaming
from tapeflow.compiler import plan
from tapeflow.core import overwriting
from tapeflow.core.variable import load_values
from tests.native.guards import guarded
from tests.support import assert_close

SHAPE = (3, 37, 21)


@pytest.fixture(autouse=True)
def _small_variables_too(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_COPIED", 64)
    monkeypatch.setattr("tapeflow.backends.native.recycling._LARGEST_RECYCLED", 256)
    tf.set_backend("native")
    tf.set_jit_mode("always")


def address(variable):
    return variable._array().ctypes.data


def noise(*shape, seed=0):
    return tf.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def number(n):
    return tf.tensor(n, dtype="int32")


def run(function, shapes, *, holds=False, steps=4):
    """Return the results and last values, and which variables the last step left in place."""
    variables = [tf.variable(noise(*shape, seed=n)) for n, shape in enumerate(shapes)]
    step, results = tf.jit(lambda n: function(n, *variables), strict=True), []
    for n in range(steps):
        before = list(map(address, variables))
        held = [(tf.clone(v), v.numpy()) for v in variables if holds]
        result = step(number(n))
        results.append(result.numpy() if type(result) is tf.Tensor else 0)
        del result
        assert all(np.array_equal(tensor, values) for tensor, values in held)
    stayed = [address(v) == old for v, old in zip(variables, before, strict=True)]
    return [*results, *(v.numpy() for v in variables)], stayed


def assert_same_all_ways(function, shapes, in_place):
    overwritten, stayed = run(function, shapes)
    with guarded(reuse_buffers=True):
        copied, _ = run(function, shapes, holds=True)
    assert_close(overwritten, copied, rtol=0, atol=0)
    assert stayed == in_place
    tf.set_backend("cpu")
    assert_close(overwritten, run(function, shapes)[0], rtol=1e-4, atol=1e-4)


def _put(key, shape, how="set"):
    def step(n, x):
        x.assign(getattr(x.at[key(n)], how)(noise(*shape) * n.cast("float32")))
        return x.sum(1)

    return step


def _layers_of_one_cache(n, x):
    new = noise(21)
    for layer in range(3):
        x.assign(x.at[layer, n].set(new))
        new = x[layer].mean(0)
    return new


def _old_read_after_new(n, x):
    old = x * 1
    x.assign(x.at[:, n].set(7.0))
    return (old * x.sum(1, True)).sum(1)


def _swap(n, a, b):
    new_a, new_b = a + b.sum(0), b * a.max(1, True)
    a.assign(new_a / 4), b.assign(new_b / 4)


def _returns_old(n, x):
    old = tf.clone(x)
    x.assign_add(1.0)
    return old


def _host_step_after(n, x):
    x.assign(x * 0.5 + 0.1)
    return tf.linalg.inv(x.sum(1)[:, :3] + 40 * tf.eye(3))


def _loop_before(n, x):
    total = tf.scan(lambda carry, row: (carry + row, None), tf.zeros(SHAPE[1:]), x * 1)[0]
    x.assign(x - total / 8)


ROW = np.arange(37)[:, None]
ONE_VARIABLE = {
    "scale": (lambda n, x: x.assign(x * 0.5 + 1).sum(1), True),
    "set a row": (_put(lambda n: (slice(None), n), (3, 21)), True),
    "set a column": (_put(lambda n: (..., n), (3, 37)), True),
    "set one number": (_put(lambda n: (slice(None), -n, 5), ()), True),
    "set a window": (_put(lambda n: (slice(None), slice(n, n + 4)), (3, 4, 21)), True),
    "add to a box": (_put(lambda n: (1, slice(n, n + 4)), (4, 1), "add"), True),
    "set in steps": (_put(lambda n: (slice(0, 2), slice(30, 3, -7)), (2, 4, 21)), True),
    "set rows": (_put(lambda n: (0, tf.stack([n, n + 3, n])), (3, 21)), True),
    "add to rows": (_put(lambda n: (0, tf.stack([n, n + 3, n])), (3, 21), "add"), True),
    "own mask": (lambda n, x: x.assign(tf.where(tf.equal(ROW, n), noise(21), x)), True),
    "move a row": (lambda n, x: x.assign(x.at[:, n].set(x[:, 1, ::-1])), True),
    "decay, then set": (lambda n, x: x.assign((x * 0.5).at[:, n].set(1.0)), True),
    "set, then decay": (lambda n, x: x.assign(x.at[:, n].set(1.0) * 0.5), True),
    "layers of one cache": (_layers_of_one_cache, True),
    "centre": (lambda n, x: x.assign(x - x.mean(1, True) / 2), True),
    "own product": (lambda n, x: x.assign(x + x @ noise(21, 21) / 8), True),
    "loop before": (_loop_before, True),
    "add own reverse": (lambda n, x: x.assign(x + x[::-1] / 2), False),
    "shift": (lambda n, x: x.assign(tf.concat([x[:, 1:], x[:, :1] + 1], 1)), False),
    "old read after new": (_old_read_after_new, False),
    "returns old": (_returns_old, False),
    "host step after": (_host_step_after, False),
}


@pytest.mark.parametrize(("function", "in_place"), ONE_VARIABLE.values(), ids=ONE_VARIABLE)
def test_an_update_gives_the_same_bits_in_place(function, in_place):
    assert_same_all_ways(function, [SHAPE], [in_place])


def test_of_two_variables_that_read_each_other_both_see_the_old_values():
    assert_same_all_ways(_swap, [SHAPE, SHAPE], [True, True])


def test_transposes_of_each_other_are_not_both_overwritten():
    def step(n, a, b):
        new_a, new_b = a + tf.transpose(b), b - tf.transpose(a)
        a.assign(new_a), b.assign(new_b)

    assert_same_all_ways(step, [(19, 19)] * 2, [True, False])


@pytest.mark.usefixtures("vector_width")
@pytest.mark.parametrize("is_streamed", [False, True])
def test_overlapping_tiles_update_each_weight_once(is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(streaming, "_SMALLEST_STREAMED", 0)
        monkeypatch.setattr(streaming, "_NARROWEST", 7)
    optimizers = {}

    def step(n, w, u):
        optimizer = optimizers.setdefault(id(w), (w, tf.train.momentum(0.1, 0.9)))[1]
        return optimizer.minimize(lambda: tf.tanh(noise(5, 23) @ w @ u).mean(), True)

    assert_same_all_ways(step, [(23, 19), (19, 7)], [True, True])


def test_steps_of_changing_shapes_work_in_place():
    tf.set_jit_mode("auto")

    def train(wrap):
        w, cache = tf.variable(noise(23, 19)), tf.variable(tf.zeros((40, 19)))
        optimizer, places = tf.train.adam(0.1), []

        @wrap
        def step(x, n):
            optimizer.minimize(lambda: tf.tanh(x @ w).mean())
            cache.assign(cache.at[n].set((x @ w).sum(0)))

        for rows in range(3, 10):
            step(noise(rows, 23), number(rows))
            places.append((address(w), address(cache)))
        return w, cache, len(set(places[3:]))

    *found, places = train(tf.jit)
    assert_close(found, list(train(lambda step: step)[:2]), rtol=1e-4, atol=1e-4)
    assert places == 1


def counter():
    x = tf.variable(tf.zeros(SHAPE))
    step = tf.jit(lambda: x.assign_add(1.0) is None)
    step(), step()
    return x, step


HOLDERS = {
    "tensor": lambda x: x._current(),
    "clone": tf.clone,
    "view": lambda x: x.reshape((-1,))[5:9],
    "variable": tf.variable,
    "dlpack": lambda x: np.from_dlpack(x, copy=False),
    "passed through a plan": tf.jit(tf.clone),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_what_holds_a_value_keeps_it(hold):
    x, step = counter()
    held = hold(x)
    step()
    place = address(x)
    step()
    assert (np.unique(held).tolist(), np.unique(x).tolist(), address(x)) == ([2], [4], place)


def test_a_tape_keeps_the_value_that_it_saved():
    x, step = counter()

    def square(y):
        product = (y * x).sum()
        with ThreadPoolExecutor(1) as other:
            other.submit(step).result()
        return product

    assert np.unique(tf.grad(square)(tf.ones(SHAPE))).tolist() == [2]


def test_a_plan_that_reads_the_variable_as_a_weight_follows_it(monkeypatch):
    monkeypatch.setattr("tapeflow.backends.native.weights._LARGEST_ALIGNED", 0)
    x, step = counter()
    read = tf.jit(lambda y: (y * x + (y @ x[0, :21]) * 0).max())
    for expected in range(2, 6):
        assert read(tf.ones(SHAPE)).item() == expected
        step()


def test_a_variable_may_be_its_own_steps_argument():
    x = tf.variable(tf.range(0, 100))
    step = tf.jit(lambda y: x.assign_add(y[::-1]) is None)
    for _ in range(3):
        step(x._current())
    assert np.unique(x).tolist() == [99 * 4]


def test_a_users_kernel_may_keep_what_it_is_given():
    kept = []
    tf.register_kernel(tf.KernelConfig("Keep", "cpu", lambda x: kept.append(x) or x.sum()))
    x = tf.variable(tf.zeros(SHAPE))
    step = tf.jit(lambda: x.assign_add(1 + 0 * tf.run_kernel("Keep", {"x": x})) is None)
    try:
        for _ in range(4):
            step()
    finally:
        tf.unregister_kernel("Keep", "cpu")
    assert [np.unique(array).tolist() for array in kept[-3:]] == [[1], [2], [3]]


def test_a_bad_index_leaves_every_variable_as_it_was():
    x, y = tf.variable(tf.zeros(SHAPE)), tf.variable(tf.zeros(SHAPE))

    @tf.jit
    def step(n):
        x.assign_add(1.0)
        y.assign(y.at[:, n].add(1.0))

    step(number(0)), step(number(1))
    places = address(x), address(y)
    with pytest.raises(IndexError):
        step(number(37))
    step(number(2))
    assert (np.unique(x).tolist(), y.sum().item()) == ([3], 3 * 3 * 21)
    assert (address(x), address(y)) == places


def pair(shape=(200, 200)):
    """Return variables that are always equal, and their step."""
    variables = [tf.variable(tf.zeros(size)) for size in (shape, (), shape)]
    step = tf.jit(lambda: [v.assign_add(1.0) is None for v in variables])
    step(), step()
    return variables, step


def distinct(tensors):
    return {value for x in tensors for value in (x._array().min(), x._array().max())}


def test_ctrl_c_at_any_instruction_leaves_a_whole_step():
    variables, step = pair(SHAPE)
    left = 0

    def interrupt(frame, event, _):
        nonlocal left
        frame.f_trace_opcodes = True
        left -= event == "opcode" and frame.f_code.co_name in ("_run", "_overwrite", "write", "add")
        if not left:
            raise KeyboardInterrupt
        return interrupt

    for moment in range(1, 5000, 3):
        left, tracer = moment, sys.gettrace()
        sys.settrace(interrupt)
        try:
            step()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert len(distinct(variables)) == 1
    assert moment > 100


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_a_signal_handler_sees_whole_steps():
    (variables, step), seen = pair(), []

    def look(*_):
        seen.append(len(distinct(load_values(variables)[1])))

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        while len(seen) < 30:
            step()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert set(seen) == {1}


def test_other_threads_see_whole_steps_and_may_take_them_too():
    variables, step = pair()

    def work(n):
        step()
        return len(distinct(load_values(variables)[1])) if n % 3 == 0 else 1

    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(work, range(600))) == {1}


def test_a_value_that_is_taken_at_the_last_moment_is_kept(monkeypatch):
    (x, step), taken, run_steps = counter(), [], pool.run_steps

    def late(*given, **options):
        taken.append(tf.clone(x))
        run_steps(*given, **options)

    monkeypatch.setattr(pool, "run_steps", late)
    step()
    assert (np.unique(taken[0]).tolist(), np.unique(x).tolist()) == ([2], [3])


@pytest.fixture
def half_written(monkeypatch):
    """Give variables whose step another thread has begun to write, and soon finishes."""
    (variables, step), begun, run_steps = pair(), threading.Event(), pool.steps_runner()

    def slowly(*given):
        begun.set()
        threading.Event().wait(0.05)
        run_steps(*given)

    monkeypatch.setattr(pool, "steps_runner", lambda: slowly)
    with ThreadPoolExecutor(1) as other:
        other.submit(step)
        begun.wait()
        assert overwriting._under_way
        yield variables


def test_a_reader_waits_for_a_step_that_is_being_written(half_written):
    assert distinct([tf.clone(v) for v in half_written]) == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_whole_step(half_written):
    if not (child := os.fork()):
        signal.alarm(5)
        os._exit(0 if distinct(half_written) == {3} else 1)
    assert os.waitpid(child, 0)[1] == 0
