"""A warning names the user's line, however deep in tapeflow it arises."""

import pytest

import tapeflow as tf


def padded_channels(_):
    tf.conv2d(tf.ones((1, 2, 2, 1)), tf.ones((1, 1, 1, 1)), 1, [(0, 0), (0, 0), (0, 0), (1, 1)])


def oversized_window(_):
    tf.max_pool3d(tf.ones((1, 2, 2, 2, 1)), 3, 1, "valid")


def row_of_totals(folder):
    (folder / "costs.csv").write_text("item,cost\nsofa,3\nTotal,3\n")
    tf.data.csv(folder / "costs.csv").batch(2).to_array()


@pytest.mark.parametrize("act", [padded_channels, oversized_window, row_of_totals])
def test_a_warning_points_at_the_caller(act, tmp_path):
    with pytest.warns(UserWarning) as caught:
        act(tmp_path)
    assert {warning.filename for warning in caught} == {__file__}
