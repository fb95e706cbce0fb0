"""The kernel for exact products of 8-bit integers."""

import math
from typing import Any

import numpy as np

from tapeflow.backends.cpu.conversion import convert
from tapeflow.backends.cpu.matrices import matmul
from tapeflow.backends.cpu.windows import patches
from tapeflow.core.dtypes import Array
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.integer_products import MOST_EXACT_TERMS, product_window


@kernel("IntegerProduct")
def integer_product(
    x: Array, filter: Array, lowest: Array, *, middle: int = 0, **attrs: Any
) -> Array:
    window = product_window(x.shape, filter.shape, **attrs)
    steps, depth = convert(x, "int32").astype(np.float32), math.prod(filter.shape[:-1])
    seen = patches(steps, window) if window else steps
    rows, columns = seen.shape[: seen.ndim - len(window) - 1], filter.shape[-1]
    a, b = seen.reshape(math.prod(rows), depth), filter.reshape(depth, columns)
    # NumPy multiplies floats far faster than integers.
    sums = np.zeros((len(a), columns), np.int32)
    for start in range(0, depth, MOST_EXACT_TERMS):
        part = slice(start, start + MOST_EXACT_TERMS)
        sums += matmul(a[:, part], b[part].astype(np.float32) - middle).astype(np.int32)
    return sums.reshape(*rows, columns)
