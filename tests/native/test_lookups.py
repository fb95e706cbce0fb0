"""Gathers and resizes in generated code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tests.native.agreement import assert_agrees, fewer_examples, step_names
from tests.native.guards import guarded
from tests.native.test_properties import draw_tensor

pytestmark = pytest.mark.usefixtures("vector_width")
SIDES = st.sampled_from([1, 2, 3, 5, 8, 12])
SHAPES = st.lists(st.sampled_from([1, 2, 3, 7, 16, 19]), min_size=1, max_size=3)
DTYPES = st.sampled_from(["float32", "int32", "bool"])
LAYOUTS = st.sampled_from([tf.clone, tf.reverse, tf.transpose])
RESIZES = st.sampled_from([tf.image.resize_bilinear, tf.image.resize_nearest_neighbor])
GRIDS = st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}])


@fewer_examples
@given(st.data(), RESIZES, GRIDS, st.tuples(SIDES, SIDES, SIDES, SIDES), st.booleans())
def test_resizes_and_their_gradients(data, op, grid, sides, is_channels_first):
    batch, channels = data.draw(st.integers(1, 2)), data.draw(st.sampled_from([1, 3, 5, 16, 19]))
    x = draw_tensor(data, (batch, *sides[:2], channels))
    dy = draw_tensor(data, (batch, *sides[2:], channels))

    def run(x, dy):
        x = tf.transpose(x, (0, 2, 3, 1)) if is_channels_first else x
        return tf.value_and_grads(lambda x: op(x, sides[2:], **grid) * 2)([x], dy)

    assert_agrees(run, tf.transpose(x, (0, 3, 1, 2)) if is_channels_first else x, dy)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_resize_stays_in_the_plan(dtype, rng):
    def run(x):
        return tf.image.resize_bilinear(x, (7, 20)), tf.image.resize_nearest_neighbor(x, (3, 4))

    x = tf.tensor(rng.integers(0, 255, (1, 5, 6, 8)), dtype=dtype)
    assert set(step_names(run, x)) <= {"Lookup", "Elementwise"}
    assert_agrees(run, x)


@fewer_examples
@given(st.data(), SHAPES, DTYPES, LAYOUTS, st.booleans())
def test_gather(data, shape, dtype, layout, is_constant):
    x = tf.cast(draw_tensor(data, shape), dtype)
    shape = layout(x).shape
    axis = data.draw(st.integers(0, len(shape) - 1))
    shared = data.draw(st.integers(0, axis))
    wanted = shape[:shared] + data.draw(st.sampled_from([(), (1,), (5,), (2, 17)]))
    indices = tf.tensor(np.random.default_rng(0).integers(0, shape[axis], wanted), dtype="int32")

    def run(x, given):
        return tf.gather(layout(x), indices if is_constant else given, axis, shared)

    assert_agrees(run, x, indices)


@fewer_examples
@given(st.data(), SHAPES, DTYPES, LAYOUTS, st.sampled_from([(), (1,), (18,), (2, 3)]))
def test_gather_nd(data, shape, dtype, layout, wanted):
    x = tf.cast(draw_tensor(data, shape), dtype)
    bounds = layout(x).shape[: data.draw(st.integers(1, len(shape)))]
    indices = np.random.default_rng(0).integers(0, bounds, (*wanted, len(bounds)))
    assert_agrees(lambda x, i: tf.gather_nd(layout(x), i), x, tf.tensor(indices, dtype="int32"))


@pytest.mark.parametrize("wrong", [-1, 5, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("op", [tf.gather, tf.gather_nd])
def test_an_index_out_of_range_raises_as_on_cpu(op, wrong):
    x, good, bad = tf.ones((5, 5, 9)), np.int32([[0, 4]]), np.int32([[0, wrong]])
    with pytest.raises(IndexError) as expected:
        op(x, bad)
    total = tf.variable(0.0)
    with guarded(reuse_buffers=False):
        run = tf.jit(lambda x, i: total.assign(total + tf.sum(op(x * 2, i))), strict=True)
        run(x, good)
        before = total.item()
        with pytest.raises(IndexError) as raised:
            run(x, bad)
    assert str(raised.value) == str(expected.value)
    assert total.item() == before


def test_indices_are_checked_before_a_users_kernel_sees_the_result():
    tf.register_kernel(tf.KernelConfig("Watch", "cpu", lambda x: x))

    def run(x, i):
        return tf.run_kernel("Watch", {"x": tf.gather(x, i)})

    names = step_names(run, tf.ones((5, 9)), tf.tensor([1, 2], dtype="int32"))
    assert names.index("Lookup") < names.index("CheckIndices") < names.index("Watch")
