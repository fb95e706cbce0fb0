"""The kernel for exact products of 8-bit integers."""

from typing import Any

import numpy as np

from tapeflow.backends.cpu.conversion import convert
from tapeflow.backends.cpu.windows import patches
from tapeflow.core.dtypes import Array
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.integer_products import product_window


@kernel("IntegerProduct")
def integer_product(
    x: Array, filter: Array, lowest: Array, *, middle: int = 0, **attrs: Any
) -> Array:
    window = product_window(x.shape, filter.shape, **attrs)
    # Double precision holds every sum exactly, and NumPy multiplies it far faster than integers.
    steps, weights = convert(x, "int32").astype(np.float64), filter.astype(np.float64) - middle
    sums = np.tensordot(patches(steps, window) if window else steps, weights, len(window) + 1)
    return sums.astype(np.int64).astype(np.int32)
