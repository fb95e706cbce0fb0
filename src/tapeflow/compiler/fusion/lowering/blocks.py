"""Lowering of the kernels that move blocks of pixels."""

from typing import Any

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.striding import sliced
from tapeflow.compiler.fusion.rules import EVERY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Value
from tapeflow.kernels.blocks import Shuffle, depth_shuffle, to_batch_shuffle, to_space_shuffle


@lowering("DepthToSpace", EVERY)
def depth_to_space(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    return _shuffled(schedule, x, depth_shuffle(x.shape, **attrs))


@lowering("SpaceToBatchND", EVERY)
def space_to_batch_nd(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    margins, shuffle = to_batch_shuffle(x.shape, **attrs)
    return _shuffled(schedule, load(schedule.padded(x, margins, 0)), shuffle)


@lowering("BatchToSpaceND", EVERY)
def batch_to_space_nd(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    shuffle, cuts = to_space_shuffle(x.shape, **attrs)
    return sliced(schedule, _shuffled(schedule, x, shuffle), cuts)


def _shuffled(schedule: Schedule, x: Expression, shuffle: Shuffle) -> Expression:
    permuted = schedule.permuted(schedule.reshaped(x, shuffle.split), shuffle.order)
    return schedule.reshaped(permuted, shuffle.merged)
