"""Products of a few rows with large matrices that change, against `cpu`."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native.lowering import streaming
from tapeflow.backends.native.steps import streaming as streaming_steps
from tests.native.agreement import assert_agrees, step_names


@pytest.fixture(autouse=True)
def _small_matrices_too(monkeypatch):
    monkeypatch.setattr(streaming, "_SMALLEST_STREAMED", 0)
    monkeypatch.setattr(streaming, "_NARROWEST", 30)
    monkeypatch.setattr(streaming, "_LARGEST_PACKED", 1200)
    monkeypatch.setattr(streaming_steps, "_SUMS_BYTES", 0)


def three_products(x, w, dy):
    return tf.relu(x @ w), tf.matmul(dy, w, transpose_b=True), w - tf.matmul(x, dy, True) * 0.5


def operands(rows, depth, columns):
    shapes = (rows, depth), (depth, columns), (rows, columns)
    return [tf.tensor(np.random.default_rng(0).standard_normal(x, np.float32)) for x in shapes]


@pytest.mark.usefixtures("vector_width")
@pytest.mark.parametrize("sizes", [(1, 33, 70), (13, 131, 133), (24, 64, 144)])
def test_streamed_products_agree(sizes):
    assert {"Wide", "Tall"} <= set(step_names(three_products, *operands(*sizes)))
    assert_agrees(three_products, *operands(*sizes), atol=1e-4)


def test_rows_may_have_any_layout_and_results_any_place():
    def products(x, w, dy):
        rows = tf.transpose(x.reshape((2, 6, 40)), (1, 0, 2))[:, :, ::-1]
        return tf.pad(rows @ w, [[1, 0], [0, 0], [2, 1]]), tf.matmul(
            x[:, :33], w[:, 1:34], False, True
        )

    assert_agrees(products, *operands(12, 40, 50), atol=1e-4)


def test_an_infinity_stays_in_its_row_and_column():
    x, w, dy = operands(13, 37, 41)
    assert_agrees(three_products, x.at[12, 36].set(np.inf), w.at[0, 40].set(np.nan), dy, atol=1e-4)


def test_no_result_depends_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(streaming_steps, "_NARROWEST_STRIP", 16)
    tf.set_jit_mode("always")
    results = []
    for threads in (1, 4):
        tf.set_num_threads(threads)
        results.append([y.numpy().tobytes() for y in tf.jit(three_products)(*operands(9, 70, 129))])
    assert results[0] == results[1]


def test_a_depth_that_would_lose_digits_is_cut_into_parts():
    tf.set_jit_mode("always")
    product = tf.jit(tf.matmul)(tf.fill([2, 1 << 16], 0.1), tf.fill([1 << 16, 32], 0.1))
    np.testing.assert_allclose(product.numpy(), 655.36, rtol=2e-5)
