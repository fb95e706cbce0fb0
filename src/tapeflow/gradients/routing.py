"""Sending gradients back to where values came from, which several rules share."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate

import numpy as np

from tapeflow.core.dtypes import Shape
from tapeflow.core.gradient_registry import Thunks
from tapeflow.core.sizes import holds_symbol
from tapeflow.core.tensor import Tensor, TensorSpec, wrap
from tapeflow.ops import grids
from tapeflow.ops.arithmetic import maximum
from tapeflow.ops.creation import ones
from tapeflow.ops.scattering import unsorted_segment_sum
from tapeflow.ops.slicing import split


def numbered(shape: Shape, first: int = 0) -> Tensor:
    """Return consecutive integers in `shape`."""
    if holds_symbol((first, *shape)):
        return grids.range(first, first + math.prod(shape), dtype="int32").reshape(shape)
    return wrap(np.arange(first, first + math.prod(shape), dtype=np.int32).reshape(shape))


def routed_back(dy: Tensor, move: Callable[..., Tensor], **inputs: TensorSpec) -> Thunks:
    """Return the gradients of `move(*inputs)`, each of whose values is a copy of an input's.

    Moving the inputs' serial numbers instead shows where each value of the result came from.
    """
    shapes = [x.shape for x in inputs.values()]
    sizes = [math.prod(shape) for shape in shapes]

    @cache
    def parts() -> list[Tensor]:
        sources = move(*map(numbered, shapes, accumulate(sizes, initial=0)))
        return split(unsorted_segment_sum(dy, sources, sum(sizes)), sizes)

    def part(index: int) -> Tensor:
        return parts()[index].reshape(shapes[index])

    return {name: partial(part, index) for index, name in enumerate(inputs)}


def divided_by_counts(dy: Tensor, groups: Tensor, axis: int) -> Tensor:
    """Divide each slice along `axis` by how often `groups` names it, if it does at all."""
    counts = unsorted_segment_sum(ones(groups.shape, "int32"), groups, dy.shape[axis])
    return dy / maximum(counts, 1).reshape(counts.shape + (1,) * (dy.ndim - axis - 1))
