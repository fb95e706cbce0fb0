"""What an adapter allows, and how much of it a tensor takes."""

import math
from typing import NamedTuple

# Every element takes a word, a bool too.
WORD_BYTES = 4
SHARED_BYTES = 16384
# A quarter of what a uniform binding may have, since a buffer can be larger than its contents.
UNIFORM_BYTES = 16384
_VECTOR_BYTES = 16


class Limits(NamedTuple):
    """The defaults are those that every adapter has, and so those that a page is compiled for.

    Shaders keep to the default limits on a workgroup's threads and shared memory everywhere.
    """

    binding_bytes: int = 1 << 27
    buffers_per_shader: int = 8
    workgroups_per_dimension: int = 65535
    # Besides the one that holds a generic shader's sizes.
    uniforms_per_shader: int = 11


def device_bytes(elements: int) -> int:
    """Shaders may read a buffer as whole vectors, and none can be empty."""
    return max(math.ceil(elements * WORD_BYTES / _VECTOR_BYTES), 1) * _VECTOR_BYTES
