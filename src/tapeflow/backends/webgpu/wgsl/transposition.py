"""Elementwise work that reads along one axis and writes along another.

A workgroup takes a patch across both. Its threads then use whole cache lines on either side, so a
detour through shared memory would save no traffic.
"""

import math

from tapeflow.backends.webgpu.wgsl.cursors import Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.compiler.fusion.stages import Stage

# In threads. 32 numbers fill a cache line, and so do 8 vectors.
_DOWN = 32
_ACROSS = THREADS // _DOWN


def crossing_axis(stage: Stage) -> int | None:
    """Return an outer axis along which one of the views is contiguous, if patches would be full."""
    for axis, size in enumerate(stage.shape):
        is_large = size >= _DOWN and math.prod(stage.shape[axis + 1 :]) >= _DOWN
        if is_large and any(x.strides[axis] == 1 < x.strides[-1] for x in epilogue_views(stage)):
            return axis
    return None


def write_transposition(shader: Shader, stage: Stage, axis: int) -> None:
    views = epilogue_views(stage)
    batches, lines = Walk(stage.shape, views, 0, axis), Walk(stage.shape, views, axis, axis + 1)
    items = Walk(stage.shape, views, axis + 1, may_widen=True)
    down, across = math.ceil(lines.count / _DOWN), math.ceil(items.count / _ACROSS)
    shader.launch(batches.count * down * across, THREADS)
    band = shader.group // shader.size(across)
    item = shader.group % shader.size(across) * _ACROSS + shader.thread % _ACROSS
    line = band % shader.size(down) * _DOWN + shader.thread // _ACROSS
    with shader.when((line < shader.size(lines.count)) & (item < shader.size(items.count))):
        cursors = batches.to(band // shader.size(down), starts(shader, views))
        write_epilogue(shader, stage, items.to(item, lines.to(line, cursors)), items.width)
