"""Lowering of non-max suppression whose result is padded, and so has a fixed size."""

import math
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import taken
from tapeflow.compiler.fusion.lowering.sorting import rising_keys
from tapeflow.compiler.fusion.rules import NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, View, positions
from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.graph import Node, Value


class Contest(NamedTuple):
    """Up to `most` boxes are kept, which score above `least` and overlap by less than `limit`."""

    # The rows of tops, lefts, bottoms and rights.
    edges: Expression
    scores: Expression
    most: int
    limit: float
    least: float


@singledispatch
def greedily_kept(
    schedule: Schedule, contest: Contest, keys: Expression
) -> tuple[View, Expression]:
    """Return how many boxes are kept, and their positions, padded with 0.

    Boxes are tried by rising key. One whose key is INT32_MAX is no candidate.
    """
    raise NotImplementedError(type(schedule).__name__)


@singledispatch
def softly_kept(
    schedule: Schedule, contest: Contest, factor: float
) -> tuple[View, Expression, Expression]:
    """Also return the scores, which each kept neighbour multiplies by `exp(factor * overlap²)`."""
    raise NotImplementedError(type(schedule).__name__)


def _is_padded(node: Node) -> bool:
    is_float = all(x.dtype == "float32" for x in node.inputs.values())
    return is_float and bool(node.attrs.get("pad_to_max_output_size"))


@lowering("NonMaxSuppressionV4", NUMERIC, _is_padded)
def suppress(schedule: Schedule, out: Value, **arguments: Any) -> list[Expression]:
    indices, _, count = suppress_with_scores(schedule, out, **arguments)
    return [indices, count]


@lowering("NonMaxSuppressionV5", NUMERIC, _is_padded)
def suppress_with_scores(
    schedule: Schedule,
    out: Value,
    boxes: Expression,
    scores: Expression,
    *,
    max_output_size: int,
    pad_to_max_output_size: bool,
    iou_threshold: float | None = None,
    score_threshold: float | None = None,
    soft_nms_sigma: float | None = None,
) -> list[Expression]:
    limit = 0.5 if iou_threshold is None else iou_threshold
    least = _float32_below(-math.inf if score_threshold is None else score_threshold)
    # At a limit of 0, even a box that does not touch the first one reaches it.
    most = max_output_size if limit > 0 else 1
    scores = schedule.materialized(scores)
    contest = Contest(_edges(schedule, boxes), scores, most, limit, least)
    if soft_nms_sigma:
        total, indices, final = softly_kept(schedule, contest, -0.5 / soft_nms_sigma)
    else:
        keys = (scores > least).select(~rising_keys(scores), INT32_MAX)
        total, indices = greedily_kept(schedule, contest, keys)
        is_chosen = load(positions((most,))) < load(total.broadcast((most,)))
        final = is_chosen.select(taken(schedule, scores, indices), 0)
    margins = [(0, max_output_size - most)]
    return [*(load(schedule.padded(x, margins, 0)) for x in (indices, final)), load(total)]


def _edges(schedule: Schedule, boxes: Expression) -> Expression:
    """A box is given by any two opposite corners."""
    corners = schedule.view(boxes).permuted((1, 0))
    first, second = (load(corners.sliced(half)) for half in (slice(2), slice(2, 4)))
    edges = Buffer(corners.shape, "float32").whole()
    schedule.store_together(
        {
            edges.sliced(slice(2)): first.apply("minimum", second),
            edges.sliced(slice(2, 4)): first.apply("maximum", second),
        }
    )
    return load(edges)


def _float32_below(number: float) -> float:
    """Return the float32 that the same float32 values are above."""
    with np.errstate(over="ignore"):
        nearest = np.float32(number)
    return float(np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > number else nearest)
