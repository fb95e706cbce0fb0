"""A deep sum that is cut into parts, so that more workgroups can share it.

The stage's first axis then says which part of the terms is summed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Int, Value


class Part(NamedTuple):
    """The part with this `number`, or with None all the terms."""

    number: Value | None = None
    parts: int = 1

    @classmethod
    def of(cls, index: Value, items: int, parts: int) -> Part:
        """Return the part that one of a stage's `items` belongs to."""
        return cls(index // index.shader.size(items // parts), parts) if parts > 1 else WHOLE

    def bounds(self, shader: Shader, terms: int) -> tuple[Int, Int]:
        if self.number is None:
            return 0, shader.size(terms)
        length = shader.size(math.ceil(terms / self.parts))
        start = self.number * length
        return start, (start + length).at_most(shader.size(terms))


WHOLE = Part()
