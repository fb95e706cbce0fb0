"""Non-max suppression on a CPU."""

import math

import numpy as np

from tapeflow.backends.native.codegen.suppression import (
    SoftSuppressionKernel,
    SuppressionKernel,
    limit_in_parts,
    suppression_space,
)
from tapeflow.backends.native.lowering.routines import part_of, run_routine
from tapeflow.backends.native.lowering.sorting import smallest_first
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.suppression import Contest, greedily_kept, softly_kept
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import INT32_MAX


@greedily_kept.register
def _greedily_kept(
    schedule: CpuSchedule, contest: Contest, keys: Expression
) -> tuple[View, Expression]:
    (count,), most = keys.shape, contest.most
    order = smallest_first(schedule, keys, count, INT32_MAX - 1)
    inputs = [contest.edges, order, load(schedule.table(limit_in_parts(contest.limit)))]
    length = suppression_space(most, schedule.target.lanes)
    found = run_routine(schedule, SuppressionKernel(), inputs, (count, most), length)
    return part_of(schedule, found, 0), load(part_of(schedule, found, 1, (most, 1)))


@softly_kept.register
def _softly_kept(
    schedule: CpuSchedule, contest: Contest, factor: float
) -> tuple[View, Expression, Expression]:
    (count,), most = contest.scores.shape, contest.most
    extra = -count % schedule.target.lanes
    settings = np.array([*limit_in_parts(contest.limit), contest.least, factor], np.float32)
    inputs = [
        load(schedule.padded(contest.edges, [(0, 0), (0, extra)], 0)),
        load(schedule.padded(contest.scores, [(0, extra)], -math.inf)),
        load(schedule.table(settings)),
    ]
    sizes, length = (count + extra, most), 1 + 2 * most + count + extra
    found = run_routine(schedule, SoftSuppressionKernel(), inputs, sizes, length)
    indices, bits = (load(part_of(schedule, found, start, (most, 1))) for start in (1, 1 + most))
    return part_of(schedule, found, 0), indices, bits.apply("bits", dtype="float32")
