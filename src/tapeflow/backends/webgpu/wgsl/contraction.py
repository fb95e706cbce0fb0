"""The tiled kernel for matrix products, convolutions and both their gradients.

    out[batch, row, column] = epilogue(a[batch, row, :] @ b[batch, :, column])

A workgroup computes one tile of `out`. It goes through the depth in chunks: its threads copy a
chunk of each operand into shared memory, and then each adds to its own blocks of 4×4 sums. Rows
and depth may each be several axes of a view, so a convolution needs no copy of its patches.
"""

import math
from itertools import product
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.parts import Part
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.stages import Contraction, Stage
from tapeflow.compiler.fusion.views import View


class Side(NamedTuple):
    """Along a tile's rows or its columns: so many threads, each with so many blocks of 4."""

    threads: int
    blocks: int = 1

    @property
    def length(self) -> int:
        return self.threads * self.blocks * LANES


class Tile(NamedTuple):
    """`slices` of threads take turns through each chunk, which fills a small tile's workgroup."""

    rows: Side
    columns: Side
    chunk: int = 16
    slices: int = 1

    @property
    def threads(self) -> int:
        return self.rows.threads * self.columns.threads * self.slices


class Extents(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, core: Contraction) -> "Extents":
        rank, depth = _batch_rank(core), math.prod(core.a.shape[-core.depth_rank :])
        rows = math.prod(core.a.shape[rank : -core.depth_rank])
        return cls(math.prod(core.a.shape[:rank]), rows, core.b.shape[-1], depth)

    def tiles(self, tile: Tile) -> tuple[int, int]:
        """Return how many tiles a batch has down and across."""
        return math.ceil(self.rows / tile.rows.length), math.ceil(
            self.columns / tile.columns.length
        )


def _batch_rank(core: Contraction) -> int:
    return len(core.b.shape) - core.depth_rank - 1


