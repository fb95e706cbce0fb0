"""The forms in which a CPU's kernels want their weights: see `fusion.constants`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.compiler.fusion.constants import Strided, Weight
from tapeflow.core.deferred import AnyArray, Deferred
from tapeflow.core.dtypes import Array


class Unwidened(NamedTuple):
    """The stored numbers of a weight that has a form, or the operand of one of its scalings."""

    source: Weight
    scaling: int | None

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        weight = self.source.evaluate(weights)
        assert isinstance(weight, Deferred)
        assert weight.form == self.source.form
        return weight.stored() if self.scaling is None else weight.operands[self.scaling]


class Panels(NamedTuple):
    """`matrix`, with the axes (*batch, *depth, columns), as (*batch, panels, *depth, width).

    Zeros fill up the last panel.
    """

    matrix: Strided
    batch_rank: int
    width: int

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        matrix = self.matrix.evaluate(weights)
        *outer, columns = matrix.shape
        if missing := -columns % self.width:
            matrix = np.concatenate((matrix, np.zeros((*outer, missing), matrix.dtype)), -1)
        return np.moveaxis(matrix.reshape(*outer, -1, self.width), -2, self.batch_rank)

    def unpacked(self, panels: Array) -> Array:
        """Return the matrix, from what `evaluate` gave."""
        *outer, columns = self.matrix.shape
        return np.moveaxis(panels, self.batch_rank, -2).reshape(*outer, -1)[..., :columns]


class WinogradFilter(NamedTuple):
    """`matrix @ taps @ matrix.T` for each pair of channels, as (points, inputs, outputs)."""

    filter: Strided
    matrix: tuple[tuple[float, ...], ...]

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        height, width, inputs, outputs = self.filter.shape
        taps = self.filter.evaluate(weights).reshape(height * width, -1)
        at_points: Array = np.einsum("pt,tn->pn", np.kron(self.matrix, self.matrix), taps)
        return at_points.astype(np.float32).reshape(-1, inputs, outputs)


class BytePanels(NamedTuple):
    """`matrix - middle` as int8, with the axes (panels, steps of the depth, width, terms).

    The depth comes in runs, each of which zeros fill up to whole steps of `terms` terms.
    """

    matrix: Strided
    middle: int
    run: int
    terms: int
    width: int

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        columns = self.matrix.shape[-1]
        runs = _as_bytes(self.matrix.evaluate(weights), self.middle).reshape(-1, self.run, columns)
        padded = np.pad(runs, [(0, 0), (0, -self.run % self.terms), (0, -columns % self.width)])
        panels = padded.shape[-1] // self.width
        return padded.reshape(-1, self.terms, panels, self.width).transpose(2, 0, 3, 1)

    def unpacked(self, panels: Array) -> Array:
        """Return the matrix, from what `evaluate` gave."""
        shape, run = self.matrix.shape, self.run + -self.run % self.terms
        runs = panels.transpose(1, 3, 0, 2).reshape(-1, run, len(panels) * self.width)
        matrix: Array = runs[:, : self.run, : shape[-1]].reshape(shape) + np.int16(self.middle)
        return matrix


class ColumnTotals(NamedTuple):
    """The sums down the columns of `matrix - middle`.

    If it `is_paired`, they add the products of each four rows' first two with their last two.
    """

    matrix: Strided
    middle: int
    is_paired: bool

    def evaluate(self, weights: Sequence[AnyArray]) -> Array:
        columns = self.matrix.shape[-1]
        terms = _as_bytes(self.matrix.evaluate(weights), self.middle)
        if self.is_paired:
            first, second = terms.reshape(-1, 2, 2, columns).swapaxes(0, 1)
            terms = np.multiply(first, second, dtype=np.int16)
        totals: Array = terms.reshape(-1, columns).sum(0, np.int32)
        return totals


def _as_bytes(values: Array, middle: int) -> Array:
    with np.errstate(invalid="ignore"):
        return (values - np.int16(middle) if middle else values).astype(np.int8, order="C")
