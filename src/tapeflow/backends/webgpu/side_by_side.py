"""Independent work in one dispatch, where each part has a range of the workgroups.

That serves a detector's heads, the branches of a block, the phases of a transposed convolution and
an optimizer's many small updates. Apart, each would leave most of a card idle.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tapeflow.backends.webgpu.bindings import can_bind, read_by, written_by
from tapeflow.backends.webgpu.limits import SHARED_BYTES, Limits
from tapeflow.backends.webgpu.wgsl.memory import shared_bytes
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.compiler.fusion.stages import Stage

# Drivers take long to compile more.
_MOST_PARTS, _MOST_LINES = 6, 2500
# In dispatches. It keeps the search short, and no buffer lives much longer for it.
_FARTHEST_MOVE = 8
# Beside heavy work, few workgroups run at a time. So many then lose less than a dispatch takes.
_MOST_SLOWED_GROUPS = 256


class Work(NamedTuple):
    """What would be a dispatch. If it `is_heavy`, its threads take many registers."""

    stages: Sequence[Stage]
    write: Callable[[Shader], None]
    is_heavy: bool = False
    stays_alone: bool = False


class Group:
    """The work of a dispatch. `shaders` has each part's as it would be alone."""

    def __init__(self, work: Work, shader: Shader) -> None:
        self.works, self.shaders, self.stages = [work], [shader], list(work.stages)
        self._read, self._written = read_by(*work.stages), written_by(*work.stages)

    def must_precede(self, later: "Group") -> bool:
        return bool(self._written & later._read or self._read & later._written)

    def can_take(self, other: "Group", limits: Limits) -> bool:
        works, shaders = self.works + other.works, self.shaders + other.shaders
        if len(works) > _MOST_PARTS or any(work.stays_alone for work in works):
            return False
        if len({x.threads for x in shaders}) > 1 or sum(x.length for x in shaders) > _MOST_LINES:
            return False
        light = [x.groups for x, work in zip(shaders, works, strict=True) if not work.is_heavy]
        if len(light) < len(works) and sum(light) > _MOST_SLOWED_GROUPS:
            return False
        if shared_bytes([section for x in shaders for section in x.sections]) > SHARED_BYTES:
            return False
        shared = {buffer for x in shaders for buffer in x.memories if buffer not in x.bound}
        written = self._written | other._written
        return can_bind(self.stages + other.stages, limits, shared & written)

    def take(self, other: "Group") -> None:
        self.works += other.works
        self.shaders += other.shaders
        self.stages += other.stages
        self._read |= other._read
        self._written |= other._written


def side_by_side(singles: Iterable[Group], limits: Limits) -> list[Group]:
    """Move each work to the earliest dispatch that has room, and comes after all that it needs."""
    groups: list[Group] = []
    for single in singles:
        host = None
        for group in reversed(groups[-_FARTHEST_MOVE:]):
            if group.must_precede(single):
                break
            host = group if group.can_take(single, limits) else host
        if host is None:
            groups.append(single)
        else:
            host.take(single)
    return groups
