"""Lowering of gathers.

An index that is out of range reads the first element instead: see `index_checks`.
"""

import math
from collections.abc import Sequence
from functools import singledispatch

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.index_checks import checked_indices, checked_offsets, refuse
from tapeflow.compiler.fusion.lowering.striding import sliced
from tapeflow.compiler.fusion.rules import EVERY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Lookup, Pick
from tapeflow.compiler.fusion.views import View, positions
from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.graph import Node, Value
from tapeflow.kernels.gathering import gather_axes
from tapeflow.kernels.slicing import CutShortError

_WHOLE = slice(None)


def fits_offsets(node: Node) -> bool:
    """Whether an int32 can reach every element of the inputs."""
    return all(value.size <= INT32_MAX for value in node.inputs.values())


def lookup_source(schedule: Schedule, x: Expression) -> View:
    """Return `x` in memory, where no offset within it overflows."""
    view = schedule.view(x)
    return view if math.prod(view.buffer.shape) <= INT32_MAX else schedule.copy(x)


def _has_plain_indices(node: Node) -> bool:
    return node.inputs["indices"].dtype == "int32" and fits_offsets(node)


@lowering("GatherV2", EVERY, _has_plain_indices)
def gather(
    schedule: Schedule,
    out: Value,
    x: Expression,
    indices: Expression,
    *,
    axis: int = 0,
    batch_dims: int = 0,
) -> Expression:
    axis, shared = gather_axes(x.shape, indices.shape, axis, batch_dims)
    if indices.op == "constant" and out.size * x.shape[axis] == math.prod(x.shape):
        index = int(indices.value)
        if 0 <= index < x.shape[axis]:
            part = sliced(schedule, x, [*[_WHOLE] * axis, slice(index, index + 1)])
            return schedule.reshaped(part, out.shape)
    safe = checked_indices(schedule, indices, x.shape[axis], "gather: index")
    return taken(schedule, x, safe, axis, shared)


@singledispatch
def taken(
    schedule: Schedule, x: Expression, indices: Expression, axis: int = 0, shared: int = 0
) -> Expression:
    """Gather at indices that are in range. The first `shared` axes are those of both."""
    return looked_up(schedule, lookup_source(schedule, x), indices, axis, shared)


def looked_up(
    schedule: Schedule, source: View, indices: Expression, axis: int, shared: int
) -> Expression:
    offsets = schedule.copy(indices * source.strides[axis])
    before, wanted, after = source.axes[:axis], offsets.axes[shared:], source.axes[axis + 1 :]
    origins = source.with_axes([*before, *_repeated(wanted), *after])
    spread = [*offsets.axes[:shared], *_repeated(before[shared:]), *wanted, *_repeated(after)]
    core = Lookup(source, origins, (Pick((offsets.with_axes(spread),)),))
    return schedule.compute(core, origins.shape, load(source).dtype)


@lowering("GatherNd", EVERY, _has_plain_indices)
def gather_nd(
    schedule: Schedule, out: Value, params: Expression, indices: Expression
) -> Expression:
    source, depth = lookup_source(schedule, params), indices.shape[-1]
    is_inside, found = checked_offsets(
        schedule, "gather_nd", schedule.materialized(indices), source.shape[:depth], source.strides
    )
    offsets = schedule.copy(is_inside.select(found, 0))
    wanted = offsets.axes
    origins = source.with_axes([*_repeated(wanted), *source.axes[depth:]])
    spread = offsets.with_axes([*offsets.axes, *_repeated(source.axes[depth:])])
    return schedule.compute(Lookup(source, origins, (Pick((spread,)),)), out.shape, out.dtype)


@lowering("SliceStart", ("int32",))
def slice_start(
    schedule: Schedule, out: Value, start: Expression, *, span: int, size: int
) -> Expression:
    start = schedule.materialized(start)
    # A slice that starts from the end must stop before 0, which would mean the front.
    fits = ((start >= 0) & (start <= size - span)) | ((start >= -size) & (start < -span))
    twice = schedule.broadcast(schedule.reshaped(start, (*out.shape, 1)), (*out.shape, 2))
    bounds = twice + load(positions((2,)).broadcast(twice.shape)) * span
    message = f"a slice {{0}}:{{1}} that does not fit in an axis of size {size}"
    refuse(schedule, ~fits, bounds, message, CutShortError.__name__)
    return fits.select((start < 0).select(start + size, start), 0)


def _repeated(axes: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(size, 0) for size, _ in axes]
