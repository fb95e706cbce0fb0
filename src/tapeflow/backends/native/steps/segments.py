"""Describing the two stages of a sum into segments."""

import math

from tapeflow.backends.native.codegen.operands import Columns
from tapeflow.backends.native.codegen.segments import LinkingKernel, SegmentSumKernel
from tapeflow.backends.native.stages import Linking, SegmentSum, Stage
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride

# Threads can share even a few wide segments.
_BLOCK = 256
# Cycles to follow a link and add a vector.
_TERM_COST = 6


def linking_step(stage: Stage, core: Linking, binding: Binding) -> Step:
    (links,), (rows,) = stage.stores, core.ids.shape
    operands = binding.operand(core.ids, 1, 0), binding.operand(links, 0, 1)
    return Step(LinkingKernel(*operands, rows, stage.shape[0] - rows), binding.arguments, 1, rows)


def segment_sum_step(stage: Stage, core: SegmentSum, binding: Binding, lanes: int) -> Step:
    segments, width = stage.shape
    kernel = SegmentSumKernel(
        rows=binding.operand(core.rows, 1, column_stride(core.rows, 1)),
        links=binding.operand(core.links, 0, 1),
        segments=segments,
        columns=Columns(width, _BLOCK),
        epilogue=binding.epilogue(stage, 1, 1),
    )
    per_vector = core.rows.shape[0] * _TERM_COST + segments * (kernel.epilogue.formula.cost + 3)
    tasks = segments * math.ceil(width / _BLOCK)
    return Step(kernel, binding.arguments, tasks, math.ceil(width / lanes) * per_vector)
