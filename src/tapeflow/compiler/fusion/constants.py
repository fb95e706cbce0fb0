"""How the values of a constant buffer are made from a graph's weights.

These are descriptions, not functions, so that an image can carry plain weights and leave their
packing to whatever loads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tapeflow.core.deferred import AnyArray, Form
from tapeflow.core.dtypes import Array, Shape


class Constant(Protocol):
    """A record. But for a weight or a literal, its first field is what it is made of."""

    def __getitem__(self, field: Any, /) -> Any: ...
    def evaluate(self, weights: Sequence[AnyArray]) -> AnyArray: ...


class Weight(NamedTuple):
    """One of the graph's weights, as it is. With a `form`, it is given as narrow numbers."""

    position: int
    form: Form | None = None

    def evaluate(self, weights: Sequence[AnyArray]) -> AnyArray:
        return weights[self.position]


class Literal(NamedTuple):
    """Values that are known when the graph is compiled."""

    values: Array

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        return self.values


class Strided(NamedTuple):
    """A view of another constant. Strides and offset count its elements in row-major order."""

    source: Constant
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        flat = np.ascontiguousarray(self.source.evaluate(weights)).reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return as_strided(flat[self.offset :], self.shape, strides)
