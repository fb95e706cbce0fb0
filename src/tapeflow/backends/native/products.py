"""Eager matrix products, in generated code and on our own threads."""

import ctypes
import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tapeflow.backends.native import memory, pool, recycling
from tapeflow.backends.native.codegen.bands import WINDOW_BYTES
from tapeflow.backends.native.codegen.cache import Generator, current_target, load
from tapeflow.backends.native.codegen.products import (
    BATCH_AXES,
    DOT_ROWS,
    TILE_ROWS,
    DotProductKernel,
    RowProductKernel,
    Sizes,
    TiledProductKernel,
)
from tapeflow.backends.native.codegen.runtime import StepWord
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.memory import Located
from tapeflow.backends.native.threads import get_num_threads
from tapeflow.compiler.fusion.views import merged_axes
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape

# The constants were chosen against OpenBLAS, on squares of 64 to 2,048 and on layers' products.
# A packed block of `b` has this many terms and bytes, which is half of a second-level cache.
_DEPTH_BLOCK, _BLOCK_BYTES = 256, 256 * 1024
# Up to so many rows read `b` in place, a few long lines at a time so that prefetchers follow.
_MOST_ROWS_IN_PLACE, _DEPTH_IN_PLACE, _COLUMNS_IN_PLACE = 12, 16, 2048
# Up to so many are sums of whole rows of `b`, or of so many of their columns.
_MOST_ROW_SUMS, _COLUMNS_IN_A_SUM = 3, 8192
# Up to so many columns would leave a tile's vectors mostly empty, if the depth can fill them.
_MOST_DOTS, _SHORTEST_DOT = 4, 16
# A small result's deep sum is cut into parts, which threads share and which round less.
_SHORTEST_PART, _MOST_PARTS, _MOST_PARTIAL_SUMS = 2048, 16, 1 << 17
# Fewer multiply-adds than this are not worth handing to another thread.
_SMALLEST_TASK, _TASKS_PER_THREAD, _MOST_TASK_ROWS, _MOST_CHUNKS = 1 << 19, 2, 768, 128
# A value that is read only once takes as long as this many multiply-adds.
_COST_OF_A_READ = 8
_Bases = ctypes.c_void_p * 4


class _Call(NamedTuple):
    """A step table with the code that it calls, and what it writes."""

    table: Located
    code: object
    is_parallel: bool
    # With the parts first, if there are several.
    shape: Shape
    has_parts: bool


class _Caller(threading.local):
    def __init__(self) -> None:
        # As large as a worker's. Pages that are never touched cost nothing.
        self.workspace = memory.allocate((WINDOW_BYTES,), np.dtype(np.uint8))


_caller = _Caller()


def multiply(a: Array, b: Array) -> Array:
    """Return `a @ b`, for matrices of one float or complex dtype that are not empty."""
    if a.dtype.kind == "c":
        y = (multiply(a.real, b.real) - multiply(a.imag, b.imag)).astype(a.dtype)
        y.imag = multiply(a.real, b.imag) + multiply(a.imag, b.real)
        return y
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if a.ndim > 2 == b.ndim and a.flags.c_contiguous:
        return multiply(a.reshape(-1, depth), b).reshape(*a.shape[:-1], columns)
    if depth >= _SHORTEST_DOT:
        # A kernel reads the large operand in the order that it lies in memory.
        if columns <= _MOST_DOTS and a.strides[-1] == a.itemsize:
            return _run(a, np.ascontiguousarray(b.mT).mT, are_dots=True)
        if rows <= _MOST_DOTS and b.strides[-2] == b.itemsize:
            return _run(b.mT, np.ascontiguousarray(a).mT, are_dots=True).mT.copy()
        if columns <= _MOST_DOTS < rows:
            return _run(b.mT, a.mT).mT.copy()
    return _run(a, b)


def _run(a: Array, b: Array, *, are_dots: bool = False) -> Array:
    (a, a_address), (b, b_address) = _readable(a), _readable(b)
    call = call_for(a.shape, a.strides, b.shape, b.strides, a.dtype, are_dots, get_num_threads())
    if call is None:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return multiply(*(np.broadcast_to(x, batch + x.shape[-2:]).copy() for x in (a, b)))
    y, y_address = recycling.allocate(call.shape, a.dtype)
    bases = _Bases(a_address, b_address, y_address, _caller.workspace[1])
    pool.run_steps(call.table[1], bases, is_parallel=call.is_parallel)
    return np.add.reduce(y) if call.has_parts else y


def _readable(x: Array) -> Located:
    """Return the matrices, or a copy unless their rows or their columns are dense."""
    flags = x.flags
    if flags.c_contiguous or not flags.aligned or x.itemsize not in x.strides[-2:]:
        return memory.dense(x)
    return x, x.ctypes.data


