"""A plan reuses the memory of its small outputs, but never memory that can still be read."""

import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native import memory
from tapeflow.backends.native.recycling import Supply

HOLDERS = {
    "tensor": lambda y: y,
    "clone": tf.clone,
    "view": lambda y: y.reshape((2, 2))[0],
    "variable": tf.variable,
    "dlpack": lambda y: np.from_dlpack(y, copy=False),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_later_call_never_changes_an_earlier_result(hold):
    double = tf.jit(lambda x: x * 2)
    held = [hold(double(tf.fill([4], float(n)))) for n in range(12)]
    assert [set(y.tolist()) for y in held] == [{2.0 * n} for n in range(12)]


def test_threads_never_share_an_output():
    double = tf.jit(lambda x: x * 2)
    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda n: double(tf.fill([4], float(n))).tolist(), range(2000))
    assert list(found) == [[2.0 * n] * 4 for n in range(2000)]


@pytest.mark.parametrize("held", [0, 1, 2])
def test_memory_that_was_let_go_is_used_again(held, monkeypatch):
    allocate, calls = memory.allocate, []
    monkeypatch.setattr(memory, "allocate", lambda *given: calls.append(given) or allocate(*given))
    supply, recent = Supply((4,), np.dtype("f4")), deque(maxlen=held)
    for _ in range(20):
        recent.append(supply.take())
    assert len(calls) == held + 1


def test_a_disposed_tensor_is_refused_although_a_plan_has_read_it():
    double, x = tf.jit(lambda x: x * 2), tf.ones([4])
    double(x), double(x)
    x.dispose()
    with pytest.raises(ValueError, match="disposed"):
        double(x)


def test_a_growing_result_reuses_only_memory_that_was_let_go():
    grow = tf.jit(lambda cache, row: tf.concat([cache, row]))
    cache, kept, owners = tf.zeros([64, 1024]), {}, []
    for n in range(1, 16):
        cache = grow(cache, tf.fill([1, 1024], float(n)))
        array = cache._array()
        owners.append(weakref.ref(array if array.base is None else array.base))
        if n in (6, 7):
            kept[n] = cache
    assert owners[-1]() is owners[-3]() is owners[-5]()
    for n, old in kept.items():
        assert old[64:, 5].tolist() == list(range(1, n + 1))
