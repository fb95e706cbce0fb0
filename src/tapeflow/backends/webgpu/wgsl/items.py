"""The stages in which each thread works alone: elementwise work, lookups and short sums."""

import math
from collections.abc import Sequence

from tapeflow.backends.webgpu.wgsl.cursors import Cursor, Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.depthwise import Windows
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.reduction import Team, fold, source_views
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.stages import Depthwise, Lookup, Pick, Reduction, Stage
from tapeflow.compiler.fusion.views import View


def write_items(shader: Shader, stage: Stage) -> None:
    walk = item_walk(stage)
    shader.launch(math.ceil(walk.count / THREADS), THREADS)
    index = shader.group * THREADS + shader.thread
    with shader.when(index < shader.size(walk.count)):
        write_item(shader, stage, walk.to(index, starts(shader, walked_views(stage))), walk.width)


def walked_views(stage: Stage) -> list[View]:
    """Return the views whose leading axes are the stage's."""
    match stage.core:
        case Lookup():
            return [stage.core.origins, *stage.core.tables, *epilogue_views(stage)]
        case Reduction():
            return [*source_views(stage.core), *epilogue_views(stage)]
        case Depthwise():
            windows = Windows(stage, stage.core)
            return [windows.origins, windows.weights, *epilogue_views(stage)]
    return epilogue_views(stage)


def item_walk(stage: Stage, first: int = 0) -> Walk:
    # A lookup's vector must have one offset for all its lanes.
    tables = stage.core.tables if isinstance(stage.core, Lookup) else []
    may_widen = all(x.shape and x.shape[-1] % LANES == 0 and not x.strides[-1] for x in tables)
    return Walk(stage.shape, walked_views(stage), first, may_widen=may_widen)


def write_item(shader: Shader, stage: Stage, cursors: Cursors, width: int) -> None:
    write_epilogue(shader, stage, cursors, width, core_result(shader, stage, cursors, width))


def core_result(shader: Shader, stage: Stage, cursors: Cursors, width: int) -> Value | None:
    match stage.core:
        case Lookup():
            return _blended(cursors[stage.core.origins], stage.core.picks, cursors, width)
        case Reduction():
            return fold(shader, stage.core, len(stage.shape), cursors, width, Team.of_one(shader))
        case Depthwise():
            return Windows(stage, stage.core).sums(shader, cursors, width)[0]
    return None


def _blended(origin: Cursor, picks: Sequence[Pick], cursors: Cursors, width: int) -> Value:
    """The first pick is blended first."""
    if not picks:
        return origin.load(width)
    *inner, pick = picks
    found = [
        _blended(origin.moved(cursors[x].load(), 1), inner, cursors, width) for x in pick.offsets
    ]
    if pick.share is None:
        return found[0]
    first, second = found
    return (second - first) * cursors[pick.share].load(width) + first