def write_contraction(
    shader: Shader, stage: Stage, core: Contraction, tile: Tile, parts: int
) -> None:
    extents, rank, last = Extents.of(core), _batch_rank(core), len(stage.shape) - 1
    down, across = extents.tiles(tile)
    shader.launch(extents.batches * down * across, tile.threads)
    first_row, batch = _split(shader.group // shader.size(across), down)
    first_column = shader.group % shader.size(across) * tile.columns.length
    first_row *= tile.rows.length
    # With its columns before its depth, `b` is read as `a` is.
    a, b = core.a, core.b.permuted((*range(rank), -1, *range(rank, rank + core.depth_rank)))
    outputs = epilogue_views(stage)
    cursors = Walk(stage.shape, [a, b, *outputs], 0, rank).to(
        batch, starts(shader, [a, b, *outputs])
    )
    left = _Operand(shader, a, cursors, (rank, last), first_row, tile.rows, tile)
    right = _Operand(shader, b, cursors, (rank, rank + 1), first_column, tile.columns, tile)

    column = shader.thread % tile.columns.threads
    row = shader.thread // tile.columns.threads % tile.rows.threads
    turn = shader.thread // (tile.threads // tile.slices)
    sums = _sums(
        shader, left, right, row, column, turn, tile, Part.of(batch, extents.batches, parts)
    )

    rows = Walk(stage.shape, outputs, rank, last)
    columns = Walk(stage.shape, outputs, last, may_widen=True)
    vectors, per_vector = shader.array(sums), LANES // columns.width
    # Slices have the same totals by now, and take turns to store them.
    for number in shader.loop(turn, len(sums) * per_vector, tile.slices):
        vector, lane = number // per_vector, number % per_vector
        result = shader.read(f"{vectors}[{vector}]", "float32", LANES)
        own_row, own_column = vector // tile.columns.blocks, vector % tile.columns.blocks
        y = first_row + (own_row // LANES * tile.rows.threads + row) * LANES + own_row % LANES
        x = (first_column // LANES + own_column * tile.columns.threads + column) * per_vector + lane
        with shader.when((y < shader.size(rows.count)) & (x < shader.size(columns.count))):
            result = result if columns.width > 1 else result.lane(lane)
            write_epilogue(shader, stage, columns.to(x, rows.to(y, cursors)), columns.width, result)


def _split(index: Value, size: int) -> tuple[Value, Value]:
    extent = index.shader.size(size)
    return index % extent, index // extent


class _Operand:
    """One operand's way into shared memory. It has the axes (*batch, *free, *depth).

    Its vectors run along whichever of the two is contiguous. Shared memory holds them as blocks of
    4×4, so that turning a block is only a choice of lanes.
    """

    def __init__(
        self,
        shader: Shader,
        view: View,
        cursors: Cursors,
        free_axes: tuple[int, int],
        first: Value,
        side: Side,
        tile: Tile,
    ) -> None:
        self._shader, self._view, self._side = shader, view, side
        self._is_along_depth = Walk(view.shape, [view], free_axes[1]).steps == (1,)
        free = Walk(view.shape, [view], *free_axes, may_widen=not self._is_along_depth)
        self._depth = Walk(view.shape, [view], free_axes[1], may_widen=self._is_along_depth)
        self._width = max(free.width, self._depth.width)
        self.depth = self._depth.count * self._depth.width
        self._blocks, self._vectors = side.length // LANES, side.length * tile.chunk // LANES
        self._memory = shader.shared(self._vectors * LANES)
        last = shader.size(free.count - 1)
        # Each of this thread's copies: its place, its depth in the chunk, and its rows.
        self._copies: list[tuple[Value, Value, list[Cursors]]] = []
        for start in range(0, self._vectors, tile.threads):
            number = shader.thread + start
            if self._is_along_depth:
                depth, line = (
                    number % (tile.chunk // LANES) * LANES,
                    number // (tile.chunk // LANES),
                )
                place, lines = (depth + line % LANES) * self._blocks + line // LANES, [first + line]
            else:
                place, depth = number, number // self._blocks
                line = (first + number % self._blocks * LANES) // self._width
                lines = [line + lane for lane in range(LANES // self._width)]
            # Past the edge it repeats the last row, whose sums nothing stores.
            self._copies.append((place, depth, [free.to(x.at_most(last), cursors) for x in lines]))
        self._threads = tile.threads

    def copy_chunk(self, start: Value) -> None:
        shader, count = self._shader, self._shader.size(self._depth.count)
        for number, (place, depth, lines) in enumerate(self._copies):
            with shader.when(shader.thread < self._vectors - number * self._threads):
                first = (start + depth) // self._depth.width
                steps = range(LANES // self._width if self._is_along_depth else 1)
                parts = [
                    self._load(first + step, count, line) for step, line in product(steps, lines)
                ]
                vector = shader.let(f"vec4({', '.join(map(str, parts))})", "float32", LANES)
                self._memory.store(place * LANES, vector)

    def _load(self, index: Value, count: Value | int, line: Cursors) -> Value:
        found = self._depth.to(index.at_most(count - 1), line)[self._view].load(self._width)
        return (index < count).select(found, found.like(0))

    def block(self, step: Value, thread: Value, number: int) -> list[list[str]]:
        """Return a thread's block at depth `4 * step` of the chunk, by depth and then by row."""
        first = step * (LANES * self._blocks) + thread + number * self._side.threads
        vectors = [
            self._memory.load((first + line * self._blocks) * LANES, LANES) for line in range(LANES)
        ]
        lanes = [[f"{vector}.{lane}" for lane in "xyzw"] for vector in vectors]
        return [list(line) for line in zip(*lanes, strict=True)] if self._is_along_depth else lanes


def _sums(
    shader: Shader,
    left: _Operand,
    right: _Operand,
    row: Value,
    column: Value,
    turn: Value,
    tile: Tile,
    part: Part,
) -> list[Value]:
    """Return a thread's vectors of sums, row by row."""
    places = list(product(range(tile.rows.blocks), range(LANES), range(tile.columns.blocks)))
    sums = [shader.variable(shader.literal(0, "float32").splat(LANES)) for _ in places]
    for chunk in shader.loop(*part.bounds(shader, math.ceil(left.depth / tile.chunk))):
        left.copy_chunk(chunk * tile.chunk)
        right.copy_chunk(chunk * tile.chunk)
        shader.barrier()
        for step in shader.loop(turn, tile.chunk // LANES, tile.slices):
            a = [left.block(step, row, number) for number in range(tile.rows.blocks)]
            b = [
                [shader.let(f"vec4({', '.join(lanes)})") for lanes in right.block(step, column, n)]
                for n in range(tile.columns.blocks)
            ]
            for total, (down, line, across) in zip(sums, places, strict=True):
                terms = [f"{a[down][k][line]} * {b[across][k]}" for k in range(LANES)]
                total.set(Value(shader, " + ".join([str(total.get()), *terms])))
        shader.barrier()
    own = [total.get() for total in sums]
    return own if tile.slices == 1 else _over_slices(shader, own, tile)


def _over_slices(shader: Shader, own: list[Value], tile: Tile) -> list[Value]:
    size, team = len(own) * LANES, tile.threads // tile.slices
    memory = shader.shared(tile.threads * size)
    for number, vector in enumerate(own):
        memory.store(shader.thread * size + number * LANES, vector)
    shader.barrier()
    totals = [shader.variable(vector.like(0)) for vector in own]
    for thread in shader.loop(shader.thread % team, tile.threads, team):
        for number, total in enumerate(totals):
            total.set(total.get() + memory.load(thread * size + number * LANES, LANES))
    return [total.get() for total in totals]
