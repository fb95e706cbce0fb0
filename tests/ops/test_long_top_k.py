"""Top-k of long rows, which are not sorted as a whole."""

import numpy as np
import pytest

import tapeflow as tf
from tests.support import assert_close


@pytest.mark.parametrize("k", [2, 7, 100])
@pytest.mark.parametrize("levels", [1, 3, 500, 10**6])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_ties_keep_their_order_and_nan_is_largest(k, levels, dtype, rng):
    x = rng.integers(-levels, 0, (2, 3, 5003)).astype(dtype)
    x[0, 0, -1] = 1
    if dtype == "float32":
        x[1, 1, [40, 4000, 4001]] = np.nan
    expected = np.argsort(-np.nan_to_num(x, nan=np.inf), -1, kind="stable")[..., :k]
    assert_close(tf.topk(x, k), [np.take_along_axis(x, expected, -1), expected])
