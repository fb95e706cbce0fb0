"""Choosing the register tiles of contraction and depthwise stages."""

import math
from collections.abc import Sequence

import numpy as np

from tapeflow.backends.native.codegen.contraction import ContractionKernel
from tapeflow.backends.native.codegen.deep_contraction import DeepContractionKernel
from tapeflow.backends.native.codegen.depthwise import DepthwiseKernel, Taps
from tapeflow.backends.native.codegen.operands import Columns
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.stages import Contraction, Depthwise, Stage
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.sweeps import Access, Sweep, epilogue_accesses
from tapeflow.backends.native.threads import get_num_threads
from tapeflow.backends.native.views import Buffer, View, merged_axes
from tapeflow.core.dtypes import Array

# Each row of a tile may need an address register of its own, and x86 has few.
_MOST_TILE_ROWS = 8
# Independent sums that keep two multiply-add units with a latency of 4 busy.
_SUMS_IN_FLIGHT = 8
# What may stay in a core's second-level cache beside the other operand.
_CACHED_BYTES = 256 * 1024
_CACHED_BATCH_BYTES = 640 * 1024
_LINE_ELEMENTS = 16
# A deep contraction's block, with a line of `a` for each term, fits the first-level cache, and its
# group's sums fit on any thread's stack. Chosen on the filter gradients of 3×3 convolutions.
_BLOCK_BYTES, _GROUP_BYTES = 20 * 1024, 64 * 1024
_LEAST_DEPTH, _LEAST_DEEP_STRIDE, _FEWEST_GROUPED = 256, 16, 8
_MOST_GROUPED, _TASKS_PER_THREAD = 64, 4
_CHANNEL_BLOCK = 256
_TALLEST_PAIRED_FILTER = 5


