"""How long work takes on a card, in its cycles. Tiles and fusions are chosen by this.

The figures are those of a card of the middle class. None has been tuned on one.
"""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.inlined import Inlined
from tapeflow.backends.webgpu.wgsl.items import item_walk
from tapeflow.backends.webgpu.wgsl.shader import THREADS
from tapeflow.backends.webgpu.wgsl.values import LANES
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.stages import Depthwise, Lookup, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer, View

# About 5 µs, to encode it and to drain the card before the next.
DISPATCH = 8000
_UNITS, _THREADS_PER_UNIT = 32, 1024
BUSY_THREADS = _UNITS * _THREADS_PER_UNIT
# What a compute unit does in a cycle.
_OPERATIONS, _NEAR_VECTORS, _FAR_VECTORS = 128, 8, 3
_LATENCY = 300
# A driver unrolls a plain loop, so that this many of its loads wait together.
LOADS_IN_FLIGHT = 4
# To divide an offset by a stride, test the quotient and move a cursor by it.
_OPERATIONS_PER_AXIS = 8


class Effort(NamedTuple):
    """Operations on numbers, vectors that are moved, and one thread's waits for memory.

    A `near` vector is in shared memory or in the unit's own cache. A `far` one is not.
    """

    operations: float = 0
    near: float = 0
    far: float = 0
    waits: float = 0

    def plus(self, other: Effort) -> Effort:
        return Effort(*(a + b for a, b in zip(self, other, strict=True)))

    def shared_by(self, count: float, waits: float) -> Effort:
        return Effort(self.operations / count, self.near / count, self.far / count, waits)

    def cycles(self, groups: int, threads: int = THREADS) -> float:
        """Return the time of so many workgroups, each with this effort. Its kinds overlap a bit."""
        turns = max(groups / _UNITS, 1)
        return math.hypot(
            turns * self.operations / _OPERATIONS,
            turns * self.near / _NEAR_VECTORS,
            turns * self.far / _FAR_VECTORS,
            max(groups * threads / BUSY_THREADS, 1) * self.waits * _LATENCY,
        )


def loading(view: View, elements: float, distinct: float) -> Effort:
    """Return the effort to load so many elements, of which only the `distinct` ones are far."""
    near, far = elements / LANES, min(elements, distinct) / LANES
    if not isinstance(view.buffer, Inlined):
        return Effort(0, near, far)
    stage = view.buffer.stage
    size, each = math.prod(stage.shape), item_effort(stage)
    finding = elements / item_walk(stage).width * len(stage.shape) * _OPERATIONS_PER_AXIS
    operations, near = (n * elements / size for n in (each.operations, each.near))
    return Effort(operations + finding, near, far * max(each.far * LANES / size, 1), each.waits - 1)


def epilogue_effort(stage: Stage, passed: Container[Buffer] = ()) -> Effort:
    """The workgroup has itself just written the buffers that are `passed`."""
    size = math.prod(stage.shape)
    effort = Effort(size * stage.node_count, 0, size * len(stage.stores) / LANES, 1)
    for view in loaded_views(stage.stores.values()):
        effort = effort.plus(_reading(view, size, passed))
    return effort


def item_effort(stage: Stage, passed: Container[Buffer] = ()) -> Effort:
    """Return the whole stage's effort if each thread works alone, and the waits for one item."""
    effort, size, terms, views = epilogue_effort(stage, passed), math.prod(stage.shape), 0, []
    match core := stage.core:
        case Depthwise():
            terms, views = math.prod(slide.taps for slide in core.window), list(core.views())
            effort = effort.plus(Effort(size * terms, waits=core.window[0].taps))
        case Reduction():
            terms, views = math.prod(core.source.shape) // size, loaded_views([core.source])
            operations = size * terms * core.source.node_count
            effort = effort.plus(Effort(operations, waits=math.ceil(terms / LOADS_IN_FLIGHT)))
        case Lookup():
            # It loads single numbers, and each takes as long as a vector.
            found = math.prod(len(pick.offsets) for pick in core.picks)
            terms = LANES * found + LANES * len(core.tables) // item_walk(stage).width
            views = [core.source]
            effort = effort.plus(Effort(size * terms, waits=1))
    for view in views:
        effort = effort.plus(_reading(view, size * terms, passed))
    return effort


def _reading(view: View, elements: int, passed: Container[Buffer]) -> Effort:
    distinct = math.prod(size for size, stride in view.axes if stride)
    is_near = view.buffer in passed
    return loading(view, elements, 0 if is_near else min(distinct, math.prod(view.buffer.shape)))
