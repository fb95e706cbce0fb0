import numpy as np
import pytest

from tapeflow.tasks.comparison import difference


def compared(expected, found):
    return difference("y", [np.array(expected)], [np.array(found)])


def test_the_difference_is_the_largest_over_all_runs():
    found = difference("y", [np.array([0.0]), np.array([8.0])], [np.array([1.0]), np.array([6.0])])
    assert (found.absolute, found.relative, found.is_rounding) == (2, 0.25, False)


@pytest.mark.parametrize(
    ("expected", "found", "agrees"),
    [
        ([1.0, -np.inf], [1.00001, -np.inf], True),
        ([1.0, np.inf], [1.0, -np.inf], False),
        ([1.0, 2.0], [1.0, np.inf], False),
        ([1.0, np.nan], [1.0, np.nan], False),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([1.0, 1.0], [1.0], False),
        ([100_000, 5], [100_000, 6], False),
        ([True], [False], False),
        (np.array([b"a"], object), np.array([b"b"], object), False),
        ([], [], True),
    ],
)
def test_what_counts_as_rounding(expected, found, agrees):
    assert compared(expected, found).is_rounding == agrees
