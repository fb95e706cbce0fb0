"""Winograd's convolution against `cpu`: ragged tiles, special values, and its rounding error."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native import image
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.codegen.machine import runnable_targets
from tapeflow.backends.native.lowering import lower_graph, products
from tapeflow.backends.native.stages import TileOutput
from tests.native.guards import guarded
from tests.native.plans import traced_graph

CHANNELS = st.sampled_from([1, 3, 16, 21, 40, 131])
PADS = st.sampled_from(["same", "valid", 2, ((0, 0), (0, 1), (3, 0), (0, 0))])


def compiled_with_tiles(side, function, *inputs, reuse_buffers=True):
    tf.set_backend("native")
    tf.set_jit_mode("always")
    with pytest.MonkeyPatch.context() as patch, guarded(reuse_buffers=reuse_buffers):
        patch.setattr(image, "_CHUNK_COST", 20)
        patch.setattr(
            products, "tile_side", lambda schedule, *_: None if schedule.is_generic else side
        )
        return tf.jit(function, strict=True)(*inputs)


@pytest.mark.parametrize("target", runnable_targets())
@given(st.data(), st.sampled_from([2, 4]), CHANNELS, CHANNELS, PADS)
def test_tiles_match_cpu(target, data, side, inputs, outputs, pad):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    image = (data.draw(st.integers(1, 3)), *(data.draw(st.integers(1, 13)) for _ in "yx"), inputs)
    assume(pad in ("same", 2) or min(image[1:3]) > 2)
    x, kernel = rng.normal(size=image), rng.normal(size=(3, 3, inputs, outputs))
    spoilt = data.draw(st.sampled_from([x, x, kernel, np.zeros(1), np.zeros(1)]))
    spoilt.flat[rng.integers(spoilt.size)] = rng.choice([np.nan, np.inf, -np.inf])
    bias, constant = tf.tensor(rng.normal(size=outputs)), [tf.variable(kernel)] * rng.integers(2)

    def run(x, kernel):
        y = tf.conv2d(x, [*constant, kernel][0], 1, pad) + bias
        dy = tf.tensor(np.cos(np.arange(y.size)).reshape(y.shape))
        return y, tf.grad(lambda x: tf.conv2d(x, [*constant, kernel][0], 1, pad))(x, dy)

    tf.set_backend("cpu")
    given = tf.tensor(x), tf.tensor(kernel)
    expected = run(*given)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPEFLOW_SIMD", target)
        actual = compiled_with_tiles(side, run, *given, reuse_buffers=bool(rng.integers(2)))
    for got, wanted, depth in zip(actual, expected, (inputs, outputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.sqrt(9 * depth))


def test_rounding_is_close_to_the_plain_way(rng):
    x = np.maximum(rng.normal(size=(1, 24, 24, 128)), 0).astype(np.float32)
    kernel = tf.variable(rng.normal(size=(3, 3, 128, 32)))
    exact = tf.conv2d(tf.tensor(x, dtype="float64"), tf.cast(kernel, "float64"), 1, "same").numpy()

    def error(side):
        y = compiled_with_tiles(side, lambda x: tf.conv2d(x, kernel, 1, "same"), x)
        return np.std(y.numpy() - exact)

    plain = error(None)
    assert error(2) < plain
    assert error(4) < 2.5 * plain


def test_a_filter_that_is_being_trained_gives_exact_zeros_beside_large_values(rng):
    x, kernel = np.zeros((4, 28, 28, 64), np.float32), tf.tensor(rng.normal(size=(3, 3, 64, 64)))
    x[:, :, :13] = rng.normal(0, 1e6, size=(4, 28, 13, 64))

    def layer(x, kernel):
        return tf.conv2d(x, kernel, 1, "same")

    _, stages, _ = lower_graph(traced_graph(layer, tf.tensor(x), kernel), current_target())
    assert any(isinstance(stage.core, TileOutput) for stage in stages)
    tf.set_jit_mode("always")
    assert not tf.jit(layer)(x, kernel).numpy()[:, :, 14:].any()