@lru_cache(maxsize=512)
def call_for(
    a_shape: Shape,
    a_bytes: Shape,
    b_shape: Shape,
    b_bytes: Shape,
    dtype: np.dtype[Any],
    are_dots: bool,
    threads: int,
) -> _Call | None:
    """Describe the call for operands with those strides, unless it has too many batch axes."""
    target, batch = current_target(), np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    *a_batch, a_row, a_depth = _strides(a_shape, a_bytes, dtype.itemsize, len(batch))
    *b_batch, b_depth, b_column = _strides(b_shape, b_bytes, dtype.itemsize, len(batch))
    axes = merged_axes(batch, [a_batch, b_batch])
    if len(axes) > BATCH_AXES:
        return None
    axes += [(1, (0, 0))] * (BATCH_AXES - len(axes))
    (rows, depth), columns, matrices = a_shape[-2:], b_shape[-1], math.prod(batch)
    most_parts = min(_MOST_PARTS, _MOST_PARTIAL_SUMS // (matrices * rows * columns))
    part = _even_block(depth, max(_SHORTEST_PART, depth // max(most_parts, 1)), target.lanes)
    part = part if most_parts > 1 else depth
    sizes = Sizes(rows, depth, columns, a_row, a_depth, b_depth, b_column, rows, columns, part, 1)
    kernel: Generator
    if are_dots:
        kernel, tile = DotProductKernel(DTYPE_NAMES[dtype]), (DOT_ROWS, columns)
    elif rows <= _MOST_ROW_SUMS and b_column == 1:
        kernel, tile = RowProductKernel(DTYPE_NAMES[dtype]), (rows, target.lanes)
        sizes = sizes._replace(column_block=_even_block(columns, _COLUMNS_IN_A_SUM, target.lanes))
    else:
        kernel, sizes = _tiled(sizes, dtype, target)
        tile = TILE_ROWS, kernel.tile_vectors * target.lanes
    parts = math.ceil(depth / part)
    work = matrices * depth * (rows + _COST_OF_A_READ) * (columns + _COST_OF_A_READ)
    shares = max(work // _SMALLEST_TASK, 1)
    wanted = min(shares, threads * _TASKS_PER_THREAD) if threads > 1 else 1
    sizes = _shared_out(sizes, tile, math.ceil(wanted / (matrices * parts)))
    tasks = matrices * parts * _count_blocks(sizes)
    chunks, code = min(tasks, shares, _MOST_CHUNKS), load(kernel, target)
    words = [0, 0, 1, 0, 2, 0, 3, 0, *sizes, *(n for size, pair in axes for n in (size, *pair))]
    step = [StepWord.ARGUMENTS + len(words), code.address, tasks, chunks, *words]
    return _Call(
        memory.dense(np.array([*step, 0], np.int64)),
        code,
        chunks > 1,
        (parts,) * (parts > 1) + (*batch, rows, columns),
        parts > 1,
    )


def _strides(shape: Shape, in_bytes: Shape, itemsize: int, batch_rank: int) -> list[int]:
    """Return strides in elements. An axis that is broadcast has 0, and a single line is dense."""
    *batch, down, across = zip(shape, in_bytes, strict=True)
    outer = [stride // itemsize if size > 1 else 0 for size, stride in batch]
    inner = [stride // itemsize if size > 1 else 1 for size, stride in (down, across)]
    return [0] * (batch_rank - len(batch)) + outer + inner


def _tiled(
    s: Sizes[int], dtype: np.dtype[Any], target: Target
) -> tuple[TiledProductKernel, Sizes[int]]:
    # With 16 registers a tile is 2 of them wide, and with 32 it is 4. Doubles take two a vector.
    widest = target.registers // 2 // dtype.itemsize
    vectors = min(widest, 1 << (math.ceil(s.columns / target.lanes) - 1).bit_length())
    is_in_place = s.b_column == 1 and s.rows <= _MOST_ROWS_IN_PLACE
    kernel = TiledProductKernel(
        DTYPE_NAMES[dtype],
        vectors,
        "in place" if is_in_place else "rows" if s.b_column == 1 else "columns",
        packs_a=s.a_depth != 1,
    )
    terms = _even_block(s.part, _DEPTH_IN_PLACE if is_in_place else _DEPTH_BLOCK, target.lanes)
    most = _COLUMNS_IN_PLACE if is_in_place else _BLOCK_BYTES // (terms * dtype.itemsize)
    return kernel, s._replace(
        row_block=_even_block(s.rows, _MOST_TASK_ROWS * _DEPTH_BLOCK // terms, TILE_ROWS),
        column_block=_even_block(s.columns, most, vectors * target.lanes),
        depth_block=terms,
    )


def _shared_out(s: Sizes[int], tile: tuple[int, int], wanted: int) -> Sizes[int]:
    """Halve the blocks until each matrix has so many. Square ones read the least again."""
    while _count_blocks(s) < wanted:
        rows = _even_block(s.row_block, math.ceil(s.row_block / 2), tile[0])
        columns = _even_block(s.column_block, math.ceil(s.column_block / 2), tile[1])
        if columns < s.column_block and (s.row_block <= 2 * s.column_block or rows >= s.row_block):
            s = s._replace(column_block=columns)
        elif rows < s.row_block:
            s = s._replace(row_block=rows)
        else:
            break
    return s


def _count_blocks(s: Sizes[int]) -> int:
    return math.ceil(s.rows / s.row_block) * math.ceil(s.columns / s.column_block)


def _even_block(total: int, most: int, step: int) -> int:
    """Return the size of the fewest equal blocks of about `most` or less, in whole steps."""
    return math.ceil(total / math.ceil(total / most) / step) * step
