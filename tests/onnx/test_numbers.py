"""Where ONNX's op of the same name would give other numbers."""

import numpy as np
import pytest

import tapeflow as tf
from tests.onnx.judge import export_function

INTEGERS = np.int32([-(2**31), -7, -2, -1, 0, 1, 2, 3, 7, 2**24 + 1, 2**31 - 1])
FLOATS = np.float32([-np.inf, -7.5, -2, -1e-30, -0.0, 0, 1e-30, 0.5, 2, 7.5, np.inf, np.nan])
SMALL = np.float32([-1, -0.7, -1e-3, -1e-9, 0, 1e-20, 1e-6, 0.4, 0.6, 3, 80, np.inf])


def check(fn, *arrays, **tolerances):
    exported = export_function(fn, arrays)
    exported.check(arrays, fn(*map(tf.tensor, arrays)), **tolerances)


@pytest.mark.parametrize("op", [tf.floor_div, tf.mod, tf.pow, tf.maximum, tf.less, tf.mul])
def test_every_pair_of_integers(op):
    check(op, *np.meshgrid(INTEGERS, INTEGERS))


@pytest.mark.parametrize("op", [tf.mod, tf.atan2, tf.minimum, tf.not_equal, tf.greater_equal])
def test_every_pair_of_floats(op):
    check(op, *np.meshgrid(FLOATS, FLOATS))


@pytest.mark.parametrize("op", [tf.expm1, tf.log1p])
def test_small_values_keep_their_digits(op):
    check(op, SMALL, rtol=1e-5, atol=0)


def test_casts_and_rounding():
    def convert(x):
        return tf.cast(x[:, 1:-2], "int32"), tf.cast(x, "bool"), tf.round(x), tf.is_finite(x)

    check(convert, FLOATS[None])
    check(lambda x: tf.cast(x, "int32"), np.float32([np.nan, -np.inf, -3e9]))


def test_the_first_of_equal_values_wins(rng):
    def rank(x):
        return tf.argmax(x, 1), tf.argmin(x, 1), *tf.topk(x, 5), *tf.topk(x, 200), *tf.topk(x, 1)

    for dtype in ("float32", "int32"):
        check(rank, rng.integers(0, 3, (4, 300)).astype(dtype))


def test_repeated_indices_add_up_or_keep_the_last(rng):
    def scatter(indices, updates):
        replaced = tf.tensor_scatter_update(tf.zeros((3, 2)), indices, updates)
        return tf.scatter_nd(indices, updates, (3, 2)), replaced

    indices = rng.integers(0, 3, (5000, 1), dtype=np.int32)
    check(scatter, indices, np.float32(rng.integers(0, 9, (5000, 2))))


def test_bools_move_like_numbers(rng):
    def move(x):
        padded = tf.pad(x, [(0, 0), (1, 1)])
        joined = tf.concat([x[:, ::-1], tf.ones_like(x)], 1)
        return padded, joined, tf.all(x, 1), tf.any(x), tf.where(x, ~x, x), x == x[:, :1]

    check(move, rng.random((4, 3)) < 0.7)


@pytest.mark.parametrize("length", [16, 15])
def test_spectra_inside_a_graph(length, rng):
    def filtered(x):
        spectrum = tf.spectral.rfft(x)
        gains = tf.complex(tf.ones(spectrum.shape[1:]), tf.range(0, spectrum.shape[1]))
        both = tf.spectral.ifft(tf.spectral.fft(tf.cast(x, "complex64") * gains[1] + 1)[:, ::-1])
        frames = tf.abs(tf.signal.stft(x, 8, 2))
        return tf.spectral.irfft(spectrum * gains, length), tf.real(both), tf.imag(both), frames

    check(filtered, np.float32(rng.normal(size=(3, length))), atol=1e-4)
