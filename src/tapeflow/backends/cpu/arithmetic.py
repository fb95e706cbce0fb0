"""Kernels for arithmetic on two tensors."""

import functools

import numpy as np

from tapeflow.backends.cpu.conversion import as_float, as_number, convert, numbers_alike
from tapeflow.core.dtypes import Array, Computed
from tapeflow.core.kernel_registry import kernel


@kernel("Add")
def add(a: Array, b: Array) -> Computed:
    return np.add(*numbers_alike(a, b))


@kernel("Sub")
def sub(a: Array, b: Array) -> Computed:
    return np.subtract(*numbers_alike(a, b))


@kernel("Multiply")
def multiply(a: Array, b: Array) -> Computed:
    return np.multiply(*numbers_alike(a, b))


@kernel("Minimum")
def minimum(a: Array, b: Array) -> Computed:
    return np.minimum(*numbers_alike(a, b))


@kernel("Maximum")
def maximum(a: Array, b: Array) -> Computed:
    return np.maximum(*numbers_alike(a, b))


@kernel("RealDiv")
def real_div(a: Array, b: Array) -> Computed:
    return np.divide(*numbers_alike(as_float(a), as_float(b)))


@kernel("FloorDiv")
def floor_div(a: Array, b: Array) -> Computed:
    a, b = numbers_alike(a, b)
    return a // b if a.dtype.kind == "i" else convert(np.floor(a / b), "int32")


@kernel("Pow")
def power(a: Array, b: Array) -> Computed:
    a, b = numbers_alike(a, b)
    if a.dtype.kind != "i":
        return np.power(a, b)
    # NumPy refuses negative powers of integers. Only those of 1 and -1 are not below 1 in size.
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


@kernel("Mod")
def mod(a: Array, b: Array) -> Computed:
    return np.mod(*numbers_alike(a, b))


@kernel("SquaredDifference")
def squared_difference(a: Array, b: Array) -> Computed:
    return np.square(sub(a, b))


@kernel("Atan2")
def atan2(a: Array, b: Array) -> Computed:
    return np.arctan2(*numbers_alike(as_float(a), as_float(b)))


@kernel("AddN")
def add_n(tensors: list[Array]) -> Computed:
    return functools.reduce(add, map(as_number, tensors))
