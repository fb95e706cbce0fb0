"""Choosing the loops of the stages with no register tile: elementwise, lookups and sums."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tapeflow.backends.native.codegen.elementwise import ElementwiseKernel
from tapeflow.backends.native.codegen.lookup import LookupKernel, PickOperands
from tapeflow.backends.native.codegen.operands import Columns, Operand
from tapeflow.backends.native.codegen.reduction import (
    ColumnReductionKernel,
    Fold,
    RowReductionKernel,
)
from tapeflow.backends.native.codegen.segments import LinkingKernel, SegmentSumKernel
from tapeflow.backends.native.stages import Linking, SegmentSum
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.backends.native.steps.shuffling import shuffling_step
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.stages import Lookup, Reduction, Stage
from tapeflow.compiler.fusion.views import View, merged_axes
from tapeflow.core.dtypes import Shape
from tapeflow.core.varying import divides, typical, varies

# Elements in a task: enough to hide the cost of finding its addresses.
_TASK_ELEMENTS = 2048
# Cycles to move a vector to or from the second-level cache.
_ACCESS_COST = 3
# Four totals in double precision take 8 registers, which leaves room for a short formula.
_ABREAST, _ABREAST_DEPTH, _ABREAST_COST = 4, 32, 12
# Threads can share even a few wide segments.
_SEGMENT_BLOCK = 256
# Cycles to follow a link and add a vector.
_LINK_COST = 6


class _Split(NamedTuple):
    """The first `row_rank` axes are rows. The rest, which all views walk evenly, are columns."""

    row_rank: int
    column_axis: int | None
    columns: int


def elementwise_step(stage: Stage, binding: Binding, lanes: int) -> Step:
    if (step := shuffling_step(stage, binding, lanes)) is not None:
        return step
    split = _split(stage.shape, _epilogue_views(stage))
    epilogue = binding.epilogue(stage, split.row_rank, split.column_axis)
    kernel = ElementwiseKernel(Columns(binding.size(split.columns), _TASK_ELEMENTS), epilogue)
    return _row_step(stage, kernel, binding, split.columns, lanes)


def lookup_step(stage: Stage, core: Lookup, binding: Binding, lanes: int) -> Step:
    split = _split(stage.shape, [core.origins, *core.tables, *_epilogue_views(stage)])

    def describe(view: View) -> Operand:
        return binding.operand(view, split.row_rank, column_stride(view, split.column_axis))

    picks = tuple(
        PickOperands(tuple(map(describe, offsets)), None if share is None else describe(share))
        for offsets, share in core.picks
    )
    columns = Columns(binding.size(split.columns), _TASK_ELEMENTS)
    epilogue = binding.epilogue(stage, split.row_rank, split.column_axis)
    kernel = LookupKernel(describe(core.origins), picks, columns, epilogue)
    is_gathered = any(pick.offsets[0].column for pick in picks)
    loads = math.prod(len(pick.offsets) for pick in picks) * (lanes if is_gathered else 1)
    reads = [Access(core.source, 0), *(Access(view, len(stage.shape)) for view in core.tables)]
    return _row_step(stage, kernel, binding, split.columns, lanes, loads + _ACCESS_COST, reads)


def _row_step(
    stage: Stage,
    kernel: ElementwiseKernel | LookupKernel,
    binding: Binding,
    columns: int,
    lanes: int,
    core_cost: int = 0,
    core_reads: Sequence[Access] = (),
) -> Step:
    """Return the step of a kernel whose tasks are blocks of one row."""
    epilogue, elements = kernel.epilogue, math.prod(stage.shape)
    per_vector = core_cost + epilogue.formula.cost + _ACCESS_COST * len(epilogue.operands)
    cost = elements // columns * math.ceil(columns / lanes) * per_vector
    accesses = [*core_reads, *epilogue_accesses(stage, len(stage.shape))]
    footprint = Footprint(elements, columns, _TASK_ELEMENTS, 1, accesses)
    return Step(kernel, binding.arguments, footprint.tiles, cost, footprint=footprint)


def reduction_step(stage: Stage, core: Reduction, binding: Binding, lanes: int) -> Step:
    rank, sources = len(stage.shape), loaded_views([core.source])
    depth = merged_axes(core.source.shape[rank:], [view.strides[rank:] for view in sources])
    depth = depth or [(1, (0,) * len(sources))]
    split = _split(stage.shape, [*sources, *_epilogue_views(stage)])
    across = [column_stride(view, split.column_axis) for view in sources]
    is_along = _vector_cost(depth[-1][0], depth[-1][1], lanes) < _vector_cost(
        split.columns, across, lanes
    )

    def describe(view: View) -> Operand:
        strides = [steps[sources.index(view)] for _, steps in depth]
        return binding.operand(
            view, split.row_rank, column_stride(view, split.column_axis), strides
        )

    source, _ = binding.formula([core.source], describe)
    extents = tuple(binding.size(extent) for extent, _ in depth)
    fold = Fold(core.kind, source, extents, 1 if core.divisor == 1 else binding.size(core.divisor))
    epilogue = binding.epilogue(stage, split.row_rank, split.column_axis)
    rows, terms = math.prod(stage.shape[: split.row_rank]), math.prod(size for size, _ in depth)
    per_vector = source.cost + _ACCESS_COST * (len(sources) + 1)
    accesses = [*(Access(view, rank) for view in sources), *epilogue_accesses(stage, rank)]
    kernel: RowReductionKernel | ColumnReductionKernel
    is_deep = typical(terms) * lanes >= _TASK_ELEMENTS
    if is_along:
        block = lanes if typical(terms) <= _TASK_ELEMENTS else 1
        kernel = RowReductionKernel(fold, Columns(binding.size(split.columns), block), epilogue)
        cost = rows * split.columns * (math.ceil(terms / lanes) + 2) * per_vector
    else:
        # Several cache lines of each row at once, which memory delivers faster than one.
        is_abreast = (
            typical(terms) >= _ABREAST_DEPTH
            and divides(_ABREAST * lanes, split.columns)
            and source.cost <= _ABREAST_COST
            and binding.knows(split.columns)
        )
        # Few sizes, so that generic code does not multiply. A deep sum needs no wide block.
        block = lanes * (_ABREAST if is_abreast else 1 if is_deep else 16)
        columns = Columns(binding.size(split.columns), block)
        kernel = ColumnReductionKernel(fold, columns, epilogue, is_abreast)
        cost = rows * math.ceil(split.columns / lanes) * terms * per_vector
    footprint = Footprint(rows * split.columns, split.columns, block, 1, accesses)
    return Step(kernel, binding.arguments, footprint.tiles, cost, footprint=footprint)


def linking_step(stage: Stage, core: Linking, binding: Binding) -> Step:
    (links,), (rows,) = stage.stores, core.ids.shape
    operands = binding.operand(core.ids, 1, 0), binding.operand(links, 0, 1)
    kernel = LinkingKernel(*operands, binding.size(rows), binding.size(stage.shape[0] - rows))
    return Step(kernel, binding.arguments, 1, rows)


def segment_sum_step(stage: Stage, core: SegmentSum, binding: Binding, lanes: int) -> Step:
    segments, width = stage.shape
    kernel = SegmentSumKernel(
        rows=binding.operand(core.rows, 1, column_stride(core.rows, 1)),
        links=binding.operand(core.links, 0, 1),
        segments=binding.size(segments),
        columns=Columns(binding.size(width), _SEGMENT_BLOCK),
        epilogue=binding.epilogue(stage, 1, 1),
    )
    per_vector = core.rows.shape[0] * _LINK_COST + segments * (kernel.epilogue.formula.cost + 3)
    tasks = segments * math.ceil(width / _SEGMENT_BLOCK)
    return Step(kernel, binding.arguments, tasks, math.ceil(width / lanes) * per_vector)


def _epilogue_views(stage: Stage) -> list[View]:
    return [*stage.stores, *loaded_views(stage.stores.values())]


def _split(shape: Shape, views: Sequence[View]) -> _Split:
    axes = merged_axes(shape, [view.strides for view in views])
    if not axes:
        return _Split(len(shape), None, 1)
    columns = axes[-1][0]
    row_rank = max(axis for axis in range(len(shape)) if math.prod(shape[axis:]) == columns)
    return _Split(row_rank, max(axis for axis, size in enumerate(shape) if size != 1), columns)


def _vector_cost(length: int, strides: Sequence[int], lanes: int) -> float:
    """Return the cost per element of running lanes along an axis. A gather costs one per lane."""
    loads = sum(1 if stride in (0, 1) else lanes for stride in strides)
    return (1 + loads) / (lanes if varies(length) else min(length, lanes))
