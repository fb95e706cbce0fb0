"""Generated code against `cpu`, on seeded random shapes, windows, programs and special values."""

import operator

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tapeflow as tf
from tapeflow.backends.native import image, memory
from tapeflow.backends.native.codegen.machine import runnable_targets
from tapeflow.core.small_calls import large_calls
from tests.native.guards import guarded
from tests.support import assert_close

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42]
WIDTHS = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 48, 67, 0])
SIZES = st.sampled_from([1, 2, 3, 4, 7, 9, 13, 0])
PADS = st.one_of(
    st.sampled_from(["same", "valid"]),
    st.integers(0, 3),
    st.tuples(*[st.tuples(st.integers(0, n), st.integers(0, n)) for n in (0, 3, 3, 0)]),
)


def pairs(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@pytest.fixture(autouse=True, params=runnable_targets())
def _each_vector_width(request, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", request.param)
    # Small as these cases are, they should take the paths of large ones.
    monkeypatch.setattr(image, "_CHUNK_COST", 20)
    monkeypatch.setattr(large_calls, "smallest", 1)
    tf.set_num_threads(3)


def draw_tensor(data, shape):
    """Quarters, whose sums and products are exact: ties and kinks are common, and fall alike."""
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    values = np.asarray(rng.integers(-8, 9, shape) / 4)
    if values.size and data.draw(st.integers(0, 2)) == 2:
        values.flat[rng.integers(values.size, size=3)] = rng.choice(SPECIAL, 3)
    return tf.tensor(values)


def check(data, function, *shapes, with_gradients=True):
    """Compare eager and compiled results with `cpu`. The last input may be a captured weight."""
    inputs = [draw_tensor(data, shape) for shape in shapes]
    tf.set_backend("cpu")
    try:
        dy = draw_tensor(data, function(*inputs).shape)
    except tf.ShapeError:
        assume(False)
    weights = [tf.variable(inputs.pop())] if data.draw(st.booleans()) else []

    def run(dy, *given):
        xs = [*given, *weights]
        return tf.value_and_grads(function)(xs, dy) if with_gradients else function(*xs)

    expected = run(dy, *inputs)
    tf.set_backend("native")
    with guarded(reuse_buffers=data.draw(st.booleans())):
        tf.set_jit_mode("always")
        for actual in (run(dy, *inputs), tf.jit(run, strict=True)(dy, *inputs)):
            assert_close(actual, expected, rtol=2e-5, atol=2e-5)


@given(
    st.data(), st.sampled_from([tf.conv2d, tf.depthwise_conv2d]), pairs(4), pairs(3), pairs(3), PADS
)
def test_convolutions(data, op, taps, strides, dilations, pad):
    channels = data.draw(WIDTHS)
    outputs = data.draw(WIDTHS if op is tf.conv2d else st.integers(1, 3))
    image = (data.draw(st.sampled_from([1, 2, 3, 0])), data.draw(SIZES), data.draw(SIZES), channels)
    bias = (outputs if op is tf.conv2d else outputs * channels,)

    def layer(x, bias, kernel):
        return tf.relu6(op(x, kernel, strides, pad, dilations=dilations) + bias)

    check(data, layer, image, bias, (*taps, channels, outputs))


@given(st.data(), st.sampled_from([tf.max_pool, tf.avg_pool]), pairs(4), pairs(3), PADS)
def test_pools(data, op, size, strides, pad):
    rounding = None if isinstance(pad, str) else data.draw(st.sampled_from([None, "round", "ceil"]))
    image = (data.draw(st.integers(1, 2)), data.draw(SIZES), data.draw(SIZES), data.draw(WIDTHS))
    check(data, lambda x, y: op(x + y, size, strides, pad, rounding), image, ())


@given(st.data(), pairs(3), st.sampled_from(["same", "valid"]), st.booleans())
def test_max_pools_after_a_bias_and_a_relu(data, size, pad, overlaps):
    image = (data.draw(st.integers(1, 2)), data.draw(SIZES), data.draw(SIZES), data.draw(WIDTHS))
    strides = 1 if overlaps else size
    check(data, lambda x, y: tf.max_pool(tf.relu(x + y), size, strides, pad), image, image[-1:])


@given(st.data(), SIZES, WIDTHS, pairs(3), st.sampled_from([tf.sin, tf.relu, tf.transpose]))
def test_work_on_tiled_tensors(data, rows, columns, reps, op):
    whole = (rows * reps[0], columns * reps[1])
    other = data.draw(st.sampled_from([whole, whole[1:], (whole[0], 1), ()]))
    check(
        data, lambda x, y: op(tf.tile(x, reps) * y) + op(tf.tile(x, reps)), (rows, columns), other
    )


@given(st.data(), WIDTHS, WIDTHS, WIDTHS, st.booleans(), st.booleans())
def test_matrix_products(data, rows, depth, columns, flip_a, flip_b):
    batches = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])
    a = data.draw(batches) + ((depth, rows) if flip_a else (rows, depth))
    b = data.draw(batches) + ((columns, depth) if flip_b else (depth, columns))
    check(data, lambda a, b: tf.matmul(a, b, flip_a, flip_b), a, b)


