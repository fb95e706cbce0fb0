"""Describing a depthwise stage, and what its tiles touch."""

import math

from tapeflow.backends.native.codegen.depthwise import DepthwiseKernel, Taps
from tapeflow.backends.native.codegen.operands import Columns
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.steps.binding import Binding, Step, column_stride
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.backends.native.steps.tile_shapes import depthwise_tile
from tapeflow.compiler.fusion.stages import Depthwise, Stage

_CHANNEL_BLOCK = 256


def depthwise_step(stage: Stage, core: Depthwise, binding: Binding, target: Target) -> Step:
    image, weights, (down, across) = core
    batch, height, width, channels = stage.shape
    batch_stride, row_stride, pixel_stride, _ = image.strides
    strides = (batch_stride, row_stride * down.stride, pixel_stride * across.stride)
    origins = image.with_axes(list(zip(stage.shape[:3], strides, strict=True)))
    rows, pixels = depthwise_tile(core, target, not binding.knows(height, width))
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
        footprint = Footprint(batch * height * width, width, pixels, blocks, accesses)
    else:
        tasks = math.ceil(width / pixels) * blocks
        footprint = Footprint(batch * height * width, height * width, rows * width, tasks, accesses)
    vectors = batch * height * width * math.ceil(channels / target.lanes)
    cost = vectors * (down.taps * across.taps + kernel.epilogue.formula.cost)
    return Step(
        kernel, binding.arguments, footprint.tiles * footprint.tasks, cost, footprint=footprint
    )
