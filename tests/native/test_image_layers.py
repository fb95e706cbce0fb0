"""The rules for an image's narrow and small layers: folds, blocks of rows and kept places."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native import arena
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.codegen.target import TARGETS
from tapeflow.backends.native.steps import describe_steps
from tests.native.agreement import assert_agrees, step_names
from tests.native.plans import traced_graph


def normal(*shape):
    return tf.tensor(np.random.default_rng(sum(shape)).normal(size=shape))


def convolution(size, inputs, outputs):
    filter, bias = tf.variable(normal(size, size, inputs, outputs) / 8), normal(outputs)
    return lambda x: tf.conv2d(x, filter, 1, "same") + bias


def kernels(function, x, target, threads=1):
    return [
        step.kernel for step in describe_steps(traced_graph(function, x), target, threads).steps
    ]


@pytest.mark.usefixtures("vector_width")
@pytest.mark.parametrize(
    ("size", "inputs", "outputs"), [(3, 8, 1), (1, 48, 2), (1, 64, 3), (1, 34, 12), (1, 96, 17)]
)
def test_few_outputs_agree_and_keep_an_infinity_to_its_own_pixels(size, inputs, outputs):
    x = normal(2, 5, 7, inputs).numpy().copy()
    x[0, 2, 3, 1], x[1, 4, 6, -1] = np.inf, np.nan
    assert_agrees(convolution(size, inputs, outputs), tf.tensor(x))


@pytest.mark.parametrize(
    ("target", "outputs", "fold"),
    [("avx2", 1, 8), ("avx2", 12, 2), ("avx2", 24, 1), ("avx512", 24, 2), ("neon", 1, 4)],
)
def test_terms_fill_the_lanes_that_outputs_leave_empty(target, outputs, fold):
    (kernel,) = kernels(convolution(1, 96, outputs), normal(1, 24, 24, 96), TARGETS[target])
    assert kernel.fold == fold


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_a_wide_layer_of_few_pixels_gives_each_thread_its_own_rows(threads):
    layer, x = convolution(1, 16, 100), normal(1, 7, 7, 16)
    assert kernels(layer, x, current_target(), threads)[0].block_tiles
    tf.set_num_threads(threads)
    assert_agrees(layer, x)


def test_a_shortcut_that_is_padded_after_a_convolution_joins_its_epilogue():
    layer = convolution(1, 24, 28)

    def block(x):
        return tf.relu(layer(x[:, ::2, ::2]) + tf.pad(tf.max_pool(x, 2, 2, "valid"), margins))

    margins, x = [(0, 0), (0, 0), (0, 0), (0, 4)], normal(1, 6, 6, 24)
    tf.set_num_threads(1)
    assert step_names(block, x) == ["ColumnReduction", "Elementwise", "Contraction"]
    assert_agrees(block, x)


def test_a_convolution_that_was_read_already_stays_before_its_reader():
    layer = convolution(1, 8, 8)

    def block(x):
        y = layer(x)
        return y + tf.pad(tf.max_pool(y, 3, 1, "valid"), [(0, 0), (1, 1), (1, 1), (0, 0)])

    assert_agrees(block, normal(1, 6, 6, 8))


SIZES = st.sampled_from([0, 640, 1 << 14, 1 << 15, 1 << 21, 1 << 22])


@given(st.lists(st.tuples(SIZES, st.integers(0, 9), st.integers(0, 3)), max_size=20))
def test_threads_never_share_a_place_between_live_buffers(buffers):
    lifetimes = [arena.Lifetime(size, first, first + steps) for size, first, steps in buffers]
    offsets, extent = arena.lay_out_for_threads(dict(enumerate(lifetimes)))
    assert all(offsets[key] + life.size <= extent for key, life in enumerate(lifetimes))
    for (i, a), (j, b) in itertools.combinations(enumerate(lifetimes), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert offsets[i] + a.size <= offsets[j] or offsets[j] + b.size <= offsets[i]


def test_threads_reuse_a_small_place_only_for_its_own_size():
    sizes = [1 << 15, 1 << 14, 1 << 15, 1 << 14]
    lifetimes = {step: arena.Lifetime(size, step, step) for step, size in enumerate(sizes)}
    offsets, _ = arena.lay_out_for_threads(lifetimes)
    assert offsets[0] == offsets[2] != offsets[1] == offsets[3]
