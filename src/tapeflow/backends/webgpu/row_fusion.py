"""Finding the runs of stages that a workgroup can take row by row: see `wgsl/rows.py`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tapeflow.backends.webgpu.limits import SHARED_BYTES, WORD_BYTES
from tapeflow.backends.webgpu.splitting import buffers_of
from tapeflow.backends.webgpu.tiling import FEW_TERMS, power_of_two
from tapeflow.backends.webgpu.wgsl.reduction import THREADS, is_along_memory
from tapeflow.backends.webgpu.wgsl.rows import row_rank
from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.stages import HostStage, Lookup, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer, View, merged_axes

# One workgroup does this much in the time that a dispatch takes.
_SMALL_STAGE = 4096
# A row's length. Shorter ones leave most of a workgroup idle, which only few rows can afford.
_SHORTEST, _LONGEST, _FEW_ROWS = 32, 32768, 4096
# Drivers take long to compile more.
_MOST_STAGES = 8
_FEWEST_THREADS = 32


class Rows(NamedTuple):
    stages: Sequence[Stage]
    rows: int
    threads: int
    # The buffers that no other stage uses, and of which a row fits in shared memory.
    shared: dict[Buffer, int]


def row_fused(stages: Sequence[Stage | HostStage], most: int) -> list[Stage | HostStage | Rows]:
    """Keep the order. A shader may bind `most` buffers."""
    users = Counter(buffer for x in stages if isinstance(x, Stage) for buffer in buffers_of(x))
    fused: list[Stage | HostStage | Rows] = []
    start = 0
    while start < len(stages):
        run = list(_joining(stages[start : start + _MOST_STAGES]))
        counts = [math.prod(x.shape) for x in run if isinstance(x.core, Reduction)]
        choices = (
            _as_rows(run[:length], rows, users, most)
            for length in range(len(run), 1, -1)
            for rows in dict.fromkeys([*counts[:1], 1])
        )
        found = next(filter(None, choices), None)
        fused.append(found or stages[start])
        start += len(found.stages) if found else 1
    return fused


def _joining(stages: Sequence[Stage | HostStage]) -> Iterator[Stage]:
    for stage in stages:
        if isinstance(stage, HostStage) or not isinstance(stage.core, Reduction | Lookup | None):
            return
        yield stage


def _as_rows(stages: list[Stage], rows: int, users: Counter[Buffer], most: int) -> Rows | None:
    if not all(_suits(stage, rows) for stage in stages):
        return None
    length = max(map(_work, stages)) // rows
    if rows > 1 and not any(isinstance(x.core, Reduction) for x in stages):
        return None
    if rows > _FEW_ROWS and length < _SHORTEST:
        return None
    written = {view.buffer for stage in stages for view in stage.stores}
    passed = [v.buffer for stage in stages for v in stage.reads() if v.buffer in written]
    pitches = {buffer: _pitch(buffer, stages, rows) for buffer in passed}
    if not all(pitches.values()):
        return None
    threads = max(power_of_two(min(length // LANES, THREADS)), _FEWEST_THREADS)
    room = SHARED_BYTES // WORD_BYTES - threads * len(stages)
    own, shared = Counter(buffer for stage in stages for buffer in buffers_of(stage)), {}
    for buffer in sorted(pitches, key=pitches.__getitem__):
        # Few lengths, so that generic shaders do not multiply.
        words = max(power_of_two(2 * pitches[buffer] - 1), LANES)
        is_private = buffer.is_in_arena and not buffer.is_pinned and own[buffer] == users[buffer]
        if is_private and words <= room:
            shared[buffer], room = words, room - words
    return Rows(stages, rows, threads, shared) if len(own) - len(shared) <= most else None


def _work(stage: Stage) -> int:
    return math.prod(stage.core.source.shape if isinstance(stage.core, Reduction) else stage.shape)


def _suits(stage: Stage, rows: int) -> bool:
    outputs, work = math.prod(stage.shape), _work(stage)
    if rows == 1:
        return work <= _SMALL_STAGE and (outputs == 1 or work // outputs <= 2 * FEW_TERMS)
    if isinstance(stage.core, Reduction):
        is_whole_row = outputs == rows and is_along_memory(stage.core, len(stage.shape))
        return is_whole_row and work // rows <= _LONGEST
    is_cut = row_rank(stage.shape, rows) is not None
    return stage.core is None and is_cut and work // rows <= _LONGEST


def _pitch(buffer: Buffer, stages: list[Stage], rows: int) -> int:
    """Return how far apart the buffer's rows are, or 0 if a workgroup would meet another's."""
    pitch = math.prod(buffer.shape) // rows
    views = [v for stage in stages for v in (*stage.reads(), *stage.stores) if v.buffer is buffer]
    return pitch if rows == 1 or all(_keeps_to_row(view, rows, pitch) for view in views) else 0


def _keeps_to_row(view: View, rows: int, pitch: int) -> bool:
    rank = row_rank(view.shape, rows) or 0
    if merged_axes(view.shape[:rank], [view.strides[:rank]]) != [(rows, (pitch,))]:
        return False
    reach = [(size - 1) * stride for size, stride in view.axes[rank:]]
    lowest, highest = (view.offset + sum(side(n, 0) for n in reach) for side in (min, max))
    return lowest >= 0 and highest < pitch
