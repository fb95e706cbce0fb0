"""Reordering stages, so that those which could share a dispatch are neighbours.

No element has two writers, so a stage need only run after the writers of what it reads.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tapeflow.backends.webgpu.bindings import read_by, written_by
from tapeflow.compiler.fusion.stages import Depthwise, Stage
from tapeflow.compiler.fusion.views import Buffer

# In stages. It keeps the search short, and no buffer lives much longer for it.
_FARTHEST_MOVE = 12


def in_chains(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Follow each stage with one that goes on with its rows, where branches are interleaved."""
    writers: defaultdict[Buffer, list[Stage]] = defaultdict(list)
    sources: dict[Stage, set[Stage]] = {}
    for stage in stages:
        sources[stage] = {writer for buffer in read_by(stage) for writer in writers[buffer]}
        for buffer in written_by(stage):
            writers[buffer].append(stage)
    waiting, last = list(stages), None
    while waiting:
        near = waiting[:_FARTHEST_MOVE]
        following = (
            stage
            for stage in near
            if last in sources[stage] and _goes_on(last, stage) and sources[stage].isdisjoint(near)
        )
        last = next(following, near[0])
        waiting.remove(last)
        yield last


def _goes_on(first: Stage | None, second: Stage) -> bool:
    has_same_rows = first is not None and first.shape[:-1] == second.shape[:-1]
    return has_same_rows and not isinstance(second.core, Depthwise)
