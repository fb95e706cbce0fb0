"""Sums into segments, which are the gradients of embeddings, against `cpu`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tests.native.agreement import assert_agrees, fewer_examples
from tests.native.guards import guarded
from tests.native.test_properties import draw_tensor

SUMS = {
    "segments": lambda x, ids, count: tf.unsorted_segment_sum(x, ids, count),
    "scatter": lambda x, ids, count: tf.scatter_nd(ids, x, (count, *x.shape[1:])),
}


@fewer_examples
@given(
    st.data(),
    st.sampled_from(list(SUMS)),
    st.sampled_from([1, 3, 21]),
    st.sampled_from([(8,), (17,), (2, 9), (300,), (3,)]),
)
def test_rows_are_added_as_on_cpu(vector_width, data, name, count, row):
    lowest = -2 if name == "segments" else 0
    ids = data.draw(st.lists(st.integers(lowest, count - 1), min_size=1, max_size=30))

    def f(x, ids, y):
        return SUMS[name](x[::-1], ids[::-1], count) * y

    x, y = draw_tensor(data, (len(ids), *row)), draw_tensor(data, (count, *row))
    ids = tf.tensor(ids, dtype="int32")
    assert_agrees(f, x, ids, y, reuse_buffers=data.draw(st.booleans()))


def test_an_embedding_is_updated_by_the_kernel_that_sums_its_gradient(rng):
    def step(table, ids):
        return table - 0.5 * tf.grad(lambda table: tf.sum(tf.sin(tf.gather(table, ids))))(table)

    table, ids = tf.tensor(rng.normal(size=(7, 24))), tf.tensor(rng.integers(0, 7, (3, 5)))
    assert_agrees(step, table, ids)
    compiled = tf.jit(step)
    compiled(table, ids)
    kernels = [set(k.name.split("+")) for k in tf.profile(lambda: compiled(table, ids)).kernels]
    assert any({"ScatterNd", "Sub"} <= names for names in kernels)


@pytest.mark.parametrize(
    ("name", "wrong"), [("segments", 4), ("scatter", 4), ("scatter", -1), ("scatter", 2**31 - 1)]
)
def test_an_index_out_of_range_raises_as_on_cpu(name, wrong):
    x, good, bad = tf.ones((2, 16)), np.int32([0, 3]), np.int32([0, wrong])
    with pytest.raises(IndexError) as expected:
        SUMS[name](x, bad, 4)
    tf.set_jit_mode("always")
    total = tf.variable(tf.zeros((4, 16)))
    with guarded(reuse_buffers=False):
        run = tf.jit(lambda x, ids: total.assign(total + SUMS[name](x, ids, 4)), strict=True)
        run(x, good)
        before = total.tolist()
        with pytest.raises(IndexError) as raised:
            run(x, bad)
    assert str(raised.value) == str(expected.value)
    assert total.tolist() == before
