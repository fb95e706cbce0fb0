"""The tiled kernel for matrix products, convolutions and both their gradients.

    out[batch, row, column] = epilogue(a[batch, row, :] @ b[batch, :, column])

A workgroup computes one tile of `out`. It goes through the depth in chunks: its threads copy a
chunk of each operand into shared memory, and then each adds to its own blocks of 4×4 sums, while
the next chunk is on its way. Rows and depth may each be several axes of a view, so a convolution
needs no copy of its patches.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.memory import Memory
from tapeflow.backends.webgpu.wgsl.parts import Part
from tapeflow.backends.webgpu.wgsl.shader import Shader, Variable
from tapeflow.backends.webgpu.wgsl.values import LANES, Int, Value
from tapeflow.compiler.fusion.stages import Contraction, Stage
from tapeflow.compiler.fusion.views import View

# The 4×4 numbers of an operand that a thread takes in a step, by depth and then by row.
_Block: TypeAlias = list[list[str]]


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
    chunk: int
    slices: int = 1

    @property
    def blocks(self) -> int:
        return self.rows.blocks * self.columns.blocks

    @property
    def team(self) -> int:
        return self.rows.threads * self.columns.threads

    @property
    def threads(self) -> int:
        return self.team * self.slices

    @property
    def shared_words(self) -> int:
        """The operands' chunks need so many, or else the slices' sums after them."""
        sums = self.threads * LANES * LANES if self.slices > 1 else 0
        return max((self.rows.length + self.columns.length) * self.chunk, sums)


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
        down = math.ceil(self.rows / tile.rows.length)
        return down, math.ceil(self.columns / tile.columns.length)


def _batch_rank(core: Contraction) -> int:
    return len(core.b.shape) - core.depth_rank - 1


def write_contraction(
    shader: Shader, stage: Stage, core: Contraction, tile: Tile, parts: int = 1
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
    views = [a, b, *outputs]
    cursors = Walk(stage.shape, views, 0, rank).to(batch, starts(shader, views))
    memory = shader.shared(tile.shared_words)
    left = _Operand(a, cursors, (rank, last), first_row, tile.rows, tile, memory, 0)
    right = _Operand(
        b, cursors, (rank, rank + 1), first_column, tile.columns, tile, memory, left.vectors
    )

    column = shader.thread % tile.columns.threads
    row = shader.thread // tile.columns.threads % tile.rows.threads
    turn = shader.thread // tile.team if tile.slices > 1 else shader.literal(0)
    part = Part.of(batch, extents.batches, parts)
    sums = _sums(shader, left, right, row, column, turn, tile, part)

    rows = Walk(stage.shape, outputs, rank, last)
    columns = Walk(stage.shape, outputs, last, may_widen=True)
    per_vector = LANES // columns.width
    for vector, lane, total in _totals(shader, sums, per_vector, turn, tile, memory):
        own_row, own_column = vector // tile.columns.blocks, vector % tile.columns.blocks
        y = first_row + (own_row // LANES * tile.rows.threads + row) * LANES + own_row % LANES
        x = (first_column // LANES + own_column * tile.columns.threads + column) * per_vector + lane
        with shader.when((y < shader.size(rows.count)) & (x < shader.size(columns.count))):
            result = total if columns.width > 1 else total.lane(lane)
            write_epilogue(shader, stage, columns.to(x, rows.to(y, cursors)), columns.width, result)


def _split(index: Value, size: int) -> tuple[Value, Value]:
    extent = index.shader.size(size)
    return index % extent, index // extent


class _Copy(NamedTuple):
    """A vector that a thread brings in each chunk, which is `held` in registers on its way."""

    exists: Value
    place: Value
    depth: Value
    rows: list[Cursors]
    held: Variable


class _Operand:
    """One operand's way into shared memory, from the vector `start` on.

    It has the axes (*batch, *free, *depth), and its vectors run along whichever of the two is
    contiguous. Shared memory holds them as blocks of 4×4, so turning one is only a choice of lanes.
    """

    def __init__(
        self,
        view: View,
        cursors: Cursors,
        free_axes: tuple[int, int],
        first: Value,
        side: Side,
        tile: Tile,
        memory: Memory,
        start: int,
    ) -> None:
        self._shader = shader = first.shader
        self._view, self._side, self._memory, self._start = view, side, memory, start
        self._is_along_depth = Walk(view.shape, [view], free_axes[1]).steps == (1,)
        free = Walk(view.shape, [view], *free_axes, may_widen=not self._is_along_depth)
        self._depth = Walk(view.shape, [view], free_axes[1], may_widen=self._is_along_depth)
        self._width = max(free.width, self._depth.width)
        self.depth = self._depth.count * self._depth.width
        self._blocks, self.vectors = side.length // LANES, side.length * tile.chunk // LANES
        last, steps = shader.size(free.count - 1), tile.chunk // LANES
        self._copies: list[_Copy] = []
        for skipped in range(0, self.vectors, tile.threads):
            number = shader.thread + skipped
            if self._is_along_depth:
                step, line = number % steps, number // steps
                depth, lines = step * LANES, [first + line]
                place = self._place(step, line % LANES, line // LANES)
            else:
                place, depth = number + start, number // self._blocks
                line = (first + number % self._blocks * LANES) // self._width
                lines = [line + lane for lane in range(LANES // self._width)]
            # Past the edge it repeats the last row, whose sums nothing stores.
            rows = [free.to(x.at_most(last), cursors) for x in lines]
            held = shader.variable(shader.literal(0, "float32").splat(LANES))
            self._copies.append(_Copy(number < self.vectors, place, depth, rows, held))

    def _place(self, step: Value, line: Int, block: Value) -> Value:
        if self._is_along_depth:
            # Neighbouring threads store whole lines apart. This gives each a bank of its own.
            block ^= (step + line * LANES) & (self._blocks - 1)
        return (step * LANES + line) * self._blocks + block + self._start

    def fetch(self, start: Value) -> None:
        """Load this thread's share of the chunk at that depth. Nothing waits for it yet."""
        for copy in self._copies:
            with self._shader.when(copy.exists):
                last = self._shader.size(self._depth.count - 1)
                places = product(self._depths(start, copy), copy.rows)
                found = (self._depth.to(x.at_most(last), row)[self._view] for x, row in places)
                copy.held.set(_vector([cursor.load(self._width) for cursor in found]))

    def share(self, start: Value) -> None:
        """Store what `fetch` loaded, with zeros past the end of the depth."""
        for copy in self._copies:
            with self._shader.when(copy.exists):
                count, held = self._shader.size(self._depth.count), copy.held.get()
                is_inside = _vector([x < count for x in self._depths(start, copy)])
                self._memory.store(copy.place * LANES, is_inside.select(held, held.like(0)))

    def _depths(self, start: Value, copy: _Copy) -> list[Value]:
        first = (start + copy.depth) // self._depth.width
        return [first + n for n in range(LANES // self._width if self._is_along_depth else 1)]

    def block(self, step: Value, thread: Value, number: int) -> _Block:
        """Return a thread's block at depth `4 * step` of the chunk."""
        places = (self._place(step, n, thread + number * self._side.threads) for n in range(LANES))
        vectors = [self._memory.load(place * LANES, LANES) for place in places]
        lanes = [[f"{vector}.{lane}" for lane in "xyzw"] for vector in vectors]
        return [list(line) for line in zip(*lanes, strict=True)] if self._is_along_depth else lanes


def _vector(parts: list[Value]) -> Value:
    return parts[0].shader.let(f"vec4({', '.join(map(str, parts))})", parts[0].dtype, LANES)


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
    zeros = shader.literal(0, "float32").splat(LANES)
    sums = [shader.variable(zeros) for _ in range(tile.blocks * LANES)]
    start, stop = part.bounds(shader, math.ceil(left.depth / tile.chunk))
    # The first turn only fetches.
    for chunk in shader.loop(start - 1, stop):
        for operand in (left, right):
            operand.share(chunk * tile.chunk)
        shader.barrier()
        with shader.when(chunk + 1 < stop):
            for operand in (left, right):
                operand.fetch((chunk + 1) * tile.chunk)
        with shader.when(chunk > start - 1):
            for step in shader.loop(turn, tile.chunk // LANES, tile.slices):
                a = [left.block(step, row, n) for n in range(tile.rows.blocks)]
                b = [right.block(step, column, n) for n in range(tile.columns.blocks)]
                _add_products(shader, sums, a, b)
        shader.barrier()
    return [total.get() for total in sums]


def _add_products(shader: Shader, sums: list[Variable], a: list[_Block], b: list[_Block]) -> None:
    vectors = [[shader.let(f"vec4({', '.join(lanes)})") for lanes in block] for block in b]
    for total, (left, line, right) in zip(sums, product(a, range(LANES), vectors), strict=True):
        terms = [f"{left[k][line]} * {right[k]}" for k in range(LANES)]
        total.set(Value(shader, " + ".join([str(total.get()), *terms])))


def _totals(
    shader: Shader, sums: list[Value], per_vector: int, turn: Value, tile: Tile, memory: Memory
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield in a loop what a thread stores: a vector's number, one of its items, and its total."""
    own = shader.array(sums)
    if tile.slices == 1:
        for number in shader.loop(0, len(sums) * per_vector):
            vector = number // per_vector
            yield vector, number % per_vector, shader.read(f"{own}[{vector}]", "float32", LANES)
        return
    # Shared memory holds one block of every thread. The slices take turns to add them up.
    for first in shader.loop(0, len(sums), LANES):
        for line in range(LANES):
            vector = shader.read(f"{own}[{first + line}]", "float32", LANES)
            memory.store((shader.thread + line * tile.threads) * LANES, vector)
        shader.barrier()
        for number in shader.loop(turn, LANES * per_vector, tile.slices):
            start = number // per_vector * tile.threads + shader.thread % tile.team
            total = shader.variable(sums[0].like(0))
            for other in shader.loop(0, tile.threads, tile.team):
                total.set(total.get() + memory.load((start + other) * LANES, LANES))
            yield first + number // per_vector, number % per_vector, total.get()
        shader.barrier()
