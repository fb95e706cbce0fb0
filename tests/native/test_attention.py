"""Fused attention: that it is found however it is written, and gives what `cpu` gives."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.image import compile_graph
from tapeflow.graphdef.onnx.attention import attention as onnx_attention
from tests.native.agreement import assert_agrees, step_names
from tests.native.plans import on_the_host, traced_graph
from tests.support import assert_close


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [tf.tensor(rng.normal(size=shape).astype("float32")) for shape in shapes]


def inputs(queries=19, keys=23, head=10, width=7):
    return normal((2, 3, queries, head), (2, 3, keys, head), (2, 3, keys, width))


def scores(q, k):
    return tf.matmul(q, k, transpose_b=True)


def lower_triangle(q, k):
    return tf.tensor(np.tri(q.shape[-2], k.shape[-2], dtype=bool))


def plain(q, k, v):
    return (scores(q, k) / 3).softmax() @ v


def causal(q, k, v):
    return tf.where(lower_triangle(q, k), scores(q * 0.3, k), -np.inf).softmax() @ v


def padded(q, k, v):
    return (scores(q, k) + tf.where(k[:, :1, None, :, 0] > 0, 0, -1e9)).softmax() @ v


def biased_and_capped(q, k, v):
    (bias,) = normal((3, q.shape[-2], k.shape[-2]))
    return ((scores(q, k) / 5).tanh() * 5 + bias).softmax() @ v


def guarded_against_nan(q, k, v):
    weights = (scores(q, k) + tf.where(q[..., :1] > 1, -np.inf, 0)).softmax()
    return tf.where(tf.is_nan(weights), 0, weights) @ v


def by_hand(q, k, v):
    powers = (scores(q, k) - scores(q, k).max(-1, keep_dims=True)).exp()
    return (powers / powers.sum(-1)[..., None]) @ v


def with_heads_merged(q, k, v):
    merged = scores(*(x.reshape((6, *x.shape[2:])) for x in (q, k)))
    masked = tf.where(lower_triangle(q, k), merged.reshape((2, 3, *merged.shape[1:])), -1e4)
    return masked.reshape(merged.shape).softmax() @ v.reshape((6, *v.shape[2:]))


def with_shared_keys(q, k, v):
    return plain(q, k[:, :1], v[:1])


def with_grouped_heads(q, k, v):
    return onnx_attention(q, k[:, :1], v[:, :1], output_count=1, is_causal=1)[0]


def with_einsum(q, k, v):
    q, k, v = (x.transpose((0, 2, 1, 3)) for x in (q, k, v))
    return tf.einsum("acbe,aecd->abcd", tf.einsum("aecd,abcd->acbe", k, q).softmax(), v)


def transposed(q, k, v):
    return tf.matmul(v, scores(q, k).softmax(), True, True)


def with_dropout(q, k, v):
    (noise,) = normal((2, 3, q.shape[-2], k.shape[-2]))
    return tf.where(noise > 0, scores(q, k).softmax() * 2, 0) @ v


def twice(q, k, v):
    return plain(plain(q, k, k), k, v)


FORMS = [
    plain, causal, padded, biased_and_capped, guarded_against_nan, by_hand, with_heads_merged,
    with_shared_keys, with_grouped_heads, with_einsum, transposed, with_dropout, twice,
]  # fmt: skip


def with_gradients(function):
    return lambda *xs: tf.value_and_grads(lambda *xs: (function(*xs) ** 2).mean() * 50)(list(xs))


def arena_bytes(function, *xs):
    return compile_graph(traced_graph(function, *xs), current_target(), 2)[0].arena_bytes


@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_its_gradient_are_fused(form):
    xs, count = inputs(), 2 if form is twice else 1
    assert step_names(form, *xs).count("Attention") == count
    assert step_names(with_gradients(form), *xs).count("Attention") == 2 * count
    assert_agrees(with_gradients(form), *xs)


@pytest.mark.usefixtures("vector_width")
@pytest.mark.parametrize("sizes", [(2, 2, 1, 1), (70, 131, 16, 33)], ids=str)
def test_ragged_sizes(sizes):
    assert_agrees(lambda *xs: [causal(*xs), with_gradients(causal)(*xs)], *inputs(*sizes))


def test_keys_that_are_copied_for_many_queries():
    q, k, v = normal((1, 520, 2, 4), (1, 9, 2, 4), (1, 9, 2, 4))
    assert_agrees(lambda *xs: plain(*(x.transpose((0, 2, 1, 3)) for x in xs)), q, k, v)


@pytest.mark.usefixtures("vector_width")
def test_small_weights_keep_their_digits():
    keys = tf.tensor(np.linspace(0, -110, 200, dtype="float32")[:, None])
    assert_agrees(
        lambda q, k, v: scores(q, k).softmax() @ v, tf.ones([2, 1]), keys, tf.eye(200), atol=3e-45
    )


def test_changing_lengths():
    attend = tf.jit(padded, strict=True)
    for length in (5, 9, 11, 13, 2, 16, 17, 70):
        xs = inputs(length, length)
        assert_close(attend(*xs), padded(*xs), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("form", [padded, guarded_against_nan, with_grouped_heads])
def test_one_query_over_a_cache(form):
    assert "Shuffling" not in step_names(form, *inputs(1, 70, 32))
    assert_agrees(form, *inputs(1, 70, 32))


@pytest.mark.parametrize("form", [causal, by_hand, guarded_against_nan])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity(form, special):
    xs = [x.numpy().copy() for x in inputs()]
    for head, x in enumerate(xs):
        x[0, head, 5, 2] = special
    assert_agrees(form, *map(tf.tensor, xs))
    assert_agrees(with_gradients(form), *map(tf.tensor, xs))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("float32").min])
def test_rows_that_see_no_key(hidden):
    mask = np.zeros((19, 23), "float32")
    mask[[0, 18]] = hidden
    assert_agrees(lambda q, k, v, m: (scores(q, k) + m).softmax() @ v, *inputs(), tf.tensor(mask))


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x.sum(-2), on_the_host, tf.transpose])
def test_weights_that_are_used_elsewhere(use):
    def both(q, k, v):
        weights = scores(q, k).softmax()
        return weights @ v, use(weights)

    assert_agrees(both, *inputs())


def test_a_softmax_over_the_queries_is_not_taken_for_one_over_the_keys():
    assert_agrees(lambda q, k, v: scores(q, k).softmax(-2) @ v, *inputs(19, 19))


def test_a_total_that_spreads_along_the_other_axis():
    def attend(q, k, v):
        powers = scores(q, k).exp()
        return (powers / powers.sum(-1)) @ v

    assert_agrees(attend, *normal(*[(9, 4)] * 3))


def test_a_second_derivative():
    def penalty(q, k, v):
        return tf.grad(lambda q: (plain(q, k, v) ** 2).sum())(q)

    assert_agrees(with_gradients(penalty), *inputs())


def test_the_layer_needs_memory_in_proportion_to_the_length():
    layer = tf.layers.MultiHeadAttention(2, 8)
    step = with_gradients(lambda x: layer(x, x, value_mask=x[..., 0] > 0))
    short, long = (arena_bytes(step, *normal((1, length, 16))) for length in (512, 1024))
    assert long < 2.1 * short
