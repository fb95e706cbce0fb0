"""Several stages in one shader, where each workgroup takes one row through them all.

That makes one dispatch of a softmax, a norm or their gradients. With a single row, it does the same
for any run of small stages, such as an optimizer's arithmetic on scalars.
"""

import math
from collections.abc import Mapping, Sequence

from tapeflow.backends.webgpu.wgsl.cursors import Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import write_epilogue
from tapeflow.backends.webgpu.wgsl.items import item_walk, walked_views, write_item
from tapeflow.backends.webgpu.wgsl.reduction import Team, fold
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.compiler.fusion.stages import Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.dtypes import Shape


def row_rank(shape: Shape, rows: int) -> int | None:
    """Return how many leading axes make up so many rows, if some do."""
    return next((n for n in range(len(shape) + 1) if math.prod(shape[:n]) == rows), None)


def write_rows(
    shader: Shader, stages: Sequence[Stage], rows: int, threads: int, shared: Mapping[Buffer, int]
) -> None:
    """Of each buffer in `shared`, only a row of that length exists, in the workgroup's memory."""
    shader.launch(rows, threads)
    for buffer, length in shared.items():
        shader.shared(length, buffer.dtype, buffer)
    for number, stage in enumerate(stages):
        if number:
            shader.line("storageBarrier();")
            shader.barrier()
        with shader.block():
            _write_stage(shader, stage, rows, shared)


def _write_stage(shader: Shader, stage: Stage, rows: int, shared: Mapping[Buffer, int]) -> None:
    rank, views = row_rank(stage.shape, rows), walked_views(stage)
    assert rank is not None
    stored = [view for view in views if view.buffer not in shared]
    cursors = Walk(stage.shape, stored, 0, rank).to(shader.group, starts(shader, views))
    if isinstance(stage.core, Reduction) and math.prod(stage.shape) == rows:
        team = Team(shader.thread, shader.threads)
        result = fold(shader, stage.core, len(stage.shape), cursors, 1, team)
        with shader.when(shader.thread.compare("==", 0)):
            write_epilogue(shader, stage, cursors, 1, result)
        return
    items = item_walk(stage, rank)
    for index in shader.loop(shader.thread, shader.size(items.count), shader.threads):
        write_item(shader, stage, items.to(index, cursors), items.width)
