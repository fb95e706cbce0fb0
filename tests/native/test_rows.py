"""Row and column reductions, attention, and stores that undo a transpose, against `cpu`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native.lowering import panels
from tests.native.agreement import fewer_examples, step_names
from tests.native.test_properties import check
from tests.native.test_sequences import check_against_cpu, gradients_of

pytestmark = pytest.mark.usefixtures("vector_width")
REDUCTIONS = st.sampled_from([tf.sum, tf.mean, tf.max, tf.min])


@fewer_examples
@given(st.data(), REDUCTIONS, st.sampled_from([1, 15, 16, 35, 70]), st.sampled_from([9, 64, 2051]))
def test_rows_share_an_epilogue(data, op, rows, length):
    def f(x, y):
        return op(x[:, ::-1], -1) * tf.transpose(y)

    check(data, f, (2, rows, length), (rows, 2), with_gradients=False)


@fewer_examples
@given(st.data(), REDUCTIONS, st.sampled_from([32, 45, 600]), st.sampled_from([64, 192]))
def test_columns_go_down_side_by_side(data, op, depth, columns):
    check(
        data, lambda x, y: op(x * y, 1) + y, (2, depth, columns), (columns,), with_gradients=False
    )


@fewer_examples
@given(st.data(), st.permutations(range(4)), st.lists(st.integers(1, 3), min_size=3, max_size=3))
def test_work_on_a_rearranged_product(data, order, sizes):
    def f(x, bias, w):
        y = tf.transpose(x @ w, order) * 2
        return tf.relu(y.reshape((-1, y.shape[-1])) + bias) + y.reshape((-1, y.shape[-1]))

    check(data, f, (*sizes, 3), (), (sizes[1], 3, 17))


@fewer_examples
@given(
    st.data(),
    st.sampled_from([5, 48, 50, 288]),
    st.sampled_from([67, 128, 150]),
    *[st.booleans()] * 2,
)
def test_products_in_panels_and_strips(data, rows, columns, flip_a, flip_b):
    depth = data.draw(st.sampled_from([1, 7, 48]))
    a = data.draw(st.sampled_from([(), (2,)])) + ((depth, rows) if flip_a else (rows, depth))
    b = data.draw(st.sampled_from([(), (2,)])) + ((columns, depth) if flip_b else (depth, columns))

    def f(bias, a, b):
        return tf.matmul(a, b, flip_a, flip_b) + bias

    with pytest.MonkeyPatch.context() as patch:
        for name in ("_SMALLEST_COPIED", "_FEWEST_MET", "_LARGEST_CACHED"):
            patch.setattr(panels, name, 0)
        check(data, f, (columns,), a, b)


def test_a_deep_product_in_panels_is_still_cut_into_parts(rng):
    a, b = (tf.tensor(rng.integers(-8, 9, (4096, size)) / 4) for size in (48, 128))
    check_against_cpu(lambda a, b: tf.matmul(a, b, True) + 1, a, b)


def test_heads_are_merged_by_the_product_that_makes_them():
    def f(x, w):
        return tf.transpose(x @ w, (0, 2, 1, 3)).reshape((2, 5, 48)) + 1

    assert step_names(f, tf.ones((2, 3, 5, 4)), tf.ones((2, 3, 4, 16))) == ["Contraction"]


def test_the_gradients_of_a_transformer_block(rng):
    tokens = tf.Input((9, 20))
    y = tf.layers.LayerNormalization()(tokens)
    attention = tf.layers.MultiHeadAttention(2, 17, bias_initializer="random_normal")
    x = tf.layers.Add()([tokens, attention(y, y, use_causal_mask=True)])
    model = tf.Model(tokens, tf.layers.Dense(33, activation="gelu")(x))
    check_against_cpu(gradients_of(model), tf.tensor(rng.normal(size=(3, 9, 20))))


@pytest.mark.parametrize("place", [0, 17, 36])
def test_a_nan_spoils_only_its_own_row(place):
    x = np.ones((20, 37), np.float32)
    x[3, place], x[18, place] = np.nan, np.inf
    check_against_cpu(lambda x: (tf.max(x, 1), tf.min(x, 1), tf.softmax(x)), tf.tensor(x))
