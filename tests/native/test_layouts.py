"""Shuffled tiles and dropped copies, against `cpu`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.image import compile_graph
from tests.native.agreement import assert_agrees, fewer_examples, step_names
from tests.native.plans import traced_graph
from tests.native.test_properties import draw_tensor

pytestmark = pytest.mark.usefixtures("vector_width")
SIZES = st.sampled_from([1, 2, 3, 4, 7, 16, 17, 35])


def numbered(*shape):
    return tf.tensor(np.arange(np.prod(shape)).reshape(shape) / 8)


@fewer_examples
@given(st.data(), st.lists(SIZES, min_size=2, max_size=3), st.sampled_from(["float32", "int32"]))
def test_transposes_and_slices_in_steps(data, shape, dtype):
    order = data.draw(st.permutations(range(len(shape))))
    cuts = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, 3, -1, -2]))) for _ in shape)

    def run(x):
        y = tf.transpose(x[cuts], order)
        return y + 1, tf.stack([y, y * 2, -y], -1), y > 3

    assert_agrees(run, tf.cast(numbered(*shape), dtype))


@fewer_examples
@given(st.data(), SIZES, SIZES)
def test_few_channels(data, pixels, channels):
    def run(x, per_channel, per_pixel):
        y = tf.tanh(x - per_channel) * per_pixel
        return tf.pad(y, [(1, 0), (0, 1), (1, 2)]), tf.concat([y, per_pixel], -1)

    shapes = (2, pixels + 16, channels), (channels,), (2, pixels + 16, 1)
    assert_agrees(run, *(draw_tensor(data, shape) for shape in shapes))


@pytest.mark.parametrize(
    ("function", "shape"),
    [(tf.transpose, (64, 48)), (lambda x: x[:, ::2], (9, 200)), (lambda x: x * x[0], (999, 3))],
)
def test_strides_and_narrow_rows_are_shuffled(function, shape):
    assert step_names(function, numbered(*shape)) == ["Shuffling"]


def weights(*shape):
    return tf.tensor(np.random.default_rng(0).integers(-1, 2, shape) / 2)


def smooth(x):
    return tf.depthwise_conv2d(x, weights(3, 3, x.shape[-1], 1), 1, "same")


def mix(x):
    return tf.conv2d(x, weights(1, 1, x.shape[-1], 8), 1, "same")


MOVES = [
    smooth,
    mix,
    lambda x: smooth(x) + x,
    lambda x: tf.max_pool(x, 2, 1, "same"),
    lambda x: tf.concat([mix(x), x], -1),
    lambda x: tf.concat([x, x * 2], 1),
    lambda x: tf.stack([x + 1, x - 1])[:, 0],
    lambda x: tf.unstack(tf.stack([x, smooth(x), x]))[1],
    lambda x: tf.reshape(tf.stack([x, smooth(x)]), (-1, *x.shape[1:])),
    lambda x: tf.pad(x, [(0, 0), (1, 0), (0, 2), (0, 3)], 1.5),
    lambda x: tf.mirror_pad(x, [(0, 0), (1, 1), (1, 0), (0, 0)], "symmetric"),
    lambda x: tf.reverse(x, 1),
    lambda x: x[:, :, ::2],
    lambda x: tf.transpose(x, (0, 2, 1, 3)),
    lambda x: tf.reshape(x, (1, -1, x.shape[1], x.shape[3])),
    lambda x: x - tf.mean(x, (1, 2), keep_dims=True),
    lambda x: tf.image.resize_nearest_neighbor(x, (4, 5)),
]


@fewer_examples
@given(st.data(), st.lists(st.sampled_from(MOVES), min_size=3, max_size=6), st.booleans())
def test_buffers_that_move_keep_their_values(data, moves, reuse_buffers):
    kept = data.draw(st.integers(1, len(moves)))

    def run(x):
        values = [mix(x)]
        for move in moves:
            values.append(move(values[-1]))
        return tf.reshape(values[-1], [-1]), values[kept - 1] + 1

    assert_agrees(run, draw_tensor(data, (2, 3, 4, 2)), reuse_buffers=reuse_buffers)


def test_a_reshaped_output_and_a_join_of_joins_need_no_copy():
    def run(x):
        first = tf.concat([mix(x), mix(x[..., :1])], -1)
        return tf.reshape(tf.concat([first, mix(first)], -1), (-1, 24))

    assert step_names(run, numbered(1, 3, 4, 2)) == ["Contraction"] * 3


def test_parts_move_into_a_stack_whatever_kernels_use_them():
    def run(x, rows, join=tf.stack):
        parts = [tf.conv2d(x, weights(3, 3, 32, 32), 1, "same")]
        parts.append(tf.gather(parts[0], rows, 1))
        parts.append(tf.unsorted_segment_sum(parts[1][0], rows, 16)[None])
        return join(parts)

    def stored(function):
        compiled = tf.jit(function)
        compiled(*inputs)
        return sum(step.bytes_added for step in tf.profile(lambda: compiled(*inputs)).kernels)

    inputs = numbered(1, 16, 16, 32) % 2, tf.tensor(np.arange(16) * 5 % 13, dtype="int32")
    # An image lists the kernels inside chains too.
    image, _ = compile_graph(traced_graph(run, *inputs), current_target(), tf.get_num_threads())
    names = {type(kernel).__name__.removesuffix("Kernel") for kernel in image.kernels}
    assert {"TileOutput", "Lookup", "SegmentSum"} <= names
    assert stored(run) == stored(lambda x, rows: run(x, rows, join=list))
    assert_agrees(run, *inputs, reuse_buffers=True, atol=1e-3)


def test_work_on_a_later_part_of_a_stack_is_fused_into_its_producer():
    def run(x):
        y = tf.tanh(x)
        last = tf.unstack(tf.stack([y * 2, y]))[1]
        return tf.reshape(last, (4, 16)) + 1

    assert len(step_names(run, numbered(8, 8))) == 1
    assert_agrees(run, numbered(8, 8))


@pytest.mark.parametrize(("channels", "radius"), [(1, 2), (3, 5), (19, 0), (35, 2)])
def test_local_response_normalization_of_a_flipped_image(channels, radius, rng):
    def run(x):
        return tf.local_response_normalization(tf.image.flip_left_right(x), radius, 2, 0.5, 0.75)

    values = rng.normal(size=(2, 3, 5, channels))
    values.flat[[4, 20]] = np.nan, np.inf
    assert {"LRN", "FlipLeftRight"}.isdisjoint(step_names(run, tf.tensor(values)))
    assert_agrees(run, tf.tensor(values))


@pytest.mark.parametrize("count", [5, 8, 19])
def test_joins_of_single_channels(count):
    def run(x):
        parts = [x[:, index : index + 150] * index for index in range(count)]
        joined = tf.concat([part[..., None] for part in parts], -1)
        return (
            tf.stack(parts, -1),
            smooth(joined[None]),
            tf.reshape(joined, [-1]),
            tf.sum(joined, -1),
        )

    assert_agrees(run, numbered(2, 170))
