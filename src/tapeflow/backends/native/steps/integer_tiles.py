"""Choosing the register tile and the tasks of an integer contraction."""

import math

from tapeflow.backends.native.codegen.integer_contraction import IntegerContractionKernel
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.stages import IntegerContraction
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.backends.native.steps.footprints import Access, Footprint, epilogue_accesses
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.core.varying import typical

# Each row of a tile may need an address register of its own, and x86 has few.
_MOST_TILE_ROWS = 6
# The weights that all rows meet before the next ones are read. They stay in the second-level cache.
_BLOCK_BYTES = 128 * 1024
_TASKS_PER_THREAD = 4


def integer_contraction_step(
    stage: Stage, core: IntegerContraction, binding: Binding, target: Target, threads: int
) -> Step:
    a, b, dot, is_paired = core
    rank, rows = len(stage.shape) - 1, math.prod(stage.shape[:-1])
    panels, *depth, width = b.shape
    vectors, terms = width // target.lanes, math.prod(depth)
    # Beside the sums, there are the weights, an input and a product; or two of each.
    spare = target.registers - (vectors + 2) * (2 if is_paired else 1)
    most = min(spare // vectors, _MOST_TILE_ROWS)
    tile_rows = _tile_rows(rows, most) if binding.knows(rows) else most
    tiles = math.ceil(rows / tile_rows)
    blocks = math.ceil(b.buffer.nbytes / _BLOCK_BYTES)
    if threads > 1:
        blocks = max(blocks, math.ceil(threads * _TASKS_PER_THREAD / typical(tiles)))
    block = math.ceil(panels / blocks)
    kernel = IntegerContractionKernel(
        a=binding.operand(a, rank, 0, a.strides[rank:-1]),
        b=binding.operand(b, 0, 1, b.strides[1:-2]),
        rows=binding.size(rows),
        columns=stage.shape[-1],
        depth=tuple(depth),
        tile_rows=tile_rows,
        tile_vectors=vectors,
        block=block,
        panel_stride=terms * width,
        dot=dot,
        is_paired=is_paired,
        epilogue=binding.epilogue(stage, rank, rank),
    )
    accesses = [Access(a, rank), Access(b, 0), *epilogue_accesses(stage, rank)]
    tasks = tiles * math.ceil(panels / block)
    is_by_rows = block == panels
    footprint = Footprint(rows, rows, *((tile_rows, 1) if is_by_rows else (rows, tasks)), accesses)
    cost = (
        tiles * tile_rows * panels * vectors * (terms // dot.terms + kernel.epilogue.formula.cost)
    )
    return Step(kernel, binding.arguments, tasks, cost, footprint=footprint)


def _tile_rows(rows: int, most: int) -> int:
    """Return the height that wastes the least, where loading the weights costs half a row."""
    return min(range(min(most, rows), 0, -1), key=lambda n: math.ceil(rows / n) * (n + 0.5))
