"""Lowering of non-max suppression whose result is padded, and so has a fixed size."""

import math
from typing import Any

import numpy as np

from tapeflow.backends.native.codegen.suppression import (
    SoftSuppressionKernel,
    SuppressionKernel,
    limit_in_parts,
    suppression_space,
)
from tapeflow.backends.native.lowering.routines import part_of, run_routine
from tapeflow.backends.native.lowering.sorting import rising_keys, smallest_first
from tapeflow.backends.native.schedule import CpuSchedule, lowering
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import taken
from tapeflow.compiler.fusion.rules import NUMERIC
from tapeflow.compiler.fusion.views import Buffer, positions
from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.graph import Node, Value


def _is_padded(node: Node) -> bool:
    is_float = all(x.dtype == "float32" for x in node.inputs.values())
    return is_float and bool(node.attrs.get("pad_to_max_output_size"))


@lowering("NonMaxSuppressionV4", NUMERIC, _is_padded)
def suppress(schedule: CpuSchedule, out: Value, **arguments: Any) -> list[Expression]:
    indices, _, count = suppress_with_scores(schedule, out, **arguments)
    return [indices, count]


@lowering("NonMaxSuppressionV5", NUMERIC, _is_padded)
def suppress_with_scores(
    schedule: CpuSchedule,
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
    most, lanes = max_output_size if limit > 0 else 1, schedule.target.lanes
    scores, (count,), parts = schedule.materialized(scores), scores.shape, limit_in_parts(limit)
    edges = _edges(schedule, boxes)
    if soft_nms_sigma:
        extra = -count % lanes
        settings = np.array([*parts, least, -0.5 / soft_nms_sigma], np.float32)
        inputs = [
            load(schedule.padded(edges, [(0, 0), (0, extra)], 0)),
            load(schedule.padded(scores, [(0, extra)], -math.inf)),
            load(schedule.table(settings)),
        ]
        sizes, length = (count + extra, most), 1 + 2 * most + count + extra
        found = run_routine(schedule, SoftSuppressionKernel(), inputs, sizes, length)
    else:
        keys = (scores > least).select(~rising_keys(scores), INT32_MAX)
        order = smallest_first(schedule, keys, count, INT32_MAX - 1)
        inputs = [edges, order, load(schedule.table(parts))]
        length = suppression_space(most, lanes)
        found = run_routine(schedule, SuppressionKernel(), inputs, (count, most), length)
    total, indices = part_of(schedule, found, 0), load(part_of(schedule, found, 1, (most, 1)))
    if soft_nms_sigma:
        final = load(part_of(schedule, found, 1 + most, (most, 1))).apply("bits", dtype="float32")
    else:
        is_chosen = load(positions((most,))) < load(total.broadcast((most,)))
        final = is_chosen.select(taken(schedule, scores, indices), 0)
    margins = [(0, max_output_size - most)]
    return [*(load(schedule.padded(x, margins, 0)) for x in (indices, final)), load(total)]


def _edges(schedule: CpuSchedule, boxes: Expression) -> Expression:
    """Return the rows of tops, lefts, bottoms and rights, from any two opposite corners."""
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
