"""Arrays that machine code can read, with their addresses."""

import ctypes
import math
import sys
from typing import Any

import numpy as np

from tapeflow.core.dtypes import NUMPY_DTYPES, Array, Shape

# An array and its address.
Located = tuple[Array, int]

ALIGNMENT = 64
BYTE = np.dtype(np.uint8)


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Located:
    """Return an uninitialised array that starts on a cache line, and its address."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, BYTE)
    address = address_of(raw)
    skipped = -address % ALIGNMENT
    return np.ndarray(shape, dtype, raw, skipped), address + skipped


def dense(array: Array) -> Located:
    """Return the array, or a copy if machine code could not read it, and its address."""
    if array.flags.carray and array.size and not array.dtype.hasobject:
        return array, address_of(array)
    array = np.require(array, requirements=("C", "A"))
    return array, array.ctypes.data


def address_of(writable: Any) -> int:
    # Four times as fast as `.ctypes.data`, which a small training step would notice.
    return ctypes.addressof(ctypes.c_char.from_buffer(writable))


def at(address: int | None, shape: Shape, dtype: str) -> Array:
    """Return an array over memory that something else holds."""
    size = math.prod(shape) * NUMPY_DTYPES[dtype].itemsize
    data = memoryview((ctypes.c_char * size).from_address(address or 0))
    return np.ndarray(shape, NUMPY_DTYPES[dtype], data)


def aligned_copy(array: Array) -> Located:
    if array.dtype.hasobject:
        return array, 0
    copy, address = allocate(array.shape, array.dtype)
    copy[...] = array
    return copy, address


def return_free_heap() -> None:
    """Have glibc let go of what a traced call has freed, which an arena could not use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
