"""Scans, sorts, scatters and suppression give `cpu`'s results, in one round or several."""

import numpy as np
import pytest

import tapeflow as tf
from tests.webgpu.conftest import choose_webgpu
from tests.webgpu.watching import counting

ODD = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40, -1e-40, 1, -1], np.float32)


def listed(result):
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, list | tuple) else [result]


def planned(function):
    """The first call of a compiled function is its trace, which runs eagerly."""

    def run(*given):
        if tf.get_backend() == "cpu":
            return function(*given)
        compiled = tf.jit(function)
        compiled(*given)
        return compiled(*given)

    return run


def assert_as_on_cpu(function, *arrays, rtol=0.0, atol=0.0):
    tf.set_backend("cpu")
    expected = [y.numpy() for y in listed(function(*map(tf.tensor, arrays)))]
    choose_webgpu()
    for y, wanted in zip(listed(function(*map(tf.tensor, arrays))), expected, strict=True):
        assert (y.shape, y.numpy().dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(y.numpy(), wanted, rtol, atol)


def whole(rng, shape, low=-9, high=10, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1,), 0), ((300, 17), 1), ((4096,), 0), ((3, 4097), 1), ((2, 700, 19), 1), ((66000, 16), 0)],
)
@pytest.mark.parametrize("is_turned", [False, True])
def test_running_sums(shape, axis, is_turned, rng):
    assert_as_on_cpu(lambda x: tf.cumsum(x, axis, is_turned, is_turned), whole(rng, shape))


def test_a_long_running_sum_does_not_drift():
    assert_as_on_cpu(tf.cumsum, np.full(300_000, 0.1, np.float32), rtol=2e-6)


def test_nan_reaches_only_later_sums():
    x = np.ones((2, 5000), np.float32)
    x[0, 4500], x[1, 20] = np.nan, np.inf
    assert_as_on_cpu(lambda x: tf.cumsum(x, 1), x)


@pytest.mark.parametrize("is_turned", [False, True])
def test_running_products_overflow_only_where_their_results_do(is_turned, rng):
    x = np.exp(rng.normal(0, 0.02, (5, 5000))).astype(np.float32)
    x[0], x[0, 3] = -1000, 0
    x[1, 15:18] = 1e-30, 1e30, -1e30
    x[2, 40:80], x[2, 80:120] = 16, 1 / 16
    x[3, 100], x[3, 200] = np.inf, 0
    x = x[:, ::-1] if is_turned else x
    assert_as_on_cpu(lambda x: tf.cumprod(x, 1, is_turned, is_turned), x, rtol=3e-5)


@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((700, 3), 2),
        ((2, 3, 100), 100),
        ((2048,), 2048),
        ((3, 2049), 7),
        ((2, 70001), 3),
        ((7000,), 3000),
        ((17000,), 17000),
    ],
)
def test_top_k_keeps_ties_in_order(shape, k, rng):
    x = np.where(rng.random(shape) < 0.001, rng.choice(ODD, shape), whole(rng, shape, -999, 999))
    assert_as_on_cpu(lambda x: tf.topk(x, k), x.astype(np.float32))


@pytest.mark.parametrize("values", [ODD, np.array([2**31 - 1, -(2**31), 0], np.int32)])
def test_sorting_extreme_values(values, rng):
    x = rng.choice(values, (2, 2500))
    assert_as_on_cpu(lambda x: [tf.run_kernel("ArgSort", {"x": x}), tf.topk(x, 2500)[1]], x)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching(side, rng):
    rows, values = np.sort(rng.choice(ODD, (3, 1000))), rng.choice(ODD, (3, 300))
    assert_as_on_cpu(lambda a, b: tf.search_sorted(a, b, side), rows, values)


@pytest.mark.parametrize(
    ("count", "width", "segments"), [(5, 1, 9), (256, 8, 3), (3000, 12, 500), (40000, 3, 7)]
)
def test_segment_sums_where_one_id_has_most_rows(count, width, segments, rng):
    ids = np.where(rng.random(count) < 0.9, 1, whole(rng, count, -1, segments)).astype(np.int32)
    x = whole(rng, (count, width), dtype=np.float32)
    x[ids < 0], x[ids == 2, 0] = np.nan, np.inf
    assert_as_on_cpu(lambda x, ids: tf.unsorted_segment_sum(x, ids, segments), x, ids)


def test_the_last_write_to_a_place_counts(rng):
    def write(base, indices, rows):
        return [
            tf.tensor_scatter_update(base, indices, rows),
            tf.scatter_nd(indices, rows, base.shape),
            tf.sparse_to_dense(indices, rows[:, 0] > 0, base.shape[:2], True),
        ]

    base, rows = (whole(rng, shape, dtype=np.float32) for shape in [(60, 50, 3), (5000, 3)])
    assert_as_on_cpu(write, base, whole(rng, (5000, 2), 0, 50), rows)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_counting(dtype, is_weighted, rng):
    x = whole(rng, (3, 900), 0, 12)
    weights = whole(rng, x.shape if is_weighted else 0, dtype=dtype)
    assert_as_on_cpu(lambda x, w: [tf.dense_bincount(x, w, 10, b) for b in (0, 1)], x, weights)


