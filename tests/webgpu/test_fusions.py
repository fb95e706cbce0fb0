"""Stages that share a dispatch: row by row, inlined or side by side."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.webgpu import row_fusion
from tests.webgpu.plans import checked_image, names, normal


def _conv(x, w, stride=1):
    return tf.conv2d(x, w, stride, "same")


def _block(x, taps, narrow, widen, bias):
    y = x + _conv(tf.relu(tf.depthwise_conv2d(x, taps, 1, "same")), narrow)
    return [y, tf.relu(_conv(y, widen) + bias)]


@pytest.mark.parametrize(
    ("height", "channels", "wide"), [(1, 40, 1028), (2, 7, 5), (8, 36, 260), (64, 12, 72)]
)
def test_a_separable_block_is_one_dispatch_at_any_height(monkeypatch, height, channels, wide):
    monkeypatch.setattr(row_fusion, "_HEIGHTS", [height])
    monkeypatch.setattr(row_fusion, "DISPATCH", -1e6)
    kernels = (3, 3, channels, 1), (1, 1, channels, channels), (1, 1, channels, wide)
    arrays = normal((1, 11, 7, channels), *kernels, wide)
    assert len(names(checked_image(monkeypatch, _block, arrays))) == 1


def test_a_convolution_waits_for_its_neighbours_pixels(monkeypatch):
    def function(x, a, b, c):
        return _conv(_conv(_conv(x, a), b), c)

    arrays = normal((1, 9, 7, 4), (1, 1, 4, 4), (3, 3, 4, 4), (1, 1, 4, 6))
    assert len(names(checked_image(monkeypatch, function, arrays))) == 2


def test_a_product_waits_for_all_of_its_right_operand(monkeypatch):
    def function(x, w):
        y = x @ w
        return y @ y + y

    assert len(names(checked_image(monkeypatch, function, normal((12, 12), (12, 12))))) == 2


def test_a_small_perceptron_joins_its_softmax(monkeypatch):
    def function(x, a, b):
        return tf.softmax(tf.matmul(tf.tanh(x @ a), b, transpose_b=True) + b[:, 0])

    arrays = normal((13, 50), (50, 12), (10, 12))
    assert len(names(checked_image(monkeypatch, function, arrays))) == 1


@pytest.mark.parametrize("shape", [(3, 1001), (301, 12), (2, 9000)])
def test_a_norm_is_one_dispatch(monkeypatch, shape):
    def function(x):
        mean, variance = tf.moments(x, -1, True)
        return (x - mean) * tf.rsqrt(variance + 1e-3)

    assert len(names(checked_image(monkeypatch, function, normal(shape)))) == 1


INLINED = {
    "border": (lambda x, s: x, 3, 3),
    "border of ones": (lambda x, s: tf.pad(x * s, [[0, 0], [2, 1], [0, 3], [0, 0]], 1.0), 4, 1),
    "scale": (lambda x, s: x * s, 8, 3),
    "pool": (lambda x, s: tf.max_pool(x, 2, 2, "valid"), 4, 3),
    "resize": (lambda x, s: tf.image.resize_nearest_neighbor(x, [9, 8]), 8, 3),
    "transpose": (lambda x, s: tf.transpose(x, [0, 2, 1, 3]) + s, 4, 3),
}


@pytest.mark.parametrize(("producer", "channels", "size"), INLINED.values(), ids=INLINED)
def test_a_light_producer_is_computed_where_it_is_read(monkeypatch, producer, channels, size):
    arrays = normal((2, 7, 5, channels), (2, 1, 1, channels), (size, size, channels, 5))
    image = checked_image(monkeypatch, lambda x, s, w: _conv(producer(x, s), w, 2), arrays)
    assert len(names(image)) == 1 and not image.setup


def test_a_nan_does_not_leak_into_an_inlined_border(monkeypatch):
    x, w = normal((1, 6, 6, 4), (3, 3, 4, 1))
    x[0, 0, 0, 0] = x[0, -1, -1, -1] = np.nan
    checked_image(
        monkeypatch, lambda x, w: tf.depthwise_conv2d(x, w, 1, "same", dilations=2), [x, w]
    )


def test_the_parts_of_a_deep_product_are_added_by_its_reader(monkeypatch):
    arrays = normal((3, 8200), (8200, 8))
    image = checked_image(monkeypatch, lambda x, w: tf.softmax(x @ w / 100), arrays)
    assert len(names(image)) == 2


def test_independent_stages_run_side_by_side(monkeypatch):
    def function(a, b, c):
        products = [tf.matmul(a, b), tf.matmul(b, a)]
        return [*products, tf.sum(c, 0), tf.concat([c[:3] * 2, tf.abs(c[5:])])]

    arrays = normal((2, 9, 70), (2, 70, 9), (300, 8))
    assert len(names(checked_image(monkeypatch, function, arrays))) == 1


def test_a_training_step_fits_a_pages_limits_in_few_dispatches(monkeypatch):
    def step(x, rate, *state):
        weights, averages = state[:4], state[4:]
        loss = tf.grads(lambda a, b, c, d: tf.mean(tf.square(tf.tanh(x @ a + b) @ c + d)))
        averages = [0.9 * m + g for m, g in zip(averages, loss(weights), strict=True)]
        return [*averages, *(w - rate * m for w, m in zip(weights, averages, strict=True))]

    arrays = normal((19, 6), (), *[(6, 8), 8, (8, 3), 3] * 2)
    assert len(names(checked_image(monkeypatch, step, arrays))) <= 4
