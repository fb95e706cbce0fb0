"""Reading a constant's values: dense or sparse, packed into fewer bits, or text."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import numpy as np

from tapeflow.core.deferred import BFLOAT16
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN, Array, Shape
from tapeflow.core.errors import DAMAGED, ModelFormatError
from tapeflow.formats.tflite.tables import Record, Span
from tapeflow.formats.tflite.tensors import TensorInfo
from tapeflow.graphdef.attributes import DType

STATEFUL = (
    "the model keeps state between calls or between operators, which is not supported; "
    "convert it with whole sequences, or with the state as an input and an output"
)
# Of the types whose values share a byte.
_BITS = {"int2": 2, "int4": 4}


def read_span(file: IO[bytes], span: Span | None) -> bytes:
    if span is None:
        return b""
    file.seek(span.start)
    return file.read(span.size)


def decoder(file: IO[bytes], info: TensorInfo) -> Callable[[], Array]:
    """Read and check a constant's bytes. Return what makes its dense values of them."""
    if info.is_variable:
        raise ModelFormatError(STATEFUL)
    content = read_span(file, info.data)
    shape, dtype, sparsity = info.shape, info.dtype, info.sparsity

    def decode() -> Array:
        if sparsity is None:
            return _decoded(content, dtype, math.prod(shape)).reshape(shape)
        places = _places(sparsity, shape, 4 * len(content))
        values = _decoded(content, dtype, places.size)
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[places] = values
        return dense.reshape(shape)

    with suppress(ValueError, TypeError, IndexError, ZeroDivisionError):
        if sparsity is None and dtype in _BITS:
            # Unpacking them would take time and memory.
            if min(shape, default=0) >= 0 and 8 * len(content) >= _BITS[dtype] * math.prod(shape):
                return decode
        elif decode().shape == shape:
            return decode
    raise ModelFormatError(f"{info.name!r} lacks some of its values: {DAMAGED}")


def computed_values(values: Array, name: str) -> Array:
    """Return the values in the dtype that ops get in place of theirs."""
    if values.dtype.kind in "iu" and values.size:
        for extreme in (int(values.min()), int(values.max())):
            if not INT32_MIN <= extreme <= INT32_MAX:
                raise ModelFormatError(f"{name!r} holds {extreme}, but integers are int32 here")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, DType(values.dtype.name).computed(), order="C")


def _decoded(content: bytes, dtype: str, count: int) -> Array:
    if dtype == "string":
        return _texts(content, count)
    if dtype == "bfloat16":
        return np.frombuffer(content, BFLOAT16, count)
    if bits := _BITS.get(dtype):
        # The first value is in the lowest bits. Each moves to the top, and back with its sign.
        packed = np.frombuffer(content, np.int8, -(-count * bits // 8))
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.int8)
        return np.stack([packed << shift >> 8 - bits for shift in shifts], 1).ravel()[:count]
    if dtype == "bool":
        return np.asarray(np.frombuffer(content, np.uint8, count) != 0)
    return np.frombuffer(content, dtype, count)


def _texts(content: bytes, count: int) -> Array:
    """Their number comes first, then where each starts and where the last ends."""
    bounds = np.frombuffer(content, "<i4", count + 1, 4) if count else np.zeros(1, int)
    if bounds[0] < 0 or (np.diff(bounds.astype(np.int64)) < 0).any() or bounds[-1] > len(content):
        raise ValueError
    return np.array([content[a:b] for a, b in itertools.pairwise(bounds.tolist())], object)


def _places(sparsity: Record, shape: Shape, most_values: int) -> Array:
    """Return each stored value's place in the flat tensor.

    The values are the leaves of a tree, which has a level for each axis and then one for each axis
    of a block. A dense level has all its branches, and a sparse one lists those that it has.
    """
    if sorted(sparsity.order) != list(range(len(shape) + len(sparsity.block_axes))):
        raise ValueError
    levels = dict(zip(sparsity.order, sparsity.levels, strict=True))
    sizes, strides = list(shape), [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    for block, axis in enumerate(sparsity.block_axes, len(shape)):
        sizes.append(levels[block].size)
        strides.append(strides[axis])
        sizes[axis], rest = divmod(sizes[axis], sizes[block])
        strides[axis] *= sizes[block]
        if rest or sizes[block] < 0:
            raise ValueError
    places = np.zeros(1, np.intp)
    most_branches = max([most_values, *(level.segments.size for level in levels.values())])
    for axis, level in levels.items():
        if level.is_sparse:
            counts, indices = np.diff(level.segments.astype(np.intp)), level.indices.astype(np.intp)
            is_inside = ((indices >= 0) & (indices < sizes[axis])).all()
            if not is_inside or counts.sum() != indices.size or (counts > sizes[axis]).any():
                raise ValueError
            places = places.repeat(counts) + indices * strides[axis]
        elif places.size * sizes[axis] > most_branches:
            raise ValueError
        else:
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
    return places