def test_work_is_fused_into_reads_and_results(rng):
    def function(x, y, ids):
        sums = tf.cumsum(tf.transpose(x * y + 1), 1, reverse=True)
        best, places = tf.topk(-x[::-1, 1::2], 3)
        rows = tf.unsorted_segment_sum(tf.transpose(y) * 2, ids, 12)
        joined = tf.concat([rows + x, y], 1)
        return tf.pad(sums * 2, [(1, 1), (2, 0)]), best, places + 1, joined

    x, y = whole(rng, (2, 12, 12), dtype=np.float32)
    assert_as_on_cpu(planned(function), x, y, whole(rng, 12, -1, 5))


def test_looking_up_integer_tokens(rng):
    vocabulary = (rng.permutation(3000)[:1000] + 1).tolist()
    layer = tf.layers.IntegerLookup(vocabulary=vocabulary)
    assert_as_on_cpu(planned(layer), whole(rng, (4, 200), 0, 3000))


def test_an_embeddings_update_is_one_submission_that_stores_no_gradient(rng):
    ids = tf.tensor(whole(rng, (16, 20), 0, 300))
    table = tf.variable(tf.ones((300, 8)))

    @tf.jit
    def step(ids):
        table.assign(table - 0.1 * tf.grad(lambda t: tf.sum(tf.gather(t, ids) ** 2))(table))

    step(ids), step(ids)
    with counting() as counts:
        step(ids)
    assert counts["submit"] == 1
    uses = np.bincount(ids.numpy().ravel(), minlength=300)
    np.testing.assert_allclose(table.numpy()[:, 0], (1 - 0.2 * uses) ** 3, atol=1e-6)
    kernels = tf.profile(lambda: step(ids)).kernels
    (update,) = [x for x in kernels if (300, 8) in x.output_shapes]
    assert (update.name, update.output_shapes) == ("ScatterNd+Multiply+Sub", [(300, 8)])


def test_an_index_out_of_range_is_named():
    with pytest.raises(IndexError, match=r"scatter_nd: index \[7\] is out of range"):
        tf.scatter_nd([[1], [7], [-1]], [1.0, 2.0, 3.0], (4,)).numpy()
    with pytest.raises(IndexError, match="segment id 3 is out of range"):
        tf.unsorted_segment_sum([1.0, 2.0], [0, 3], 3).numpy()


def suppression(most, limit, least=None, sigma=None):
    attrs = {"iou_threshold": limit, "score_threshold": least, "soft_nms_sigma": sigma}
    attrs |= {"max_output_size": most, "pad_to_max_output_size": True}
    # An eager call runs on the CPU.
    return planned(
        lambda b, s: tf.run_kernel("NonMaxSuppressionV5", {"boxes": b, "scores": s}, attrs)
    )


def boxes_on_grid(rng, count, extent, step=1.0):
    corners = whole(rng, (count, 2), 0, extent)
    return (np.hstack([corners, corners + whole(rng, (count, 2), -6, 7)]) * step).astype(np.float32)


@pytest.mark.parametrize(
    ("count", "extent", "most", "limit", "least", "step"),
    [
        (1, 5, 3, 0.5, None, 1),
        (600, 8, 600, 0.5, None, 0.1),
        (600, 8, 600, 0.3, 0.4, 1),
        (600, 3, 600, 1.0, None, 0.1),
        (600, 8, 10, 0.0, None, 1),
        (600, 8, 10, 0.5, 2.0, 1),
        (5000, 300, 40, 0.2, None, 1),
        (4500, 12, 4500, 0.1, None, 0.1),
    ],
)
def test_suppression_of_boxes_that_overlap_by_just_the_limit(
    count, extent, most, limit, least, step, rng
):
    boxes, scores = boxes_on_grid(rng, count, extent, step), whole(rng, count, 0, 50) / 50
    scores[3::97], boxes[5::89, 1], boxes[7::83, 2] = np.nan, np.nan, np.inf
    assert_as_on_cpu(suppression(most, limit, least), boxes, scores.astype(np.float32))


@pytest.mark.parametrize(
    ("count", "most", "least"), [(3, 5, None), (700, 60, None), (700, 700, 0.8), (30000, 200, 0.9)]
)
def test_soft_suppression(count, most, least, rng):
    boxes, scores = boxes_on_grid(rng, count, 40), rng.random(count, np.float32)
    scores[2::97] = np.nan
    assert_as_on_cpu(suppression(most, 0.6, least, 0.5), boxes, scores, rtol=1e-5)
