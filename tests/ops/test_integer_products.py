import numpy as np
import pytest

import tapeflow as tf
from tapeflow.ops.groups import grouped_convolution
from tapeflow.ops.integer_products import Quantized, integer_convolution, integer_matmul

MODES = pytest.mark.parametrize("mode", [lambda f: f, tf.jit], ids=["eager", "jit"])


def large(*shape):
    """Values whose sums soon pass what float32 holds exactly."""
    return np.random.default_rng(shape).integers(200, 256, shape, dtype=np.int32)


def convolved(x, filter, stride):
    """A convolution with a margin of 1, in exact arithmetic."""
    rows, columns, inputs, outputs = filter.shape
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(np.int64)
    seen = np.lib.stride_tricks.sliding_window_view(padded, (rows, columns), (1, 2))
    seen = seen[:, ::stride, ::stride]
    groups = x.shape[-1] // inputs
    seen = seen.reshape(*seen.shape[:3], groups, inputs, rows, columns)
    y = np.einsum("nhwgirc,rcigo->nhwgo", seen, filter.reshape(rows, columns, inputs, groups, -1))
    return y.reshape(*y.shape[:3], outputs)


@MODES
@pytest.mark.parametrize(
    ("a", "b"), [((3, 258), (258, 5)), ((2, 3, 1536), (1536, 17)), ((2, 1, 3, 1031), (4, 1031, 2))]
)
def test_a_deep_product_is_exact(mode, a, b):
    a, b = large(*a), large(*b)
    y = mode(lambda *given: integer_matmul(*map(Quantized, given)))(tf.tensor(a), tf.tensor(b))
    np.testing.assert_array_equal(y.numpy(), a @ b)


@MODES
@pytest.mark.parametrize(("inputs", "stride"), [(64, 1), (32, 2), (1, 1)])
def test_a_convolution_is_exact(mode, inputs, stride):
    x, filter = large(2, 8, 7, 64), large(3, 3, inputs, 64)
    weights = Quantized(tf.tensor(filter))
    y = mode(lambda x: integer_convolution(Quantized(x), weights, stride, 1))(tf.tensor(x))
    np.testing.assert_array_equal(y.numpy(), convolved(x, filter, stride))


@pytest.mark.parametrize(("inputs", "outputs"), [(12, 5), (4, 6), (2, 48), (6, 32), (1, 24)])
def test_groups_do_not_see_each_other(inputs, outputs):
    x, filter = large(2, 5, 4, 12) - 230, large(3, 2, inputs, outputs) - 230
    y = grouped_convolution(tf.tensor(x, dtype="float32"), tf.tensor(filter, dtype="float32"), 2, 1)
    np.testing.assert_array_equal(y.numpy(), convolved(x, filter, 2))
