"""Eager matrix products in generated code, which keep BLAS from using its threads."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.cpu import matrices
from tapeflow.backends.native import products
from tests.native.guards import guarded

pytestmark = pytest.mark.usefixtures("vector_width")

SIZES = [
    *((1, 1, 1), (1, 40, 1), (2, 19, 35), (3, 8, 70), (37, 21, 3), (9, 1, 17), (5, 33, 5)),
    *((11, 35, 67), (13, 9, 65), (55, 300, 83), (100, 3, 3), (7, 4500, 9), (2, 4200, 2)),
]


@pytest.fixture(autouse=True)
def _small_products_count_as_large(monkeypatch):
    monkeypatch.setattr(matrices, "MOST_ON_ONE_THREAD", dict.fromkeys("fdF", 0))
    monkeypatch.setattr(products, "_SMALLEST_TASK", 500)


def quarters(rng, shape, dtype="float32"):
    """Their sums and products are exact, in any order."""
    return (rng.integers(-8, 9, shape) / 4).astype(dtype)


def exact_product(a, b):
    return np.einsum("...ik,...kj->...ij", a, b)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_every_size_and_layout_is_exact_and_stays_in_bounds(transpose_a, transpose_b, rng):
    with guarded(reuse_buffers=False):
        for rows, depth, columns in SIZES:
            a, b = quarters(rng, (rows, depth)), quarters(rng, (depth, columns))
            a[-1, -1], b[0, 0] = np.inf, np.nan
            given = a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b
            found = tf.matmul(*given, transpose_a, transpose_b)
            np.testing.assert_array_equal(found, exact_product(a, b))
        assert products.call_for.cache_info().currsize > len(SIZES) // 2


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_wide_and_complex_numbers(dtype, rng):
    for rows, depth, columns in [(14, 300, 37), (2, 19, 35), (37, 21, 3)]:
        a, b = quarters(rng, (rows, depth), dtype), quarters(rng, (depth, columns), dtype)
        if dtype == "complex64":
            a, b = a + 1j * a[::-1], b - 1j * b[::-1]
        with guarded(reuse_buffers=False):
            found = tf.matmul(tf.tensor(a, dtype=dtype), tf.tensor(b, dtype=dtype))
        assert found.dtype == dtype
        np.testing.assert_array_equal(found, exact_product(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), ()), ((), (3,)), ((2, 1), (3,)), ((2, 1, 2, 1), (2, 1, 2)), ((0,), (1,))],
    ids=str,
)
def test_batches_broadcast(left, right, rng):
    a, b = quarters(rng, (*left, 14, 5)), quarters(rng, (*right, 5, 35))
    with guarded(reuse_buffers=False):
        np.testing.assert_array_equal(tf.matmul(a, b), exact_product(a, b))


def test_views_are_read_where_they_lie(rng):
    x = tf.tensor(quarters(rng, (2, 40, 40)))
    repeated = tf.broadcast_to(x[:1, :1], x.shape)
    views = [x[:, ::-1], x[..., ::-1], x.transpose(0, 2, 1), repeated, repeated.transpose(0, 2, 1)]
    for a, b in ((a, b) for a in views for b in views):
        np.testing.assert_array_equal(a @ b, exact_product(a.numpy(), b.numpy()))


def test_no_result_depends_on_the_number_of_threads(rng):
    for rows, depth, columns in SIZES:
        a, b, found = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns)), set()
        for threads in (1, 2, 5):
            tf.set_num_threads(threads)
            found.add(tf.matmul(a, b).numpy().tobytes())
        assert len(found) == 1


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: tf.einsum("ij,kj->ik", x, x),
        lambda x: tf.run_kernel("Einsum", [x, x], {"equation": "ij,kj->ik"}),
        lambda x: tf.run_kernel("_FusedMatMul", {"a": x, "b": x}, {"activation": "relu"}),
        lambda x: tf.conv2d(x.reshape(1, 1, 20, 20), x.reshape(1, 1, 20, 20), 1, "same"),
        lambda x: tf.linalg.qr(x[:4, :4])[1],
    ],
)
def test_other_kernels_multiply_the_same_way(compute, rng):
    x = tf.tensor(quarters(rng, (20, 20)), dtype="float64")
    products.call_for.cache_clear()
    found = compute(x)
    assert products.call_for.cache_info().currsize
    tf.set_backend("cpu")
    np.testing.assert_allclose(found, compute(x), atol=1e-12)
