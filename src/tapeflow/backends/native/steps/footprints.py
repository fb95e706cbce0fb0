"""Which part of each buffer a step's tasks touch."""

import math
from typing import NamedTuple

import numpy as np

from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import Buffer, View, merged_axes
from tapeflow.core.dtypes import STORED_DTYPES, Array


class Access(NamedTuple):
    """A view whose first `rank` axes are the footprint's rows, or the outermost of them.

    A row may touch any element along the other axes.
    """

    view: View
    rank: int
    is_store: bool = False

    @property
    def buffer(self) -> Buffer:
        return self.view.buffer


class Footprint(NamedTuple):
    """The memory of tasks that go through `rows` rows in order, `tasks` of them for each tile.

    Each `run` of rows is covered by tiles of `tile` rows, of which the last may be moved up.
    """

    rows: int
    run: int
    tile: int
    tasks: int
    accesses: list[Access]

    @property
    def tiles(self) -> int:
        return self.rows // self.run * math.ceil(self.run / self.tile)

    def spans(self, access: Access) -> tuple[Array, Array]:
        """Return each tile's first byte in the buffer, and the end of its last. Neither falls."""
        view, rank = access.view, access.rank
        while not _is_rising(view, rank):
            rank -= 1
        tile = min(self.tile, self.run)
        within = np.minimum(np.arange(0, self.run, tile), self.run - tile)
        first = (np.arange(0, self.rows, self.run)[:, None] + within).ravel()
        rows = np.stack((first, first + tile - 1)) // (self.rows // math.prod(view.shape[:rank]))
        reaches = [(size - 1) * stride for size, stride in view.axes[rank:]]
        margins = [[sum(min(r, 0) for r in reaches)], [sum(max(r, 0) for r in reaches) + 1]]
        offsets = np.zeros_like(rows) + view.offset + margins
        for size, (stride,) in reversed(merged_axes(view.shape[:rank], [view.strides[:rank]])):
            rows, index = np.divmod(rows, size)
            offsets += index * stride
        low, high = offsets * STORED_DTYPES[view.buffer.dtype].itemsize
        return low, high


def epilogue_accesses(stage: Stage, rank: int) -> list[Access]:
    loads = [Access(view, rank) for view in loaded_views(stage.stores.values())]
    return [*loads, *(Access(view, rank, is_store=True) for view in stage.stores)]


def _is_rising(view: View, rank: int) -> bool:
    reach = 0
    for size, stride in reversed(view.axes[:rank]):
        if size > 1 and stride < reach:
            return False
        reach += (size - 1) * stride
    return True
