"""A product for a workgroup that has a few whole rows of it: see `rows.py`.

The rows are at hand, and each weight is needed about once, so nothing is copied to shared memory. A
thread sums a vector of columns for a block of rows. Spare threads take slices of the depth.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.memory import Memory
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.stages import Contraction, Stage

# A thread's sums are then 32 numbers.
_TALLEST_BLOCK = 8
# With fewer steps each, slices would spend longer on adding up their sums.
_FEWEST_STEPS = 4


class RowProduct(NamedTuple):
    """The workgroup has `items` blocks, each of `block` rows and one of the `columns`' items."""

    columns: Walk
    block: int
    items: int
    # How far a thread goes through the depth in a step.
    step: int
    steps: int

    @classmethod
    def of(cls, stage: Stage, core: Contraction, height: int) -> "RowProduct":
        views = epilogue_views(stage)
        columns = Walk(stage.shape, views, len(stage.shape) - 1, may_widen=True)
        is_wide = columns.count * height >= THREADS * _TALLEST_BLOCK // 4
        block = min(height, _TALLEST_BLOCK if is_wide else _TALLEST_BLOCK // 2)
        step = 1 if core.a.shape[-1] % LANES else LANES
        steps = math.prod(core.b.shape[:-1]) // step
        return cls(columns, block, columns.count * height // block, step, steps)

    @property
    def team(self) -> int:
        return min(self.items, THREADS)

    @property
    def slices(self) -> int:
        return max(min(THREADS // self.team, self.steps // _FEWEST_STEPS), 1)

    def write(
        self,
        shader: Shader,
        stage: Stage,
        row_at: Callable[[Value], tuple[Cursors, Value]],
        exchange: Callable[[], Memory],
    ) -> None:
        """`row_at` gives a row's cursors, and whether it exists. Slices meet in the `exchange`."""
        assert isinstance(stage.core, Contraction)
        team, items, width = shader.size(self.team), shader.size(self.items), self.columns.width
        turn, across = shader.thread // team, shader.size(self.columns.count)
        for first in shader.loop(0, items, team):
            wanted = first + shader.thread % team
            item = wanted.at_most(items - 1)
            column, top = item % across, item // across * self.block
            rows = [row_at(top + line)[0] for line in range(self.block)]
            is_busy = (wanted < items) & (turn < shader.size(self.slices))
            start = is_busy.select(turn, turn.like(shader.size(self.steps)))
            sums = shader.array(self._sums(stage.core, rows, column, start))
            for line in shader.loop(0, self.block):
                total = shader.read(f"{sums}[{line}]", "float32", width)
                if self.slices > 1:
                    total = self._over_slices(total, exchange())
                cursors, exists = row_at(top + line)
                with shader.when(exists & (wanted < items) & turn.compare("==", 0)):
                    write_epilogue(shader, stage, self.columns.to(column, cursors), width, total)

    def _sums(
        self, core: Contraction, rows: list[Cursors], column: Value, start: Value
    ) -> list[Value]:
        (a, b, rank), shader, width = core, column.shader, self.columns.width
        left = Walk(a.shape, [a], len(a.shape) - rank, may_widen=self.step > 1)
        right = Walk(b.shape, [b], 0, rank, may_widen=self.step > 1)
        sums = [shader.variable(shader.literal(0, "float32").splat(width)) for _ in rows]
        columns = Walk(b.shape, [b], rank, may_widen=width > 1)
        steps, slices = shader.size(self.steps), shader.size(self.slices)

        def weights_at(step: Value) -> list[Value]:
            top = right.to(step.at_most(steps - 1), starts(shader, [b]))[b]
            lines = ({b: top.moved(k, right.steps[0])} for k in range(self.step))
            return [columns.to(column, line)[b].load(width) for line in lines]

        # The weights come from far, so they are asked for a step ahead.
        held = list(map(shader.variable, weights_at(start)))
        for step in shader.loop(start, steps, slices):
            weights = [x.get() for x in held]
            for variable, weight in zip(held, weights_at(step + slices), strict=True):
                variable.set(weight)
            for total, row in zip(sums, rows, strict=True):
                factors = left.to(step, row)[a].load(self.step)
                terms = [f"{factors.lane(k)} * {weight}" for k, weight in enumerate(weights)]
                total.set(Value(shader, " + ".join([str(total.get()), *terms])))
        return [total.get() for total in sums]

    def _over_slices(self, own: Value, exchange: Memory) -> Value:
        """Return the total to the first slice."""
        shader, team = own.shader, own.shader.size(self.team)
        exchange.store(shader.thread * LANES, own.splat(LANES))
        shader.barrier()
        total = shader.variable(own)
        with shader.when(shader.thread < team):
            for other in shader.loop(
                shader.thread + team, shader.size(self.team * self.slices), team
            ):
                total.set(total.get() + exchange.load(other * LANES, own.width))
        shader.barrier()
        return total.get()
