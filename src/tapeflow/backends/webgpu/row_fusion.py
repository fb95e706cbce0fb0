"""Finding the runs of stages that a workgroup should take row by row: see `wgsl/rows.py`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from tapeflow.backends.webgpu.bindings import can_bind, read_by, stored, written_by
from tapeflow.backends.webgpu.costs import DISPATCH, Effort, epilogue_effort, item_effort, loading
from tapeflow.backends.webgpu.limits import SHARED_BYTES, WORD_BYTES, Limits
from tapeflow.backends.webgpu.tiling import (
    DEEPEST_PRODUCT,
    MOST_TERMS_PER_THREAD,
    cycles_alone,
    power_of_two,
)
from tapeflow.backends.webgpu.wgsl.contraction import Extents
from tapeflow.backends.webgpu.wgsl.inlined import Inlined
from tapeflow.backends.webgpu.wgsl.items import item_walk
from tapeflow.backends.webgpu.wgsl.row_product import RowProduct
from tapeflow.backends.webgpu.wgsl.rows import EXCHANGE_WORDS, Band, Rows, row_rank, row_views
from tapeflow.backends.webgpu.wgsl.shader import THREADS
from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.stages import Contraction, Depthwise, Lookup, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer, View, are_nested, merged_axes

# Drivers take long to compile more.
_MOST_STAGES, _MOST_PRODUCTS = 8, 4
_HEIGHTS = (1, 2, 4, 8, 16, 32, 64)
_FEWEST_THREADS = 32
# In a stage. All of a shader's loops then stay far below a software adapter's 65,535 turns.
_MOST_WAITS = 1024


def row_fused(
    stages: Sequence[Stage], users: Counter[Buffer], limits: Limits
) -> Iterator[Stage | Rows]:
    """Cut the stages into the runs that take the least time in all, and keep their order.

    `users` says how many stages of the whole plan use each buffer.
    """
    planner, joining = _Planner(stages, users, limits), set(filter(_can_join, stages))
    # From the end: the least time from each stage on, and what runs first for that.
    times, firsts = [0.0] * (len(stages) + 1), list[Stage | Rows](stages)
    for start in reversed(range(len(stages))):
        run = list(takewhile(joining.__contains__, stages[start : start + _MOST_STAGES]))
        times[start] = times[start + 1] + (cycles_alone(run[0]) if run and len(stages) > 1 else 0)
        choices = ((cycles + times[start + n], n, band) for cycles, n, band in planner.choices(run))
        for time, length, band in sorted(x for x in choices if x[0] < times[start]):
            if rows := planner.as_rows(run[:length], band):
                times[start], firsts[start] = time, rows
                break
    start = 0
    while start < len(stages):
        yield (first := firsts[start])
        start += len(first.stages) if isinstance(first, Rows) else 1


def _can_join(stage: Stage) -> bool:
    inlined = (view.buffer for view in stage.reads() if isinstance(view.buffer, Inlined))
    # An inlined sum has loops that no `Effort` counts.
    if any(isinstance(buffer.stage.core, Reduction) for buffer in inlined):
        return False
    return isinstance(stage.core, Contraction | Depthwise | Reduction | Lookup | None)


class _Planner:
    def __init__(self, stages: Sequence[Stage], users: Counter[Buffer], limits: Limits) -> None:
        self._users, self._limits = users, limits
        self._reads = {stage: read_by(stage) for stage in stages}
        self._times: dict[tuple[Stage, Band, frozenset[Buffer]], float] = {}

    def choices(self, run: list[Stage]) -> Iterator[tuple[float, int, Band]]:
        """Yield each way to run the first few stages together: its time, their number, its band."""
        products = [math.prod(x.shape[:-1]) for x in run if isinstance(x.core, Contraction)]
        sums = [math.prod(x.shape) for x in run if isinstance(x.core, Reduction)]
        fits = cache(lambda n: can_bind(run[:n], self._limits, self._private(run[:n])))
        for rows in dict.fromkeys([*products[:1], *sums[:1], 1]):
            passed = list(self._passed(run, rows))
            while len(passed) > 1 and not fits(len(passed)):
                passed.pop()
            for band in _bands(run[: len(passed)], rows) if len(passed) > 1 else ():
                total = float(DISPATCH)
                for length, (stage, near) in enumerate(zip(run, passed, strict=False), 1):
                    if (key := (stage, band, near)) not in self._times:
                        self._times[key] = _cycles(*key)
                    total += self._times[key]
                    if length > 1 and fits(length):
                        yield total, length, band

    def _passed(self, run: list[Stage], rows: int) -> Iterator[frozenset[Buffer]]:
        """Yield what each stage reads of the earlier ones' results, as long as it keeps to rows."""
        written: dict[Buffer, list[View]] = {}
        products = 0
        for stage in run:
            products += isinstance(stage.core, Contraction)
            if not _has_rows(stage, rows) or products > _MOST_PRODUCTS:
                return
            passed = frozenset(self._reads[stage] & written.keys())
            if passed and rows > 1:
                if any(view.buffer in passed for view in _across_rows(stage)):
                    return
                views = row_views(stage)
                own = ([*written[x], *(v for v in views if v.buffer is x)] for x in passed)
                if not all(_keep_to_rows(group, rows) for group in own):
                    return
            yield passed
            for view in stage.stores:
                written.setdefault(view.buffer, []).append(view)

    def as_rows(self, stages: list[Stage], band: Band) -> Rows | None:
        """Keep in shared memory what fits and no other stage uses. Give up if too much is left."""
        room = SHARED_BYTES // WORD_BYTES - band.threads * sum(map(band.is_one_team, stages))
        products = (
            RowProduct.of(x, x.core, band.height) for x in stages if isinstance(x.core, Contraction)
        )
        room -= EXCHANGE_WORDS * any(product.slices > 1 for product in products)
        views, shared = [view for stage in stages for view in row_views(stage)], {}
        for buffer in self._private(stages):
            pitch = math.prod(buffer.shape) // band.rows
            # Few lengths, so that generic shaders do not multiply.
            words = pitch * band.height + -(pitch * band.height) % _FEWEST_THREADS
            is_dense = band.rows == 1 or all(
                _has_pitch(view, band.rows, pitch) for view in views if view.buffer is buffer
            )
            if is_dense and words <= room:
                shared[buffer], room = words, room - words
        return Rows(stages, band, shared) if can_bind(stages, self._limits, shared) else None

    def _private(self, stages: list[Stage]) -> list[Buffer]:
        own = Counter(x for stage in stages for x in self._reads[stage] | written_by(stage))
        written = dict.fromkeys(view.buffer for stage in stages for view in stage.stores)
        passing = (buffer for buffer in written if buffer.is_in_arena and not buffer.is_pinned)
        return [buffer for buffer in passing if own[buffer] == self._users[buffer]]


