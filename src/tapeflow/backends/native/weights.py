"""Packing a plan's weights in this process, so that each is in memory once.

A large weight lets go of its own array, and reads its values from the packed one if it is asked.
"""

import math
import mmap
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tapeflow.backends.native import memory
from tapeflow.backends.native.constants import BytePanels, Panels, Unwidened
from tapeflow.backends.native.memory import BYTE, Located, address_of
from tapeflow.compiler.fusion.constants import Constant, Literal, Weight
from tapeflow.core.deferred import AnyArray, Deferred
from tapeflow.core.dtypes import STORED_DTYPES, Array, Shape

_PANELS = (Panels, BytePanels)
_SMALLEST_SHARED = 1 << 14
# A larger weight that needs no packing, such as an embedding, is read where it lies.
_LARGEST_ALIGNED = 1 << 22
_HUGE_PAGE = 1 << 21
_constants: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def packed_constants(
    constants: Mapping[int, Constant], weights: Sequence[AnyArray]
) -> dict[int, Located]:
    """Return the values of each constant slot."""
    packed: dict[int, Located] = {}
    moved: set[Deferred] = set()
    # Panels come last, so that an embedding that is tied to a product stays where look-ups read it.
    for slot, constant in sorted(constants.items(), key=lambda item: isinstance(item[1], _PANELS)):
        is_unpacked = isinstance(constant, Weight | Literal | Unwidened)
        packed[slot] = shared_copy(np.asarray(constant.evaluate(weights)), is_unpacked)
        if isinstance(weight := _origin(constant).evaluate(weights), Deferred):
            read = _reader(constant, packed[slot][0], weight)
            if read is not None and weight.root not in moved:
                moved.add(weight.root)
                weight.move_to(read)
            weight.forget_array()
    if moved:
        memory.return_free_heap()
    return packed


def shared_copy(array: Array, is_unpacked: bool) -> Located:
    """Return values for machine code to read. Plans for other shapes share one copy of them."""
    if array.nbytes < _SMALLEST_SHARED or array.dtype.hasobject:
        return memory.aligned_copy(array)
    if is_unpacked and array.nbytes > _LARGEST_ALIGNED and array.flags.c_contiguous:
        return memory.dense(array)
    copy, address = _on_huge_pages(array.shape, array.dtype)
    copy[...] = array
    content = copy.reshape(-1).view(BYTE)
    key = copy.shape, copy.dtype, content[:: content.size // 256 | 1].tobytes()
    twin = _constants.setdefault(key, copy)
    if twin is not copy and np.array_equal(content, twin.reshape(-1).view(BYTE)):
        return twin, address_of(twin)
    _constants[key] = copy
    return copy, address


def _on_huge_pages(shape: Shape, dtype: np.dtype[Any]) -> Located:
    """Like `memory.allocate`. With small pages, reading them takes a third longer."""
    size = math.prod(shape) * dtype.itemsize
    if size <= _HUGE_PAGE or sys.platform != "linux":
        return memory.allocate(shape, dtype)
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    skipped = -address_of(pages) % _HUGE_PAGE
    # The last page is huge only if that wastes little. What is never touched takes no memory.
    covered = (size + min(size // 8, _HUGE_PAGE - 1)) // _HUGE_PAGE * _HUGE_PAGE
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, skipped, covered)
    return np.ndarray(shape, dtype, memoryview(pages), skipped), address_of(pages) + skipped


def _origin(constant: Constant) -> Weight | Literal:
    while not isinstance(constant, Weight | Literal):
        constant = constant[0]
    return constant


def _reader(constant: Constant, array: Array, weight: Deferred) -> Callable[[], Array] | None:
    """Return what gives the weight's stored numbers from `array`, if that holds them all."""
    source = constant.matrix.source if isinstance(constant, _PANELS) else constant
    if weight.form is None:
        is_as_stored = isinstance(source, Weight) and array.dtype == weight.dtype
    else:
        is_as_stored = isinstance(source, Unwidened) and source.scaling is None
    if not isinstance(constant, _PANELS) or not is_as_stored:
        return array.view if is_as_stored else None
    _, shape, strides, offset = constant.matrix
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    dense = {axis: math.prod(shape[x] for x in order[at + 1 :]) for at, axis in enumerate(order)}
    is_dense = all(shape[axis] == 1 or strides[axis] == dense[axis] for axis in order)
    if offset or not is_dense or math.prod(shape) != weight.size:
        return None
    own_shape, dtype = (
        weight.shape,
        STORED_DTYPES[weight.form.dtype] if weight.form else weight.dtype,
    )

    def unpacked() -> Array:
        matrix = constant.unpacked(array).astype(dtype, copy=False)
        return matrix.transpose(order).reshape(own_shape)

    return unpacked
