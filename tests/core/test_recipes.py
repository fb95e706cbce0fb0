"""Gradient rules that have run often, whose kernels are then called directly."""

from functools import partial

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.core import recipes
from tests.ops.test_tables import DIFFERENTIABLE, scalar_function, tensors
from tests.support import assert_close


@pytest.fixture(autouse=True)
def followed(monkeypatch):
    """Rules are traced on their first run. This lists the recipes that are followed."""
    found, follow = [], recipes._Steps.follow
    recipes.recipes_for.cache_clear()
    monkeypatch.setattr(recipes, "RUNS_BEFORE_TRACING", 0)
    monkeypatch.setattr(recipes._Steps, "follow", lambda *x: found.append(1) or follow(*x))
    return found


def test_a_recipe_gives_the_bits_of_its_rule_for_other_values(rng, followed, monkeypatch):
    tf.set_backend("cpu")
    for case in DIFFERENTIABLE[::2]:
        gradients = [scalar_function(case, tensors(case, rng)) for _ in range(2)]
        found = [tf.grads(function)(xs) for function, xs in gradients]
        with monkeypatch.context() as patch:
            patch.setattr("tapeflow.core.tape.usable_recipes", lambda: None)
            assert_close(found[1], tf.grads(gradients[1][0])(gradients[1][1]), rtol=0, atol=0)
    assert len(followed) > len(DIFFERENTIABLE)


def test_a_recipe_traced_on_one_tensor_twice_serves_two():
    x, y = tf.tensor([2.0]), tf.tensor([5.0])
    assert tf.grad(lambda x: x * x)(x).item() == 4
    assert [dx.item() for dx in tf.grads(tf.mul)([x, y])] == [5, 2]


def test_outer_tapes_and_profiles_still_see_a_rules_kernels():
    first = tf.grad(tf.tanh)
    for _ in range(3):
        assert_close(tf.grad(first)(0.5), -2 * np.tanh(0.5) / np.cosh(0.5) ** 2)
        first(0.5)
        assert "TanhGrad" in tf.profile(lambda: first(0.5)).kernel_names


def test_a_kernel_that_is_replaced_later_runs():
    gradient, stock = tf.grad(tf.tanh), tf.get_kernel("TanhGrad", "cpu")
    assert [gradient(0.0).item() for _ in range(3)] == [1, 1, 1]
    tf.register_kernel(tf.KernelConfig("TanhGrad", "cpu", lambda dy, y: dy * 7), override=True)
    try:
        assert [gradient(0.0).item() for _ in range(3)] == [7, 7, 7]
    finally:
        tf.register_kernel(stock, override=True)


def test_a_users_rule_runs_every_time():
    stock, factors = tf.get_gradient("Tanh"), iter([1.0, 2.0, 3.0])
    rule = tf.GradConfig("Tanh", lambda dy, x: {"x": lambda: dy * next(factors)})
    tf.register_gradient(rule, override=True)
    try:
        assert [tf.grad(tf.tanh)(0.0).item() for _ in range(3)] == [1, 2, 3]
    finally:
        tf.register_gradient(stock, override=True)


def test_a_remembered_shape_excuses_no_bad_argument():
    x = tf.ones((4, 4))
    for call in (lambda n: x.reshape((n, 8)), lambda n: x[n], lambda n: x[:n], x.slice):
        call(2)
        with pytest.raises((TypeError, IndexError)):
            call(2.0)
    assert x[1].shape == (4,)
    assert x[True].shape == (1, 4, 4)


COMPOSITES = [
    tf.layers.LayerNormalization,
    lambda: tf.layers.GroupNormalization(2),
    lambda: tf.gelu,
    lambda: partial(tf.gelu, approximate=True),
    lambda: partial(tf.log_softmax, axis=1),
]


@pytest.mark.parametrize("make", COMPOSITES)
def test_a_composites_rule_agrees_with_its_ops_rules_to_the_second_order(make, rng):
    op, x, weights = make(), *map(tf.tensor, rng.normal(size=(2, 3, 5, 4)))
    first = tf.grad(lambda x: tf.sin(op(x)) * weights)
    for derivative in (first, tf.grad(lambda x: first(x) * weights)):
        # A trace takes the ops' own rules.
        assert_close(derivative(x), tf.jit(derivative)(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelus_slope_is_right_far_from_zero(approximate):
    gradient = tf.grad(partial(tf.gelu, approximate=approximate))
    assert gradient(tf.tensor([-1e30, -50, 0, 50, 1e30])).tolist() == [0, 0, 0.5, 1, 1]


def test_a_composite_follows_a_rule_that_a_user_replaced():
    stock = tf.get_gradient("Erf")
    tf.register_gradient(tf.GradConfig("Erf", None), override=True)
    try:
        assert_close(tf.grad(tf.gelu)(1.0), tf.gelu(1.0))
    finally:
        tf.register_gradient(stock, override=True)
