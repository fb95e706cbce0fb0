"""A classifier's best classes."""

import numpy as np

from tapeflow.core.dtypes import Array


def top_classes(
    scores: Array, labels: list[str] | None, count: int
) -> list[tuple[int, str, float]]:
    """Return the index, name and score of one sample's best classes, best first.

    A class without a label is named by its index. One score for two labels is the second's
    probability. Ties go by index, and NaN comes last.

    >>> top_classes(np.array([0.25]), ["cat", "dog"], 5)
    [(0, 'cat', 0.75), (1, 'dog', 0.25)]
    """
    values = np.asarray(scores, np.float64).reshape(-1)
    if labels and len(labels) == 2 and len(values) == 1:
        if values[0] < 0 or values[0] > 1:
            raise ValueError(f"the model's one score, {values[0]:g}, is not a probability")
        values = np.array([1 - values[0], values[0]])
    if labels and len(labels) != len(values):
        raise ValueError(f"there are {len(labels)} labels for the model's {len(values)} scores")
    best = map(int, np.argsort(-values, kind="stable")[:count])
    return [(i, labels[i] if labels else str(i), float(values[i])) for i in best]
