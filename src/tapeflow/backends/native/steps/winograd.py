"""Describing the transforms of a Winograd convolution."""

import math

from tapeflow.backends.native.codegen.operands import Columns, Operand
from tapeflow.backends.native.codegen.winograd import TileOutputKernel, TransformKernel
from tapeflow.backends.native.stages import TileOutput, Transform
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import View

# A tile's pixels for this many channels wait for the epilogue in the first-level cache.
_CHANNEL_BLOCK = 128
_POINT_COST = 5


def transform_step(stage: Stage, core: Transform, binding: Binding, lanes: int) -> Step:
    (target,), rank = stage.stores, len(stage.shape) - 3
    channels = Columns(binding.size(stage.shape[-1]), _CHANNEL_BLOCK)
    kernel = TransformKernel(
        _patches(binding, core.source), _patches(binding, target), channels, core.matrix
    )
    accesses = [Access(core.source, rank), Access(target, rank, is_store=True)]
    return _step(kernel, binding, target, accesses, lanes)


def tile_output_step(stage: Stage, core: TileOutput, binding: Binding, lanes: int) -> Step:
    products, patches, weights, matrix = core
    (_, height, width, outputs), side = stage.shape, len(matrix)
    kernel = TileOutputKernel(
        products=_patches(binding, products),
        patches=binding.operand(patches, 3, 0, patches.strides[3:]),
        weights=binding.operand(weights, 0, column_stride(weights, 3), weights.strides[:3]),
        height=height,
        width=width,
        depth=weights.shape[2],
        channels=Columns(outputs, _CHANNEL_BLOCK),
        matrix=matrix,
        epilogue=binding.epilogue(stage, 3, 3),
    )

    def by_tile(view: View) -> View:
        batch, (_, down), (_, across), channels = view.axes
        tiles = zip(products.shape[1:3], (down * side, across * side), strict=True)
        return view.with_axes([batch, *tiles, (side, down), (side, across), channels])

    accesses = [Access(products, 3), Access(patches, 3)]
    # Constant weights are in place before any step runs, and these take no space in the cache.
    accesses += [] if weights.buffer.constant else [Access(weights, 0)]
    accesses += [a._replace(view=by_tile(a.view)) for a in epilogue_accesses(stage, 3)]
    return _step(kernel, binding, products, accesses, lanes)


def _patches(binding: Binding, view: View) -> Operand:
    rank = len(view.shape) - 3
    return binding.operand(view, rank, column_stride(view, rank + 2), view.strides[rank:-1])


def _step(
    kernel: TransformKernel | TileOutputKernel,
    binding: Binding,
    points: View,
    accesses: list[Access],
    lanes: int,
) -> Step:
    tiles, channels = math.prod(points.shape[:-3]), points.shape[-1]
    blocks = math.ceil(channels / _CHANNEL_BLOCK)
    cost = math.prod(points.shape[:-1]) * math.ceil(channels / lanes) * _POINT_COST
    footprint = Footprint(tiles, tiles, 1, blocks, accesses)
    return Step(kernel, binding.arguments, tiles * blocks, cost, footprint=footprint)
