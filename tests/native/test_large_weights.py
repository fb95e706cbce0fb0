"""Products, convolutions and look-ups that read large or narrow weights as they are stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native.steps import large_weights
from tapeflow.core import deferred
from tapeflow.core.deferred import BFLOAT16, widened
from tapeflow.core.tensor import wrap
from tapeflow.formats.tfjs.quantization import dequantized
from tests.native.agreement import assert_agrees, fewer_examples
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("vector_width")
KINDS = ["float32", "float16", "bfloat16", "int8", "uint8", "int16", "tfjs8", "tfjs16"]
ROWS = st.sampled_from([1, 2, 3, 5, 6, 7, 20, 61])
WIDTHS = st.sampled_from([3, 8, 17, 32, 67, 150])


@pytest.fixture(autouse=True)
def _small_weights_count_as_large(monkeypatch):
    monkeypatch.setattr(deferred, "_FEWEST_IN_LARGE", 16)
    monkeypatch.setattr(large_weights, "_FEWEST_STREAMED", 16)
    monkeypatch.setattr(large_weights, "_BLOCK_BYTES", 1024)
    monkeypatch.setattr(large_weights, "_MOST_GROUPED", 4)


def compact(weight):
    if isinstance(weight, deferred.Deferred):
        weight.keep_compact()
    return wrap(weight)


def draw_weight(data, shape):
    """Return a weight as a reader gives it. Whole numbers get scales along any one axis."""
    kind, rng = data.draw(st.sampled_from(KINDS)), np.random.default_rng(sum(shape))
    steps = rng.integers(0, 100, shape)
    if kind.startswith("tfjs"):
        weight = compact(dequantized(steps.astype(f"uint{kind[4:]}"), 0.0123, -0.0123 * 50))
    elif "float" in kind:
        values = (steps / 64 - 1).astype("<f4")
        halves = values.view("<u2")[..., 1::2].copy().view(BFLOAT16)
        weight = compact(widened(halves if kind == "bfloat16" else values.astype(kind)))
    else:
        axis = data.draw(st.integers(0, len(shape)))
        sizes = [size if at == axis else 1 for at, size in enumerate(shape)]
        zero, scale = (rng.integers(1, 50, sizes).astype("f4") / n for n in (1, 4096))
        signed = steps if kind == "uint8" else steps - 50
        weight = (compact(widened(signed.astype(kind))).cast("float32") - zero) * scale
    return tf.variable(weight) if data.draw(st.booleans()) else weight


def normal(*shape):
    return tf.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


@fewer_examples
@given(st.data(), ROWS, WIDTHS, WIDTHS, st.sampled_from([(), (), (3,)]), st.booleans())
def test_products(data, rows, depth, columns, batch, is_transposed):
    w = draw_weight(data, (*batch, *(depth, columns)[:: -1 if is_transposed else 1]))
    assert_agrees(
        lambda x, bias: tf.relu(tf.matmul(x, w, transpose_b=is_transposed) + bias),
        *(normal(*batch, rows, depth), normal(columns)),
        reuse_buffers=data.draw(st.booleans()),
    )


@fewer_examples
@given(st.data(), st.integers(1, 9), st.integers(1, 3), st.integers(1, 2), WIDTHS)
def test_convolutions_with_a_folded_norm(data, size, taps, stride, outputs):
    w = draw_weight(data, (outputs, taps, taps, 12))
    mean, variance = normal(outputs), normal(outputs).square() + 1

    def layer(x):
        y = tf.conv2d(x, w.transpose((1, 2, 3, 0)), stride, "same")
        return tf.batch_norm(y, mean, variance)

    assert_agrees(layer, normal(2, size, size, 12), reuse_buffers=data.draw(st.booleans()))


@fewer_examples
@given(st.data(), WIDTHS, st.integers(0, 1))
def test_look_ups_give_the_same_bits(data, width, axis):
    w = draw_weight(data, (19, width))
    ids = tf.tensor([[2, 0], [1, 2]], dtype="int32")
    assert_agrees(lambda ids: tf.gather(w, ids, axis), ids, rtol=0, atol=0)


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("kind", ["tfjs8", "tfjs16", "float16"])
def test_a_product_reads_every_level_exactly(kind, rows):
    levels = np.arange(1 << 16, dtype="uint8" if kind == "tfjs8" else "uint16").reshape(1, -1)
    if kind == "float16":
        w, expected = widened(levels.view(kind)), levels.view(kind)
    else:
        w, expected = dequantized(levels, 0.00123, -0.123), levels * 0.00123 - 0.123
    w = tf.variable(compact(w))
    tf.set_jit_mode("always")
    with np.errstate(invalid="ignore"):
        expected = expected.astype("f4").repeat(rows, 0)
    np.testing.assert_array_equal(tf.jit(lambda x: x @ w)(tf.ones((rows, 1))), expected)


@pytest.mark.parametrize("part", [np.s_[:, 8:40], np.s_[::-1, ::-2], np.s_[3:, 1::3]])
def test_a_loop_reads_a_part_of_a_weight(part):
    steps = np.random.default_rng(0).integers(-100, 100, (24, 48), np.int8)
    w = tf.variable(wrap(widened(steps)).cast("float32") * (normal(48) / 100))

    def total(xs):
        rows = w[part].shape[0]
        return tf.scan(
            lambda h, x: (h + x[:, :rows] @ w[part], None), xs[0, :, :1] * w[part][0], xs
        )[0]

    assert_agrees(total, normal(3, 2, 24))


def test_one_plan_serves_any_rows_and_then_new_values():
    halves = np.random.default_rng(0).standard_normal((300, 40)).astype("f2")
    w = tf.variable(wrap(widened(halves)))
    product = tf.jit(lambda x: x @ w)
    for values in (halves.astype("f4"), halves.astype("f4") / 3):
        for rows in (9, 11, 13, 15, 17, 2, 5, 40):
            x = normal(rows, 300)
            assert_close(product(x), x.numpy() @ values, atol=1e-4)
        w.assign(values / 3)
