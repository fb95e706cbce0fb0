"""The kernel for Einstein summation. The op of that name is composed of other kernels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.backends.cpu.conversion import as_number, convert
from tapeflow.backends.cpu.matrices import product
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Computed, joined_dtype
from tapeflow.core.errors import DTypeError
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.equations import Labels, parse_equation


class _Term(NamedTuple):
    values: Array
    labels: Labels

    def arranged(self, order: Sequence[str]) -> Array:
        """Return these axes: the diagonal of a label that is repeated, summed over the others."""
        given, wanted = ([self.labels.index(x) for x in side] for side in (self.labels, order))
        return np.asarray(np.einsum(self.values, given, wanted))


@kernel("Einsum")
def einsum(tensors: list[Array], *, equation: str) -> Computed:
    inputs, output, sizes = parse_equation(equation, tuple(x.shape for x in tensors))
    dtypes = [DTYPE_NAMES[as_number(x).dtype] for x in tensors]
    if "string" in dtypes:
        raise DTypeError("einsum: got string, but takes only numbers")
    dtype = joined_dtype("einsum", dtypes)
    terms = [
        _Term(np.broadcast_to(convert(x, dtype), [sizes[label] for label in labels]), labels)
        for x, labels in zip(tensors, inputs, strict=True)
    ]
    # Not NumPy's own order of products, which it would give to BLAS.
    while len(terms) > 1:
        a = terms.pop(0)
        b = terms.pop(max(range(len(terms)), key=lambda i: len({*a.labels} & {*terms[i].labels})))
        terms.insert(0, _contract(a, b, set(output).union(*(term.labels for term in terms))))
    return convert(terms[0].arranged(output), dtype)


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    """Multiply two terms, and sum over the labels that are not `needed`."""
    left, right = set(a.labels), set(b.labels)
    batch, depth = sorted(left & right & needed), sorted(left & right - needed)
    rows, columns = sorted(left - right & needed), sorted(right - left & needed)
    x, y = a.arranged([*batch, *rows, *depth]), b.arranged([*batch, *depth, *columns])
    shape = (*x.shape[: len(batch) + len(rows)], *y.shape[len(batch) + len(depth) :])
    matrices = _as_matrices(x, len(batch), len(rows)), _as_matrices(y, len(batch), len(depth))
    return _Term(product(*matrices).reshape(shape), (*batch, *rows, *columns))


def _as_matrices(x: Array, batch_rank: int, row_rank: int) -> Array:
    cut = batch_rank + row_rank
    groups = x.shape[:batch_rank], x.shape[batch_rank:cut], x.shape[cut:]
    return x.reshape([math.prod(sizes) for sizes in groups])
