"""Kernels for matrix products, and the one way in which any kernel here multiplies matrices."""

import math
from collections.abc import Callable

import numpy as np

from tapeflow.backends.cpu.conversion import numbers_alike
from tapeflow.core.backend import backends
from tapeflow.core.dtypes import FLOAT32, Array, Computed
from tapeflow.core.kernel_registry import kernel

# OpenBLAS shares a product among threads of its own beyond about so many multiply-adds, by dtype
# character, and a dot product beyond about so many terms. They stall beside a busy process.
MOST_ON_ONE_THREAD = {"f": 1 << 18, "d": 1 << 18, "F": 4000}
_LONGEST_DOT = 8192
# A batch of small products with more work than this is worth our own threads.
_MOST_IN_A_BATCH = 1 << 21

# By backend, what multiplies larger matrices in place of BLAS.
large_products: dict[str, Callable[[Array, Array], Array]] = {}


@kernel("BatchMatMul")
def matmul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Computed:
    if not (a.dtype is b.dtype is FLOAT32):
        a, b = numbers_alike(a, b)
    return product(a.mT if transpose_a else a, b.mT if transpose_b else b)


def product(a: Array, b: Array) -> Array:
    """Return `a @ b`, for arrays of one dtype with at least two axes."""
    # No product has more multiply-adds than this.
    if a.size * b.size > MOST_ON_ONE_THREAD.get(a.dtype.char, math.inf) and _is_large(a, b):
        return large_products.get(backends.active, np.matmul)(a, b)
    y: Array = a @ b
    return y


def _is_large(a: Array, b: Array) -> bool:
    a_shape, b_shape = a.shape, b.shape
    most = MOST_ON_ONE_THREAD[a.dtype.char]
    # NumPy says what is wrong with any that do not fit.
    if min(a.ndim, b.ndim) < 2 or a_shape[-1] != b_shape[-2]:
        return False
    rows, depth, columns = a_shape[-2], a_shape[-1], b_shape[-1]
    return bool(
        rows * depth * columns > most
        or depth > _LONGEST_DOT
        or max(a.size * columns, b.size * rows) > _MOST_IN_A_BATCH
    )
