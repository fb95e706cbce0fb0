"""From stages to dispatches: each a shader, with its buffers and its grid of workgroups."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from tapeflow.backends.webgpu.bindings import buffers_of, may_be_uniform
from tapeflow.backends.webgpu.inlining import with_inlining
from tapeflow.backends.webgpu.limits import WORD_BYTES, Limits
from tapeflow.backends.webgpu.ordering import in_chains
from tapeflow.backends.webgpu.routines.core import Routine
from tapeflow.backends.webgpu.row_fusion import row_fused
from tapeflow.backends.webgpu.side_by_side import Group, Work, side_by_side
from tapeflow.backends.webgpu.splitting import (
    PartialProduct,
    PartialReduction,
    in_parts,
    within_limit,
)
from tapeflow.backends.webgpu.tiling import strip_for, teams_for, tiling_for
from tapeflow.backends.webgpu.wgsl.contraction import write_contraction
from tapeflow.backends.webgpu.wgsl.depthwise import write_depthwise
from tapeflow.backends.webgpu.wgsl.items import write_items
from tapeflow.backends.webgpu.wgsl.reduction import write_reduction
from tapeflow.backends.webgpu.wgsl.rows import Rows, write_rows
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.transposition import crossing_axis, write_transposition
from tapeflow.compiler.fusion.stages import Contraction, Depthwise, HostStage, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.monitoring import KernelProfile

# A smaller stage ends too soon to gain from knowing its sizes, and shares a shader with others.
_SMALLEST_SPECIALISED = 1 << 15


class Dispatch(NamedTuple):
    """The shader's bindings are its `buffers` in order, and then its `words`, if it has any."""

    source: str
    buffers: list[Buffer]
    words: list[int]
    grid: tuple[int, int]
    profile: KernelProfile


def dispatches_of(
    stages: Sequence[Stage | HostStage], limits: Limits, *, is_generic: bool
) -> Iterator[Dispatch | HostStage]:
    items = _planned(stages, limits)
    # What adds up a deep sum's parts is a new stage, which may join the work that follows.
    if len(cut := list(_with_parts(items))) > sum(len(_stages(item)) for item in items):
        items = _planned(cut if is_generic else with_inlining(cut, limits), limits)
    for host, run in groupby(items, lambda x: x if isinstance(x, HostStage) else None):
        if isinstance(host, HostStage):
            yield host
            continue
        works = (x for item in run if not isinstance(item, HostStage) for x in _works(item, limits))
        for group in side_by_side((Group(x, _written([x], is_generic)) for x in works), limits):
            shader = _written(group.works, is_generic) if group.works[1:] else group.shaders[0]
            yield _dispatch(shader, group.stages, limits)


def _planned(stages: Sequence[Stage | HostStage], limits: Limits) -> list[Stage | HostStage | Rows]:
    """Split what binds too much, and join what gains by it. Nothing moves past a host stage."""
    fitting = [
        part for x in stages for part in (within_limit(x, limits) if isinstance(x, Stage) else [x])
    ]
    users = Counter(buffer for x in fitting if isinstance(x, Stage) for buffer in buffers_of(x))
    items: list[Stage | HostStage | Rows] = []
    for is_host, run in groupby(fitting, lambda x: isinstance(x, HostStage)):
        if is_host:
            items += run
        else:
            chains = in_chains([x for x in run if isinstance(x, Stage)])
            items += row_fused(list(chains), users, limits)
    return items


def _stages(item: Stage | HostStage | Rows) -> Sequence[Stage | HostStage]:
    return item.stages if isinstance(item, Rows) else [item]


def _with_parts(items: Sequence[Stage | HostStage | Rows]) -> Iterator[Stage | HostStage]:
    for item in items:
        yield from in_parts(item) if isinstance(item, Stage) else _stages(item)


def _works(item: Stage | Rows, limits: Limits) -> Iterator[Work]:
    if isinstance(item, Rows):
        yield Work(item.stages, partial(write_rows, rows=item))
        return
    first, *rest = in_parts(item)
    yield _work(first)
    for combining in (part for x in rest for part in within_limit(x, limits)):
        yield from _works(combining, limits)


def _work(stage: Stage) -> Work:
    write: Callable[..., None] = write_items
    is_heavy = False
    match core := stage.core:
        case Contraction():
            tile = tiling_for(core).tile
            write, is_heavy = partial(write_contraction, core=core, tile=tile), tile.blocks > 1
        case PartialProduct(product, tile):
            write = partial(write_contraction, core=product, tile=tile, parts=stage.shape[0])
            is_heavy = tile.blocks > 1
        case Reduction() if (size := teams_for(stage, core).size) > 1:
            write = partial(write_reduction, core=core, size=size)
        case PartialReduction(terms, size):
            write = partial(write_reduction, core=terms, size=size, parts=stage.shape[0])
        case Depthwise():
            write = partial(write_depthwise, core=core, strip=strip_for(stage))
        case Routine():
            write = core.write
        case None if (axis := crossing_axis(stage)) is not None:
            write = partial(write_transposition, axis=axis)
    return Work([stage], partial(write, stage=stage), is_heavy, isinstance(core, Routine))


def _written(works: Sequence[Work], is_generic: bool) -> Shader:
    stages = [stage for work in works for stage in work.stages]
    views = [view for stage in stages for view in (*stage.reads(), *stage.stores)]
    is_small = max(math.prod(view.shape) for view in views) < _SMALLEST_SPECIALISED
    shader = Shader(is_generic=is_generic or is_small)
    for work in works:
        with shader.section():
            work.write(shader)
    return shader


def _dispatch(shader: Shader, stages: Sequence[Stage], limits: Limits) -> Dispatch:
    buffers = list(shader.bound)
    for buffer in buffers:
        if (nbytes := math.prod(buffer.shape) * WORD_BYTES) > limits.binding_bytes:
            raise ValueError(
                f"webgpu: {_profile(stages).name} needs a tensor of shape {buffer.shape}, "
                f"which takes {nbytes:,} bytes, but a shader can bind only "
                f"{limits.binding_bytes:,}. Use a smaller batch, or another backend."
            )
    rows = math.ceil(shader.groups / limits.workgroups_per_dimension)
    if rows > limits.workgroups_per_dimension:
        raise ValueError(f"webgpu: {shader.groups:,} workgroups are more than this adapter can run")
    grid = math.ceil(shader.groups / rows), rows
    excess = max(len(buffers) - limits.buffers_per_shader, 0)
    small = filter(may_be_uniform(stages).__contains__, buffers) if excess else ()
    uniforms = sorted(small, key=lambda buffer: math.prod(buffer.shape))[:excess]
    return Dispatch(shader.text(uniforms), buffers, shader.words, grid, _profile(stages))


def _profile(stages: Sequence[Stage]) -> KernelProfile:
    first, *_ = profiles = [stage.profile() for stage in stages]
    names = dict.fromkeys(name for profile in profiles for name in profile.name.split("+"))
    return profiles[-1]._replace(name="+".join(names), input_shapes=first.input_shapes)
