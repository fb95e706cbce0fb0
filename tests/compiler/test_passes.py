"""What the passes and the native schedule make of typical functions."""

import inspect

import pytest

import tapeflow as tf
from tapeflow.backends.native.arena import Lifetime, lay_out
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.steps import describe_steps
from tests.native.plans import traced_graph


def kernels_of(function, *inputs):
    steps = describe_steps(traced_graph(function, *inputs), current_target()).steps
    return [type(getattr(step, "kernel", step)).__name__.removesuffix("Kernel") for step in steps]


def assert_lists(graph, listing):
    assert str(graph) == inspect.cleandoc(listing)


def test_constant_repeated_and_dead_work_is_removed():
    def f(x):
        tf.exp(x)
        return (tf.sin(x) + tf.sin(tf.clone(x))) * tf.sqrt(tf.tensor([4.0, 9.0]))

    listing = """
        input x0: float32[2]
        constant c0: float32[2]
        v0: float32[2] = Sin(x=x0)
        v1: float32[2] = Add(a=v0, b=v0)
        v2: float32[2] = Multiply(a=v1, b=c0)
        return v2
    """
    assert_lists(traced_graph(f, tf.ones([2])), listing)


def test_an_activations_gradient_is_spelled_out():
    listing = """
        input x0: float32[2]
        input x1: float32[2]
        v0: float32[2] = Relu(x=x0)
        v1: bool[2] = Greater(a=v0, b=0.0)
        v2: float32[2] = Select(condition=v1, t=x1, e=0.0)
        return v2
    """
    assert_lists(traced_graph(tf.grad(tf.relu), tf.ones([2]), tf.ones([2])), listing)


def test_a_transpose_moves_on_until_it_meets_its_inverse():
    def f(x):
        return tf.transpose(tf.pad(tf.exp(tf.transpose(x)), [(1, 0), (0, 0)]))

    listing = """
        input x0: float32[2, 3]
        v0: float32[2, 3] = Exp(x=x0)
        v1: float32[2, 4] = PadV2(x=v0, paddings=((0, 0), (1, 0)), constant_value=0.0)
        return v1
    """
    assert_lists(traced_graph(f, tf.ones((2, 3))), listing)


def test_batch_norm_activation_and_residual_join_the_convolution():
    kernel, vector = tf.variable(tf.ones((1, 1, 8, 8))), tf.variable(tf.ones([8]))

    def block(x):
        return tf.relu6(tf.batch_norm(tf.conv2d(x, kernel, 1, "same"), *[vector] * 4)) + x

    x = tf.ones((1, 4, 4, 8))
    assert [node.op for node in traced_graph(block, x).nodes] == ["Conv2D", "Add", "Relu6", "Add"]
    assert kernels_of(block, x) == ["Contraction"]


def test_a_chain_with_broadcasts_joins_its_reduction():
    def f(x, y):
        return tf.sum(tf.minimum(tf.sin(x), y) * 2, 1)

    assert kernels_of(f, tf.ones((4, 99)), tf.ones([99])) == ["RowReduction"]


def test_adam_updates_in_the_product_that_gives_the_gradient():
    w, optimizer = tf.variable(tf.ones((5, 7))), tf.train.adam()

    def step(x):
        optimizer.minimize(lambda: tf.sum(tf.sin(x @ w)))

    assert kernels_of(step, tf.ones((3, 5))) == ["Elementwise", "Contraction", "Contraction"]


@pytest.mark.parametrize("length", [10, 1000])
def test_a_chain_of_buffers_needs_room_for_two(length):
    offsets, size = lay_out({i: Lifetime(640, i, i + 1) for i in range(length)})
    assert size == 1280
    assert all(offsets[i] != offsets[i + 1] for i in range(length - 1))
