"""Non-max suppression in generated code, against `cpu`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapeflow as tf
from tests.native.guards import guarded
from tests.support import assert_close


@pytest.mark.usefixtures("vector_width")
@given(
    st.integers(0, 99),
    st.sampled_from([0, 1, 4, 16, 17, 100, 10**6]),
    st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.5, 1]),
    st.sampled_from([3, 9, 60]),
)
def test_the_same_boxes_are_kept(seed, most, limit, side):
    # Whole corners on a small grid, so that many overlaps equal the limit and many scores tie.
    rng = np.random.default_rng(seed)
    boxes, scores = np.float32(rng.integers(0, side, (333, 4))), rng.integers(-9, 9, 333) / 2
    boxes.flat[rng.integers(boxes.size, size=4)] = [np.nan, np.inf, -np.inf, 1e30]
    scores[rng.integers(333, size=3)] = [np.nan, np.inf, -0.0]
    with guarded(reuse_buffers=False):
        tf.set_backend("native")
        actual = tf.image.non_max_suppression_with_score(boxes, scores, most, limit)
    tf.set_backend("cpu")
    assert_close(actual, tf.image.non_max_suppression_with_score(boxes, scores, most, limit))
    ranks = [(-scores[index], index) for index in actual[0].tolist()]
    assert ranks == sorted(ranks)
