"""The buffers that stages need, and whether one shader can bind them all."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from tapeflow.backends.webgpu.limits import UNIFORM_BYTES, Limits, device_bytes
from tapeflow.backends.webgpu.wgsl.inlined import Inlined
from tapeflow.compiler.fusion.stages import Lookup, Stage
from tapeflow.compiler.fusion.views import POSITION, Buffer, View

# Metal has one table of 31 places for buffers of every kind.
_MOST_WITH_UNIFORMS = 28


def stored(views: Iterable[View]) -> Iterator[View]:
    """Yield the views that are in memory, and for an inlined one those that it is made of."""
    for view in views:
        if isinstance(view.buffer, Inlined):
            yield from stored(view.buffer.stage.reads())
        elif view.buffer.dtype != POSITION:
            yield view


def read_by(*stages: Stage) -> set[Buffer]:
    return {view.buffer for stage in stages for view in stored(stage.reads())}


def written_by(*stages: Stage) -> set[Buffer]:
    return {view.buffer for stage in stages for view in stage.stores}


def buffers_of(*stages: Stage) -> set[Buffer]:
    return read_by(*stages) | written_by(*stages)


def can_bind(stages: Sequence[Stage], limits: Limits, shared: Collection[Buffer] = ()) -> bool:
    count = len(buffers_of(*stages)) - len(shared)
    if (excess := count - limits.buffers_per_shader) <= 0:
        return True
    most = min(limits.uniforms_per_shader, len(may_be_uniform(stages)))
    return excess <= most and count <= _MOST_WITH_UNIFORMS


def may_be_uniform(stages: Sequence[Stage]) -> set[Buffer]:
    """Return the small operands, such as biases, that can be bound as uniform buffers.

    Those have a limit of their own. They are slow where threads read different places, so no sum
    reads one.
    """
    cores = (x.core for x in stages if x.core and not isinstance(x.core, Lookup))
    summed = {view.buffer for core in cores for view in stored(core.views())}
    operands = read_by(*stages) - written_by(*stages) - summed
    return {x for x in operands if device_bytes(math.prod(x.shape)) <= UNIFORM_BYTES}
