"""Several stages in one shader, where each workgroup takes its own rows through them all.

That makes one dispatch of a softmax, a norm or their gradients. With pixels for rows, it does so
for a depthwise convolution and the pointwise ones after it, and with one row for any small stages.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.items import item_walk, walked_views, write_item
from tapeflow.backends.webgpu.wgsl.memory import Memory
from tapeflow.backends.webgpu.wgsl.reduction import Team, fold, is_along_memory
from tapeflow.backends.webgpu.wgsl.row_product import RowProduct
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.stages import Contraction, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Shape

EXCHANGE_WORDS = THREADS * LANES


class Band(NamedTuple):
    """Of all the `rows`, a workgroup of so many `threads` takes `height`."""

    rows: int
    height: int
    threads: int

    @property
    def groups(self) -> int:
        return math.ceil(self.rows / self.height)

    def is_one_team(self, stage: Stage) -> bool:
        """Whether the stage has one output in a workgroup, which all the threads then share."""
        is_one = self.height == 1 and math.prod(stage.shape) == self.rows
        if not is_one or not isinstance(stage.core, Reduction):
            return False
        return self.rows == 1 or is_along_memory(stage.core, len(stage.shape))


class Rows(NamedTuple):
    stages: Sequence[Stage]
    band: Band
    # The buffers of which only a band exists, with its length, in the workgroup's memory.
    shared: Mapping[Buffer, int]


def row_rank(shape: Shape, rows: int) -> int | None:
    """Return how many leading axes make up so many rows, if some do."""
    return next((n for n in range(len(shape) + 1) if math.prod(shape[:n]) == rows), None)


def row_views(stage: Stage) -> list[View]:
    """Return the views whose leading axes are the stage's rows."""
    if isinstance(stage.core, Contraction):
        return [stage.core.a, *epilogue_views(stage)]
    return walked_views(stage)


def write_rows(shader: Shader, rows: Rows) -> None:
    shader.launch(rows.band.groups, rows.band.threads)
    for buffer, length in rows.shared.items():
        shader.shared(length, buffer.dtype, buffer)
    exchange = cache(partial(shader.shared, EXCHANGE_WORDS))
    for number, stage in enumerate(rows.stages):
        if number:
            shader.line("storageBarrier();")
            shader.barrier()
        with shader.block():
            _write_stage(shader, stage, rows, exchange)


def _write_stage(shader: Shader, stage: Stage, rows: Rows, exchange: Callable[[], Memory]) -> None:
    band, views = rows.band, row_views(stage)
    rank, count = row_rank(stage.shape, band.rows), shader.size(band.rows)
    assert rank is not None
    bound = Walk(stage.shape, [view for view in views if view.buffer not in rows.shared], 0, rank)
    shared = Walk(stage.shape, [view for view in views if view.buffer in rows.shared], 0, rank)
    origins = starts(shader, views)

    def row_at(line: Value) -> tuple[Cursors, Value]:
        row = shader.group * band.height + line
        return shared.to(line, bound.to(row.at_most(count - 1), origins)), row < count

    if isinstance(stage.core, Contraction):
        RowProduct.of(stage, stage.core, band.height).write(shader, stage, row_at, exchange)
    elif band.is_one_team(stage):
        assert isinstance(stage.core, Reduction)
        (cursors, _), team = row_at(shader.literal(0)), Team(shader.thread, band.threads)
        result = fold(shader, stage.core, len(stage.shape), cursors, 1, team)
        with shader.when(shader.thread.compare("==", 0)):
            write_epilogue(shader, stage, cursors, 1, result)
    else:
        items = item_walk(stage, rank)
        length = shader.size(items.count)
        for index in shader.loop(shader.thread, length * band.height, band.threads):
            cursors, exists = row_at(index // length)
            with shader.when(exists):
                write_item(shader, stage, items.to(index % length, cursors), items.width)
