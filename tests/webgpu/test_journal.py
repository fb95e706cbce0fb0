"""The journal can compute any tensor again, and stays short."""

import gc

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.webgpu import journal
from tests.support import assert_close
from tests.webgpu.watching import X, counting, lose_device


def calls_kept():
    gc.collect()
    return sum(type(x) is journal._Call for x in gc.get_objects())


@pytest.mark.parametrize(
    ("bound", "most"),
    [("_MOST_CALLS", 10), ("_MOST_HELD_BYTES", 10 * X.nbytes), ("_MOST_WORK", 30 * X.nbytes)],
)
def test_it_holds_two_periods_at_most(bound, most, monkeypatch):
    monkeypatch.setattr(journal, bound, most)
    before, total = calls_kept(), tf.tensor(X)
    with counting() as counts:
        for _ in range(99):
            total = total + X
    assert calls_kept() - before <= 20
    assert 4 <= counts["read"] <= 7
    lose_device()
    assert_close(total, 100 * X)


def test_values_that_were_read_count_towards_its_bytes(monkeypatch):
    monkeypatch.setattr(journal, "_MOST_HELD_BYTES", 10 * X.nbytes)
    before, x = calls_kept(), tf.tensor(X)
    total = x + x
    for _ in range(50):
        (read := x + x).numpy()
        total = total + read
    assert calls_kept() - before <= 20


def test_recent_results_are_not_copied(monkeypatch):
    monkeypatch.setattr(journal, "_MOST_CALLS", 4)
    x = tf.tensor(X)
    for _ in range(8):
        x + x
    with counting() as counts:
        for _ in range(20):
            y = x + x + x
    assert counts["read"] == 0
    assert_close(y, 3 * X)


def test_a_loss_at_the_end_of_a_period_is_reported(monkeypatch):
    monkeypatch.setattr(journal, "_MOST_CALLS", 1)
    x = tf.tensor(X)
    doubled = x + x
    lose_device()
    with pytest.raises(RuntimeError, match="was lost"):
        x + x
    assert_close(doubled, 2 * X)


def test_a_long_chain_needs_no_recursion():
    total = one = tf.tensor(np.ones_like(X))
    for _ in range(2000):
        total = total + one
    lose_device()
    assert_close(total, np.full(X.shape, 2001))


def test_a_users_kernel_is_never_run_again():
    calls = []

    @tf.kernel("Count")
    def count(x):
        calls.append(x)
        return x

    function = tf.jit(lambda x: tf.run_kernel("Count", {"x": x}) + x)
    function(X)
    y = function(X)
    lose_device()
    assert_close(y, 2 * X)
    assert len(calls) == 2


def test_loops_and_random_values_are_computed_again():
    def grow(x):
        noise = tf.random_uniform(x.shape)
        return tf.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + x), (0, noise))[1]

    function, results = tf.jit(grow), []
    function(X)
    for _ in range(2):
        tf.set_seed(1)
        results.append(function(X))
    expected = results[0].numpy()
    lose_device()
    assert_close(results[1], expected)
