"""Each way to share a stage among threads, at sizes that fill no tile."""

from itertools import cycle

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.webgpu import dispatches, splitting
from tapeflow.backends.webgpu.limits import SHARED_BYTES, WORD_BYTES, Limits
from tapeflow.backends.webgpu.tiling import TILES, Teams, Tiling
from tapeflow.backends.webgpu.wgsl.shader import THREADS
from tests.webgpu.plans import checked_image, names, normal


def _force(monkeypatch, **choices):
    for name, choice in choices.items():
        for module in (dispatches, splitting):
            monkeypatch.setattr(module, name, choice, raising=False)


# The tiles take turns with two kinds of operands, as each shader takes a while to compile.
@pytest.mark.parametrize(("tile", "is_turned"), [*zip(TILES, cycle([False, True]))], ids=str)
def test_a_tile_multiplies_vectors_or_odd_turned_operands_in_parts(monkeypatch, tile, is_turned):
    assert tile.threads == THREADS and tile.shared_words * WORD_BYTES <= SHARED_BYTES
    _force(monkeypatch, tiling_for=lambda _: Tiling(0, tile, 2 if is_turned else 1))
    rows, columns = tile.rows.length + 5, tile.columns.length + 4 + is_turned
    depth = 2 * tile.chunk + 4 + is_turned
    shapes = [(2, rows, depth), (2, depth, columns)]
    a, b, bias = normal(*[(n, y, x) if is_turned else (n, x, y) for n, x, y in shapes], columns)
    checked_image(
        monkeypatch, lambda a, b, c: tf.matmul(a, b, is_turned, is_turned) + c, [a, b, bias]
    )


def test_an_infinity_stays_in_its_own_row_and_column(monkeypatch):
    a, b = normal((9, 21), (21, 7))
    a[-1, -1] = b[-1, -1] = np.inf
    checked_image(monkeypatch, tf.matmul, [a, b])


def test_a_strided_convolution_has_its_gradients(monkeypatch):
    gradients = tf.grads(lambda x, w: tf.sum(tf.square(tf.conv2d(x, w, [2, 1], "same"))))
    checked_image(monkeypatch, lambda *xs: gradients(xs), normal((2, 9, 7, 3), (3, 3, 3, 8)))


@pytest.mark.parametrize(("strip", "stride", "channels"), [(2, 2, 3), (4, 1, 8)])
def test_a_strip_may_overlap_its_neighbour(monkeypatch, strip, stride, channels):
    _force(monkeypatch, strip_for=lambda _: strip)
    arrays = normal((2, 5, 9, channels), (3, 3, channels, 1))
    checked_image(monkeypatch, lambda x, w: tf.depthwise_conv2d(x, w, stride, "same"), arrays)


@pytest.mark.parametrize(("axis", "shape"), [(0, (1030, 12)), (1, (11, 1031))])
def test_a_team_sums_in_parts(monkeypatch, axis, shape):
    def teams_for(stage, core):
        return Teams(16, 3) if core.source.shape[-1] > 3 else Teams(1, 1)

    _force(monkeypatch, teams_for=teams_for)
    assert len(names(checked_image(monkeypatch, lambda x: tf.mean(x, axis), normal(shape)))) == 2


def test_no_thread_meets_a_software_adapters_limit_on_loops(monkeypatch):
    ones = np.ones((1, 300_000), np.float32)
    checked_image(monkeypatch, lambda x: [tf.matmul(x, x, False, True), tf.sum(x)], [ones])


@pytest.mark.parametrize("shape", [(2, 36, 33), (2, 37, 70)])
def test_a_transposition_goes_by_patches(monkeypatch, shape):
    checked_image(monkeypatch, lambda x: tf.transpose(x, [0, 2, 1]) + 1, normal(shape))


def test_a_lookup_takes_vectors_of_channels(monkeypatch):
    checked_image(monkeypatch, lambda x: tf.image.resize_bilinear(x, [7, 4]), normal((2, 3, 5, 8)))


def test_a_long_grid_is_folded(monkeypatch):
    limits = Limits(workgroups_per_dimension=3)
    image = checked_image(monkeypatch, lambda x: x + 1, normal(7 * THREADS - 1), limits)
    assert image.launches[0].grid == (3, 3)


@pytest.mark.parametrize("uniforms", [0, 11])
def test_a_stage_with_too_many_buffers_is_split_or_binds_uniforms(monkeypatch, uniforms):
    def function(a, b, c, d, e, f):
        y = a @ b * c + d
        return [y * e, y - f, tf.sum(c * d + e * f, 1)]

    arrays = normal((5, 7), (7, 3), *[(5, 3)] * 4)
    limits = Limits(buffers_per_shader=4, uniforms_per_shader=uniforms)
    count = len(names(checked_image(monkeypatch, function, arrays, limits)))
    assert count <= 2 if uniforms else count > 3
