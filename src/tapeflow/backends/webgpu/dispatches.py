"""From stages to dispatches: each a shader, with its buffers and its grid of workgroups."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tapeflow.backends.webgpu.limits import WORD_BYTES, Limits
from tapeflow.backends.webgpu.routines.core import Routine
from tapeflow.backends.webgpu.row_fusion import Rows, row_fused
from tapeflow.backends.webgpu.splitting import in_parts, within_limit
from tapeflow.backends.webgpu.tiling import strip_for, teams_for, tile_for
from tapeflow.backends.webgpu.wgsl.contraction import write_contraction
from tapeflow.backends.webgpu.wgsl.depthwise import write_depthwise
from tapeflow.backends.webgpu.wgsl.items import write_items
from tapeflow.backends.webgpu.wgsl.reduction import write_reduction
from tapeflow.backends.webgpu.wgsl.rows import write_rows
from tapeflow.backends.webgpu.wgsl.shader import Shader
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


class _Work(NamedTuple):
    stages: Sequence[Stage]
    write: Callable[[Shader], None]


def dispatches_of(
    stages: Sequence[Stage | HostStage], limits: Limits, *, is_generic: bool
) -> Iterator[Dispatch | HostStage]:
    most = limits.buffers_per_shader
    fitting = [
        part for x in stages for part in (within_limit(x, most) if isinstance(x, Stage) else [x])
    ]
    for item in row_fused(fitting, most):
        if isinstance(item, HostStage):
            yield item
        else:
            yield from (_dispatch(work, limits, is_generic) for work in _shared_out(item, most))


def _shared_out(item: Stage | Rows, most: int) -> Iterator[_Work]:
    if isinstance(item, Rows):
        yield _Work(item.stages, lambda shader: write_rows(shader, *item))
        return
    write: Callable[..., None]
    parts = 1
    match item.core:
        case Contraction():
            tile, parts = tile_for(item.core)
            write = partial(write_contraction, tile=tile, parts=parts)
        case Reduction() if (teams := teams_for(item, item.core)).size > 1:
            parts = teams.parts
            write = partial(write_reduction, size=teams.size, parts=parts)
        case Depthwise():
            write = partial(write_depthwise, strip=strip_for(item, item.core))
        case Routine():
            yield _Work([item], partial(item.core.write, stage=item))
            return
        case _:
            yield _Work([item], partial(write_items, stage=item))
            return
    stage, *rest = in_parts(item, parts) if parts > 1 else [item]
    yield _Work([stage], partial(write, stage=stage, core=stage.core))
    for combining in (part for x in rest for part in within_limit(x, most)):
        yield from _shared_out(combining, most)


def _dispatch(work: _Work, limits: Limits, is_generic: bool) -> Dispatch:
    views = [view for stage in work.stages for view in (*stage.reads(), *stage.stores)]
    is_small = max(math.prod(view.shape) for view in views) < _SMALLEST_SPECIALISED
    shader = Shader(is_generic=is_generic or is_small)
    work.write(shader)
    buffers = [buffer for buffer, memory in shader.memories.items() if not memory.is_shared]
    for buffer in buffers:
        if (nbytes := math.prod(buffer.shape) * WORD_BYTES) > limits.binding_bytes:
            raise ValueError(
                f"webgpu: {_profile(work.stages).name} needs a tensor of shape {buffer.shape}, "
                f"which takes {nbytes:,} bytes, but a shader can bind only "
                f"{limits.binding_bytes:,}. Use a smaller batch, or another backend."
            )
    rows = math.ceil(shader.groups / limits.workgroups_per_dimension)
    if rows > limits.workgroups_per_dimension:
        raise ValueError(f"webgpu: {shader.groups:,} workgroups are more than this adapter can run")
    grid = math.ceil(shader.groups / rows), rows
    return Dispatch(shader.text(), buffers, shader.words, grid, _profile(work.stages))


def _profile(stages: Sequence[Stage]) -> KernelProfile:
    first, *_ = profiles = [stage.profile() for stage in stages]
    names = dict.fromkeys(name for profile in profiles for name in profile.name.split("+"))
    return profiles[-1]._replace(name="+".join(names), input_shapes=first.input_shapes)
