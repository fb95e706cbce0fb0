"""How far two boxes overlap, nearly as exactly as in `cpu`'s double precision.

Boxes on a grid often overlap by just the limit, and float32 would then keep other ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tapeflow.backends.webgpu.routines.core import read
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression

# An overlap that is short of the limit by this share of it has only been rounded.
_ROUNDING = 2.0**-45
# The first 12 bits of a mantissa. Products of such halves are exact.
_UPPER_HALF = -(1 << 12)


def box_at(edges: Expression, position: Value) -> list[Value]:
    count = position.shader.size(edges.shape[1])
    return [read(edges, position + count * side) for side in range(4)]


def if_touching(
    a: Sequence[Value], b: Sequence[Value], limit: float
) -> Iterator[tuple[Value, Value]]:
    """Yield once, in a branch: the intersection over union, and whether it reaches the limit."""
    shader = a[0].shader
    starts = [x.at_least(y) for x, y in zip(b[:2], a[:2], strict=True)]
    ends = [x.at_most(y) for x, y in zip(b[2:], a[2:], strict=True)]
    with shader.when((starts[0] < ends[0]) & (starts[1] < ends[1])):
        shared = _area([*starts, *ends])
        union = _area(a) + _area(b) - shared
        # A box with an edge that is not finite overlaps nothing.
        is_finite = ~(union.high + union.low).is_nan()
        limit = min(max(limit, 0), 2) * (1 - _ROUNDING)
        high = float(np.float32(limit))
        bound = _Wide(*(shader.constant(part, "float32") for part in (high, limit - high)))
        excess = shared - union * bound
        overlap = (~is_finite).select(0, shared.high / union.high)
        yield overlap, is_finite & (excess.high + excess.low > 0)


def _area(edges: Sequence[Value]) -> _Wide:
    top, left, bottom, right = edges
    return _exact_sum(bottom, -top) * _exact_sum(right, -left)


@dataclass(frozen=True)
class _Wide:
    """A number as the sum of two float32 values, with Dekker's and Knuth's arithmetic."""

    high: Value
    low: Value

    def __add__(self, other: _Wide) -> _Wide:
        total = _exact_sum(self.high, other.high)
        return _Wide(total.high, total.low + self.low + other.low)

    def __sub__(self, other: _Wide) -> _Wide:
        return self + _Wide(-other.high, -other.low)

    def __mul__(self, other: _Wide) -> _Wide:
        error = -(product := _rounded(self.high * other.high))
        for x in _halves(self.high):
            for y in _halves(other.high):
                error = _rounded(error + _rounded(x * y))
        return _Wide(product, error + self.high * other.low + self.low * other.high)


def _exact_sum(a: Value, b: Value) -> _Wide:
    total = _rounded(a + b)
    from_b = _rounded(total - a)
    return _Wide(total, _rounded(a - _rounded(total - from_b)) + _rounded(b - from_b))


def _halves(x: Value) -> tuple[Value, Value]:
    upper = (x.bits_as("int32") & _UPPER_HALF).bits_as("float32")
    return upper, _rounded(x - upper)


def _rounded(x: Value) -> Value:
    """Hide a value from the driver, whose algebra would cancel the errors that are sought."""
    # A grid has one layer, but no compiler can know that.
    return (x.bits_as("int32") ^ x.shader.let("i32(grid.z - 1u)")).bits_as("float32")
