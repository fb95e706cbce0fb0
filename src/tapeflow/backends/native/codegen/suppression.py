"""The kernels for non-max suppression, which compare one box with a vector of others.

Boxes come as four rows of edges: top, left, bottom and right. The output starts with the count of
boxes chosen, and then has `most` positions, of which those not used are 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.routines import (
    arguments,
    fill,
    get,
    holds,
    lane_numbers,
    put,
)
from tapeflow.backends.native.codegen.values import Index, Vector
from tapeflow.compiler.fusion.maths.elementary import exp
from tapeflow.core.dtypes import INT32_MAX, Array


def limit_in_parts(limit: float) -> Array:
    """Return the three float32 values whose sum is a float64."""
    parts = np.zeros(3, np.float32)
    for place in range(len(parts)):
        parts[place] = limit - parts.sum(dtype=np.float64)
    return parts


def suppression_space(most: int, lanes: int) -> int:
    """Return the size of `SuppressionKernel`'s output, which ends with the kept boxes' edges."""
    return 1 + most + 4 * (most + lanes)


@dataclass(frozen=True)
class SuppressionKernel:
    """Keeps up to `most` of `count` boxes. `order` has the number of candidates, and then them."""

    def emit(self, k: Builder) -> None:
        dtypes = ["float32", "int32", "float32", "int32"]
        (edges, order, parts, out), (count, most) = arguments(k, dtypes, 2)
        limit, capacity = _limit(parts), most + k.lanes
        kept = Pointer(k, (out + most + 1).name, "float32")
        fill(out, most + 1, 0)
        for side in k.loop(0, 4):
            # NaN touches nothing.
            fill(kept + side * capacity, most, math.nan)
        total, full = k.index_variable(0), k.label()
        for turn in k.loop(0, order.index()):
            position, found, dropped = (order + turn + 1).index(), total.value, k.label()
            k.jump_if(k.test(found, "==", most), full)
            box = [get(edges + (count * side + position)) for side in range(4)]
            for start in k.loop(0, found, k.lanes):
                others = [(kept + (capacity * side + start)).load() for side in range(4)]
                touches = _touches(box, others)
                with k.when(k.any_lane(touches)):
                    overlaps = _overlap(box, others).compare(">=", limit)
                    k.jump_if(k.any_lane(touches & overlaps), dropped)
            for side, edge in enumerate(box):
                put(kept + (capacity * side + found), edge)
            (out + found + 1).store_index(position)
            total.value = found + 1
            k.place(dropped)
        k.place(full)
        out.store_index(total.value)


@dataclass(frozen=True)
class SoftSuppressionKernel:
    """Picks the best box and lowers its neighbours' scores, `most` times.

    `count` is a multiple of the lanes. `settings` has the limit's parts, the least score and the
    factor of the exponent. After the positions, the output has their scores and then `count` more.
    """

    def emit(self, k: Builder) -> None:
        dtypes = ["float32", "float32", "float32", "int32"]
        (edges, given, settings, out), (count, most) = arguments(k, dtypes, 2)
        limit, least, factor = _limit(settings), get(settings + 3), get(settings + 4)
        final = Pointer(k, (out + most + 1).name, "float32")
        scores, done = final + most, k.label()
        fill(out, most * 2 + 1, 0)
        for start in k.loop(0, count, k.lanes):
            (scores + start).store((given + start).load())
        for turn in k.loop(0, most):
            best, score = _best(k, scores, count)
            k.jump_if(holds(~(score > least)), done)
            out.store_index(turn + 1)
            (out + turn + 1).store_index(best)
            put(final + turn, score)
            put(scores + best, k.constant(-math.inf))
            box = [get(edges + (count * side + best)) for side in range(4)]
            for start in k.loop(0, count, k.lanes):
                others = [(edges + (count * side + start)).load() for side in range(4)]
                old = (scores + start).load()
                touches = _touches(box, others) & (old > least)
                with k.when(k.any_lane(touches)):
                    overlap = _overlap(box, others)
                    lowered = old * exp((overlap * overlap).to("float32") * factor)
                    new = (overlap < limit).select(lowered, k.constant(-math.inf))
                    (scores + start).store(touches.select(new, old))
        k.place(done)


def _best(k: Builder, scores: Pointer, count: int | Index) -> tuple[Index, Vector]:
    """Return the first of the largest scores, and its position. NaN never is."""
    highest, firsts = k.variable(k.constant(-math.inf)), k.variable(k.constant(0, "int32"))
    for start in k.loop(0, count, k.lanes):
        seen = (scores + start).load()
        is_higher = seen > highest.value
        highest.value = is_higher.select(seen, highest.value)
        firsts.value = is_higher.select(lane_numbers(k) + k.spread(start), firsts.value)
    score = highest.value.across_lanes(Vector.at_least)
    first = highest.value.compare("==", score).select(firsts.value, k.constant(INT32_MAX, "int32"))
    first = first.across_lanes(Vector.at_most)
    return k.from_int32(k.emit(f"extractelement {first}, i32 0")), score


def _limit(parts: Pointer) -> Vector:
    high, middle, low = (get(parts + place).to("float64") for place in range(3))
    return high + middle + low


def _touches(box: list[Vector], others: list[Vector]) -> Vector:
    return (box[0] < others[2]) & (box[2] > others[0]) & (box[1] < others[3]) & (box[3] > others[1])


def _overlap(box: list[Vector], others: list[Vector]) -> Vector:
    """Return the intersection over union of boxes that touch, in double precision."""
    starts = [a.at_least(b) for a, b in zip(box[:2], others[:2], strict=True)]
    ends = [a.at_most(b) for a, b in zip(box[2:], others[2:], strict=True)]
    shared = _area([*starts, *ends])
    union = _area(box) + _area(others) - shared
    return (union > 0).select(shared / union, union.like(0))


def _area(edges: list[Vector]) -> Vector:
    top, left, bottom, right = (edge.to("float64") for edge in edges)
    return (bottom - top) * (right - left)