def contraction_step(stage: Stage, core: Contraction, binding: Binding, target: Target) -> Step:
    a, b, depth_rank = core
    row_rank, batch_rank = len(stage.shape) - 1, len(b.shape) - depth_rank - 1
    rows, columns = math.prod(stage.shape[batch_rank:-1]), stage.shape[-1]
    tile_rows, tile_vectors = _tile(rows, columns, target, binding.is_generic)
    width = tile_vectors * target.lanes
    is_packed = b.buffer.contents is not None
    if not is_packed and not binding.is_generic and _is_deep(core, rows // tile_rows):
        return _deep_step(stage, core, binding, (tile_rows, tile_vectors), width)
    b, panel_stride = _packed(b, batch_rank, width) if is_packed else (b, width)
    depth = merged_axes(a.shape[row_rank:], [a.strides[row_rank:], b.strides[batch_rank:-1]])
    terms = math.prod(a.shape[row_rank:])
    tiles = math.ceil(rows / tile_rows)
    panels_outermost = columns > rows or terms * columns * 4 > _CACHED_BYTES
    # Where each row holds all its batches, going through those first reads `a` in order.
    batches = math.prod(stage.shape[:batch_rank])
    is_interleaved = (batch_rank, row_rank) == (1, 2) and 0 < a.strides[0] < a.strides[1]
    is_interleaved &= batches * terms * columns * 4 <= _CACHED_BATCH_BYTES
    panels_outermost &= not is_interleaved
    # A network's weights come from main memory. The tiles of a panel share out fetching the next.
    prefetch_step = math.ceil(width / tiles) if is_packed and panels_outermost else 0
    kernel = ContractionKernel(
        a=binding.operand(a, row_rank, 0, [steps[0] for _, steps in depth]),
        b=binding.operand(b, batch_rank, 1, [steps[1] for _, steps in depth]),
        rows=binding.size(rows),
        columns=binding.size(columns),
        depth=tuple(binding.size(extent) for extent, _ in depth),
        tile_rows=tile_rows,
        tile_vectors=tile_vectors,
        panel_stride=panel_stride,
        is_packed=is_packed,
        panels_outermost=panels_outermost,
        inner_batches=binding.size(batches) if is_interleaved else 1,
        prefetch_step=prefetch_step if prefetch_step <= _LINE_ELEMENTS else 0,
        epilogue=binding.epilogue(stage, row_rank, row_rank),
    )
    panels = math.ceil(columns / width)
    tasks = batches * tiles * panels
    cost = tasks * tile_rows * tile_vectors * (terms // 2 + kernel.epilogue.formula.cost)
    accesses = [Access(a, row_rank), Access(b, batch_rank), *epilogue_accesses(stage, row_rank)]
    if is_interleaved:
        by_row = [
            access._replace(view=access.view.permuted((1, 0, 2)), rank=1) for access in accesses
        ]
        by_row[1] = Access(b, 0)
        sweep = Sweep(rows, rows, tile_rows, batches * panels, by_row)
    elif panels_outermost and panels > 1:
        sweep = Sweep(batches * rows, rows, rows, tiles * panels, accesses)
    else:
        sweep = Sweep(batches * rows, rows, tile_rows, panels, accesses)
    return Step(kernel, binding.arguments, tasks, cost, sweep=sweep)


def _is_deep(core: Contraction, tiles: int) -> bool:
    """Whether each step of a long depth reads `a` from another cache line, for many tiles."""
    depth, rows = core.a.axes[-core.depth_rank :], core.a.axes[: -core.depth_rank]
    is_strided = rows[-1][1] == 1 and abs(depth[-1][1]) >= _LEAST_DEEP_STRIDE
    return (
        is_strided and tiles >= _FEWEST_GROUPED and math.prod(n for n, _ in depth) >= _LEAST_DEPTH
    )


def _deep_step(
    stage: Stage, core: Contraction, binding: Binding, tile: tuple[int, int], width: int
) -> Step:
    a, b, depth_rank = core
    row_rank, batch_rank = len(stage.shape) - 1, len(b.shape) - depth_rank - 1
    rows, columns = math.prod(stage.shape[batch_rank:-1]), stage.shape[-1]
    depth = merged_axes(a.shape[row_rank:], [a.strides[row_rank:], b.strides[batch_rank:-1]])
    tiles, terms = math.ceil(rows / tile[0]), math.prod(a.shape[row_rank:])
    batches, panels = math.prod(stage.shape[:batch_rank]), math.ceil(columns / width)
    shared = max(
        tiles * batches * panels // (_TASKS_PER_THREAD * get_num_threads()), _FEWEST_GROUPED
    )
    most = min(shared, _GROUP_BYTES // (tile[0] * width * 4), _MOST_GROUPED)
    group = math.ceil(tiles / math.ceil(tiles / most))
    kernel = DeepContractionKernel(
        a=binding.operand(a, row_rank, 0, [steps[0] for _, steps in depth]),
        b=binding.operand(b, batch_rank, 1, [steps[1] for _, steps in depth]),
        rows=rows,
        columns=columns,
        depth=tuple(extent for extent, _ in depth),
        tile_rows=tile[0],
        tile_vectors=tile[1],
        group=group,
        block=math.ceil(terms / math.ceil(terms / max(_BLOCK_BYTES // (width * 4 + 64), 1))),
        epilogue=binding.epilogue(stage, row_rank, row_rank),
    )
    tasks = math.ceil(tiles / group) * panels
    cost = batches * tiles * panels * math.prod(tile) * (terms // 2 + kernel.epilogue.formula.cost)
    accesses = [Access(a, row_rank), Access(b, batch_rank), *epilogue_accesses(stage, row_rank)]
    sweep = Sweep(batches * rows, rows, rows, tasks, accesses)
    return Step(kernel, binding.arguments, batches * tasks, cost, sweep=sweep)


def depthwise_step(stage: Stage, core: Depthwise, binding: Binding, target: Target) -> Step:
    image, weights, (down, across) = core
    batch, height, width, channels = stage.shape
    batch_stride, row_stride, pixel_stride, _ = image.strides
    strides = (batch_stride, row_stride * down.stride, pixel_stride * across.stride)
    origins = image.with_axes(list(zip(stage.shape[:3], strides, strict=True)))
    # Two rows of outputs share most of their inputs, if the registers hold both and their weights.
    paired = (target.registers - 1) // 2 - across.taps
    is_dense = (down.stride, down.dilation) == (1, 1) and 1 < down.taps <= _TALLEST_PAIRED_FILTER
    rows = 2 if is_dense and height > 1 and paired >= 4 and not binding.is_generic else 1
    most = min(_MOST_TILE_ROWS, paired) if rows == 2 else _MOST_TILE_ROWS
    pixels = min(
        _row_choices(min(width, most), binding.is_generic),
        key=lambda count: math.ceil(width / count) * (count + 2),
    )
    depth = (row_stride, pixel_stride)
    kernel = DepthwiseKernel(
        image=binding.operand(origins, 3, column_stride(image, 3), depth),
        weights=binding.operand(weights, 0, column_stride(weights, 2), weights.strides[:2]),
        height=binding.size(height),
        width=binding.size(width),
        channels=Columns(binding.size(channels), _CHANNEL_BLOCK),
        down=Taps(down.taps, down.stride, down.dilation),
        across=Taps(across.taps, across.stride, across.dilation),
        tile_rows=rows,
        tile_pixels=pixels,
        epilogue=binding.epilogue(stage, 3, 3),
    )
    taps = [
        (down.taps, row_stride * down.dilation),
        (across.taps, pixel_stride * across.dilation),
        image.axes[3],
    ]
    reads = [Access(origins.with_axes([*origins.axes, *taps]), 3), Access(weights, 0)]
    blocks, accesses = math.ceil(channels / _CHANNEL_BLOCK), reads + epilogue_accesses(stage, 3)
    if rows == 1:
        sweep = Sweep(batch * height * width, width, pixels, blocks, accesses)
    else:
        tasks = math.ceil(width / pixels) * blocks
        sweep = Sweep(batch * height * width, height * width, rows * width, tasks, accesses)
    vectors = batch * height * width * math.ceil(channels / target.lanes)
    cost = vectors * (down.taps * across.taps + kernel.epilogue.formula.cost)
    return Step(kernel, binding.arguments, sweep.tiles * sweep.tasks, cost, sweep=sweep)


def _tile(rows: int, columns: int, target: Target, is_generic: bool) -> tuple[int, int]:
    """Return the tile, as rows and vectors, that takes the fewest cycles per step of the depth.

    A tile needs a register for each sum and each vector of `b`, and one for a value of `a`. On
    AVX2, 6 rows by 2 vectors fill 15 of the 16; on AVX-512, 6 by 4 fill 29 of the 32.
    """
    vectors = math.ceil(columns / target.lanes)

    def half_cycles(tile_rows: int, tile_vectors: int) -> float:
        def panel(count: int) -> float:
            loads = tile_rows + 2 * count
            return max(tile_rows * count, loads, _SUMS_IN_FLIGHT) + 1 + loads / 4

        whole, rest = divmod(vectors, tile_vectors)
        edge = panel(tile_vectors if is_generic else rest) if rest else 0
        return math.ceil(rows / tile_rows) * (whole * panel(tile_vectors) + edge)

    tiles = []
    for count in range(1, min(vectors, 4 if is_generic else _SUMS_IN_FLIGHT) + 1):
        most = min(rows, _MOST_TILE_ROWS, (target.registers - 1) // count - 1)
        tiles += [(choice, count) for choice in _row_choices(most, is_generic, rows)]
    return min(tiles, key=lambda tile: half_cycles(*tile))


def _row_choices(most: int, is_generic: bool, rows: int | None = None) -> Sequence[int]:
    """Generic code is compiled for few tile heights, so that few image sizes need a new one."""
    if not is_generic or most == 0:
        return range(most, 0, -1)
    is_limited_by_rows = rows is None or most == rows
    return [1 << (most.bit_length() - 1) if is_limited_by_rows else most]


def _packed(b: View, batch_rank: int, width: int) -> tuple[View, int]:
    """Lay weights out as (batch, panel, depth, width), the order in which tiles read them.

    Returns the first panel, and the distance to the next.
    """
    batch, depth, columns = b.shape[:batch_rank], b.shape[batch_rank:-1], b.shape[-1]
    panels = math.ceil(columns / width)

    def pack(weights: Sequence[Array]) -> Array:
        matrix = b.elements(weights)
        if columns % width:
            matrix = np.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, -columns % width)])
        return np.moveaxis(matrix.reshape(*batch, *depth, panels, width), -2, batch_rank)

    whole = Buffer((*batch, panels, *depth, width), "float32", contents=pack).whole()
    axes = whole.axes
    _, panel_stride = axes.pop(batch_rank)
    return whole.with_axes(axes), panel_stride
