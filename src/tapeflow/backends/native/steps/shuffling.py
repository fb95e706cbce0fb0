"""Choosing the tile of an elementwise stage whose last axis would waste the vector."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Operand
from tapeflow.backends.native.codegen.shuffling import ShufflingKernel, access_for
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import POSITION, View, merged_axes

# A stage of fewer cycles than this is not worth the longer code.
_LEAST_COST = 2000
# The estimates are rough, so the plain loop gives way only to a clear gain.
_CLEAR_GAIN = 1.3
# Cycles, for each operand, to find a row's address.
_ROW_COST = 3
# Cycles for each lane of a gather or a scatter.
_LANE_COST = 2
_TASK_ELEMENTS = 256


class _Axis(NamedTuple):
    size: int
    # One for each of the stage's views.
    strides: tuple[int, ...]


def shuffling_step(stage: Stage, binding: Binding, lanes: int) -> Step | None:
    """Return the stage as tiles that are shuffled in registers, if that beats a plain loop."""
    views = [*stage.stores, *loaded_views(stage.stores.values())]
    axes = [_Axis(*axis) for axis in merged_axes(stage.shape, [view.strides for view in views])]
    if binding.is_generic or not axes:
        return None
    trial = Binding(is_generic=False)
    work = trial.formula(list(stage.stores.values()), lambda x: trial.operand(x, 0, 0))[0].cost
    elements, single = math.prod(stage.shape), _Axis(1, (0,) * len(views))
    plain = _plain_cost(axes[-1], work, lanes) * elements
    choices = [
        (_tile_cost(views, along, across, work, lanes) * elements, along, across)
        for along in axes
        for across in (*axes, single)
        if along.size >= lanes and across is not along
    ]
    cost, along, across = min(choices, default=(math.inf, single, single))
    if plain < max(cost * _CLEAR_GAIN, _LEAST_COST):
        return None
    rows = [axis for axis in axes if axis is not along and axis is not across]

    def describe(view: View) -> Operand:
        index = views.index(view)
        starts = view.with_axes([(size, strides[index]) for size, strides in rows])
        return binding.operand(starts, len(rows), along.strides[index], [across.strides[index]])

    formula, results = binding.formula(list(stage.stores.values()), describe)
    epilogue = Epilogue(formula, tuple(zip(map(describe, stage.stores), results, strict=True)))
    width = min(across.size, lanes)
    run = max(_TASK_ELEMENTS // (width * lanes), 1)
    tasks = math.ceil(along.size / (lanes * run)) * math.ceil(across.size / width)
    kernel = ShufflingKernel(along.size, across.size, width, run, epilogue)
    return Step(kernel, binding.arguments, tasks * math.prod(row.size for row in rows), int(cost))


def _plain_cost(last: _Axis, work: int, lanes: int) -> float:
    """Return the cycles per element of a loop with its lanes along the last axis."""
    accesses = sum(1 if stride in (0, 1) else _LANE_COST * lanes for stride in last.strides)
    vectors = math.ceil(last.size / lanes)
    return (_ROW_COST * len(last.strides) + vectors * (work + accesses)) / last.size


def _tile_cost(views: Sequence[View], along: _Axis, across: _Axis, work: int, lanes: int) -> float:
    """Return the cycles per element of tiles with their lanes `along` an axis."""
    width = min(across.size, lanes)
    cycles = width * work
    for view, column, step in zip(views, along.strides, across.strides, strict=True):
        access = access_for(view.buffer.dtype, column, step, width, lanes)
        if access == "direct" or view.buffer.dtype == POSITION:
            cycles += width
        elif access == "packed":
            cycles += (width + 1) * abs(column)
        else:
            cycles += lanes * (lanes.bit_length() if access == "transposed" else _LANE_COST * width)
    tiles = math.ceil(along.size / lanes) * math.ceil(across.size / width)
    tasks = math.ceil(across.size / width)
    return (tiles * cycles + tasks * _ROW_COST * len(views)) / (along.size * across.size)
