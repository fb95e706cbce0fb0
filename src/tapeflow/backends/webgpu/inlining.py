"""Computing an operand of a sum, such as a convolution, where it is read.

That saves the dispatch that pads an image, scales its channels, pools it or rearranges it, at the
price of doing so for each load.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapeflow.backends.webgpu.bindings import can_bind, read_by, stored, written_by
from tapeflow.backends.webgpu.limits import Limits
from tapeflow.backends.webgpu.tiling import cycles_alone
from tapeflow.backends.webgpu.wgsl.inlined import Inlined
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.stages import (
    Contraction,
    Depthwise,
    HostStage,
    Lookup,
    Reduction,
    Stage,
)
from tapeflow.compiler.fusion.views import Buffer, View, are_nested

# The work is written out for each of a thread's loads, and its loops count towards the thread's.
_LARGEST_FORMULA, _MOST_TERMS = 12, 4


def with_inlining(stages: Sequence[Stage | HostStage], limits: Limits) -> list[Stage | HostStage]:
    readers: defaultdict[Buffer, list[Stage]] = defaultdict(list)
    writers: defaultdict[Buffer, list[Stage]] = defaultdict(list)
    for stage in stages:
        if isinstance(stage, Stage):
            for users, buffers in ((readers, read_by(stage)), (writers, written_by(stage))):
                for buffer in buffers:
                    users[buffer].append(stage)
    gone: set[Stage] = set()
    for stage, buffer in _operands(stages):
        is_private = buffer.is_in_arena and not buffer.is_pinned and readers[buffer] == [stage]
        if is_private and (inlined := _inlined(buffer, writers[buffer])):
            changed = _reading(stage, buffer, inlined)
            if _pays(stage, changed, inlined.stage) and can_bind([changed], limits):
                stage.core, stage.origins = changed.core, inlined.stage.origins | stage.origins
                gone.update(writers[buffer])
    return [stage for stage in stages if stage not in gone]


def _operands(stages: Sequence[Stage | HostStage]) -> Iterator[tuple[Stage, Buffer]]:
    """Yield the buffers that each stage sums over, but for those that it also reads otherwise."""
    for x in stages:
        if isinstance(x, Stage) and isinstance(x.core, Contraction | Depthwise | Reduction):
            inlined = (view for view in x.core.views() if isinstance(view.buffer, Inlined))
            others = {view.buffer for view in (*loaded_views(x.stores.values()), *stored(inlined))}
            summed = dict.fromkeys(view.buffer for view in x.core.views())
            yield from ((x, buffer) for buffer in summed if buffer not in others)


def _inlined(buffer: Buffer, writers: list[Stage]) -> Inlined | None:
    """Describe the buffer, if one store writes its values and the others one number around them."""
    if written_by(*writers) != {buffer}:
        return None
    stores = [(stage, view, x) for stage in writers for view, x in stage.stores.items()]
    fills = {repr(x.value): x.value for _, _, x in stores if x.op == "constant"}
    producers = [(stage, view) for stage, view, x in stores if x.op != "constant"]
    is_covered = sum(math.prod(view.shape) for _, view, _ in stores) == math.prod(buffer.shape)
    if len(producers) != 1 or len(fills) > 1 or not is_covered:
        return None
    ((stage, target),) = producers
    if len(stage.stores) > 1 or not _is_light(stage) or not are_nested(target.axes):
        return None
    return Inlined(buffer.shape, buffer.dtype, stage=stage, fill=next(iter(fills.values()), None))


def _is_light(stage: Stage) -> bool:
    if any(isinstance(view.buffer, Inlined) for view in stage.reads()):
        return False
    if isinstance(stage.core, Reduction):
        is_short = math.prod(stage.core.source.shape) <= _MOST_TERMS * math.prod(stage.shape)
        return is_short and stage.node_count + stage.core.source.node_count <= _LARGEST_FORMULA
    return isinstance(stage.core, Lookup | None) and stage.node_count <= _LARGEST_FORMULA


def _pays(stage: Stage, changed: Stage, producer: Stage) -> bool:
    # A depthwise filter may have any number of rows, and each would add the producer's loops.
    if isinstance(stage.core, Depthwise) and isinstance(producer.core, Reduction):
        return False
    return cycles_alone(changed) < cycles_alone(producer) + cycles_alone(stage)


def _reading(stage: Stage, buffer: Buffer, inlined: Inlined) -> Stage:
    def moved(view: View) -> View:
        return view._replace(buffer=inlined) if view.buffer is buffer else view

    changed = replace(stage)
    changed.change_views(moved)
    return changed