@given(st.data(), st.sampled_from([tf.sum, tf.mean, tf.max, tf.min]), st.lists(WIDTHS, max_size=3))
def test_reductions(data, op, shape):
    axes = [axis for axis in range(len(shape)) if data.draw(st.booleans())]
    keep_dims = data.draw(st.booleans())
    check(data, lambda x, y: op(x * y, axes, keep_dims) * 2, shape, shape[-1:])


@given(
    st.data(), st.sampled_from([tf.softmax, tf.argmax]), st.lists(WIDTHS, min_size=1, max_size=3)
)
def test_softmax_and_argmax(data, op, shape):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(data, lambda x, y: op(x + y, axis), shape, (), with_gradients=op is tf.softmax)


UNARY = [tf.sin, tf.cos, tf.tanh, tf.sigmoid, tf.exp, tf.expm1, tf.log, tf.sqrt, tf.rsqrt, tf.floor]


@given(st.data(), st.sampled_from(UNARY), st.lists(WIDTHS, max_size=2))
def test_functions_of_one_tensor(data, op, shape):
    check(data, lambda x, y: op(x) * y, shape, shape)


def first_half(x, y):
    return tf.slice(x, [0] * x.ndim, [(size + 1) // 2 for size in x.shape])


STEPS = [
    *(tf.add, tf.sub, tf.mul, tf.minimum, tf.maximum, tf.matmul),
    *(lambda x, y, test=test: tf.where(test(x, y), x, -y) for test in (operator.gt, operator.le)),
    lambda x, y: tf.cast(tf.cast(x, "int32"), "float32"),
    lambda x, y: tf.cast(tf.cast(x, "float64") * 2, "float32"),
    lambda x, y: tf.relu(x),
    lambda x, y: tf.transpose(x),
    lambda x, y: tf.reshape(x, x.shape[::-1]),
    lambda x, y: tf.tile(x, [2] * x.ndim),
    lambda x, y: tf.pad(x, [(1, 2)] * x.ndim, 0.5),
    lambda x, y: tf.concat([x, y, x], -1),
    lambda x, y: tf.unstack(tf.stack([x, y], -1), -1)[1],
    lambda x, y: tf.sum(x, -1, keep_dims=True),
    lambda x, y: x - tf.max(x, 0),
    first_half,
]


@given(st.data(), SIZES, WIDTHS)
def test_random_programs(data, rows, columns):
    earlier = st.integers(1, 3)
    steps = data.draw(
        st.lists(st.tuples(st.sampled_from(STEPS), earlier, earlier), min_size=4, max_size=9)
    )

    def function(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            try:
                values.append(step(values[-first], values[-second]))
            except tf.ShapeError:
                continue
        return values[-1] + tf.sum(values[-2])

    check(data, function, (rows, columns), (columns, columns), (rows, columns))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: tf.mean(x * y), [(96, 1031), ()]),
        (lambda x, y: tf.max(x + y, 0), [(4100, 19), (19,)]),
        (tf.matmul, [(3, 8192), (8192, 17)]),
        (tf.matmul, [(50, 70), (70, 1100)]),
        (lambda x, w: tf.conv2d(x, w, 1, "same"), [(8, 24, 24, 2), (3, 3, 2, 5)]),
        (lambda x, w: tf.conv2d(x, w, 1, "same"), [(3, 11, 13, 19), (2, 3, 19, 70)]),
        (lambda x, w: tf.conv2d(x, w, 2, "valid"), [(5, 37, 61, 64), (1, 1, 64, 33)]),
        (lambda x, y: tf.matmul(x, y, True), [(2, 301, 101), (2, 301, 9)]),
        (lambda x, w: tf.depthwise_conv2d(x, w, 1, "same"), [(2, 9, 11, 300), (3, 3, 300, 1)]),
    ],
)
def test_work_that_is_cut_into_parts(function, shapes, rng):
    inputs = [tf.tensor(rng.integers(-8, 9, shape) / 4) for shape in shapes]
    weight = tf.variable(inputs[1])

    def run(x, y):
        return function(x, weight), tf.value_and_grads(function)([x, y])

    with guarded(reuse_buffers=False):
        tf.set_jit_mode("always")
        actual = tf.jit(run, strict=True)(*inputs)
    tf.set_backend("cpu")
    assert_close(actual, run(*inputs))


def test_the_guards_notice_a_stray_write():
    with pytest.raises(AssertionError, match="outside a buffer"), guarded(reuse_buffers=False):
        array, _ = memory.allocate((4,), np.dtype(np.float32))
        np.lib.stride_tricks.as_strided(array, (5,))[4] = 0
