"""Cutting a reduction with few outputs into parts, which threads share."""

import math

from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.reduction import reduced
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Reduction
from tapeflow.core.varying import divides, typical

# A reduction with few outputs is cut into parts of at least this many elements, which threads share
# and which fit in cache. The cut ignores the thread count, so the result never depends on that.
_PART_ELEMENTS = 16384
_FEW_OUTPUTS = 4096
# Outputs that each sum a stretch of memory are shared out as they are, unless they are this few.
_FEW_ROWS = 64
_MOST_PARTS = 256
# A product adds its terms one by one in float32. So many like ones leave it off by 0.03%.
DEEPEST_PART = 1 << 15


@reduced.register
def _in_parts(schedule: CpuSchedule, core: Reduction, rank: int) -> Expression:
    kind, source, divisor = core
    kept, depth = source.shape[:rank], source.shape[rank:]
    outer = next((axis for axis, size in enumerate(depth) if size > 1), None)
    is_along_rows = all(view.strides[-1] in (0, 1) for view in source.views())
    outputs, terms = typical(math.prod(kept)), typical(math.prod(depth))
    if outer is not None and outputs <= (_FEW_ROWS if is_along_rows else _FEW_OUTPUTS):
        most = min(outputs * terms // _PART_ELEMENTS, terms // 64, _MOST_PARTS)
        parts = largest_divisor(depth[outer], most)
        if parts > 1:
            cut = (*kept, parts, depth[outer] // parts, *depth[outer + 1 :])
            order = (rank, *range(rank), *range(rank + 1, len(cut)))
            source = source.with_views(
                tuple(cut[axis] for axis in order),
                lambda view: (view.reshaped(cut) or view).permuted(order),
            )
            partial = schedule.compute(
                Reduction(kind, source, divisor), (parts, *kept), source.dtype
            )
            return combine_parts(schedule, kind, partial)
    return schedule.compute(Reduction(kind, source, divisor), kept, source.dtype)


def combine_parts(schedule: Schedule, kind: str, parts: Expression) -> Expression:
    """Reduce the first axis of `parts`."""
    last = schedule.permuted(parts, (*range(1, len(parts.shape)), 0))
    return schedule.compute(Reduction(kind, last), parts.shape[1:], parts.dtype)


def largest_divisor(number: int, most: int) -> int:
    return next((n for n in range(min(typical(number), most), 1, -1) if divides(n, number)), 1)