def _has_rows(stage: Stage, rows: int) -> bool:
    if isinstance(core := stage.core, Contraction):
        is_plain = len(core.b.shape) == core.depth_rank + 1
        extents = Extents.of(core)
        return is_plain and extents.rows == rows and extents.depth <= DEEPEST_PRODUCT
    return row_rank(stage.shape, rows) is not None


def _across_rows(stage: Stage) -> Iterator[View]:
    """Yield the views in which a row of the stage may read anywhere."""
    match stage.core:
        case Reduction():
            yield from stored(x for x in stage.core.views() if isinstance(x.buffer, Inlined))
        case Depthwise():
            yield from stored(stage.core.views())
        case Lookup():
            yield stage.core.source
        case Contraction(a, b):
            yield from stored([a, b] if isinstance(a.buffer, Inlined) else [b])


def _bands(stages: list[Stage], rows: int) -> Iterator[Band]:
    yield from (Band(rows, height, THREADS) for height in _HEIGHTS if height < 2 * rows)
    if not any(isinstance(stage.core, Contraction) for stage in stages):
        sources = (x.core.source if isinstance(x.core, Reduction) else x for x in stages)
        longest = max(math.prod(x.shape) for x in sources) // rows
        if (threads := max(power_of_two(longest // LANES), _FEWEST_THREADS)) < THREADS:
            yield Band(rows, 1, threads)


def _cycles(stage: Stage, band: Band, passed: frozenset[Buffer]) -> float:
    """Return the time of one stage in a run. Its workgroups have written what is `passed`."""
    bands = band.rows / band.height
    if isinstance(stage.core, Contraction):
        effort = _product_effort(stage, stage.core, band, passed)
        effort = effort.plus(epilogue_effort(stage, passed).shared_by(bands, 1))
    else:
        whole, team = item_effort(stage, passed), band.threads if band.is_one_team(stage) else 1
        items = item_walk(stage, row_rank(stage.shape, band.rows) or 0).count * band.height
        effort = whole.shared_by(bands, math.ceil(items / band.threads) * whole.waits / team)
        if team > 1:
            # Each level of the tree is a round of the whole workgroup through shared memory.
            effort = effort.plus(Effort(near=team.bit_length() * team / LANES, waits=1))
        if isinstance(stage.core, Reduction):
            terms = math.prod(stage.core.source.shape) // math.prod(stage.shape)
            if terms > team * MOST_TERMS_PER_THREAD:
                return math.inf
    return effort.cycles(band.groups, band.threads) if effort.waits <= _MOST_WAITS else math.inf


def _product_effort(
    stage: Stage, core: Contraction, band: Band, passed: frozenset[Buffer]
) -> Effort:
    product, (_, _, columns, depth) = RowProduct.of(stage, core, band.height), Extents.of(core)
    steps, passes = product.items * product.steps, math.ceil(product.items / THREADS)
    # Threads that read the same vector get it at half the price, unless they must compute it.
    share = product.step / LANES if isinstance(core.a.buffer, Inlined) else 0.5
    distinct = 0 if core.a.buffer in passed else band.height * depth
    left = loading(core.a, steps * product.block * LANES * share, distinct)
    gathered = LANES if core.b.strides[-1] > 1 else 1
    right = loading(core.b, steps * product.step * LANES * gathered, depth * columns)
    waits = passes * math.ceil(product.steps / product.slices) * (1 + left.waits)
    effort = Effort(band.height * depth * columns).plus(left).plus(right)
    if product.slices > 1:
        effort = effort.plus(Effort(near=2 * THREADS * product.block))
        waits += product.block * (1 + product.slices / 16) / 2
    return effort._replace(waits=waits)


def _keep_to_rows(views: list[View], rows: int) -> bool:
    """Whether no row of one of these views of a buffer meets another row of any."""
    (axes, *others), spans = (_row_axes(view, rows) for view in views), _spans(views, rows)
    length = max(spans) - min(spans) + 1
    return all(other == axes for other in others) and are_nested([*axes, (length, 1)])


def _has_pitch(view: View, rows: int, pitch: int) -> bool:
    spans = _spans([view], rows)
    return _row_axes(view, rows) == [(rows, pitch)] and min(spans) >= 0 and max(spans) < pitch


def _row_axes(view: View, rows: int) -> list[tuple[int, int]]:
    rank = row_rank(view.shape, rows) or 0
    runs = merged_axes(view.shape[:rank], [view.strides[:rank]])
    return [(size, stride) for size, (stride,) in runs]


def _spans(views: list[View], rows: int) -> list[int]:
    """Return the lowest and the highest offset in each view's first row."""
    return [
        view.offset + sum(side((size - 1) * stride, 0) for size, stride in view.axes[rank:])
        for view in views
        for rank in [row_rank(view.shape, rows) or 0]
        for side in (min, max)
    ]
