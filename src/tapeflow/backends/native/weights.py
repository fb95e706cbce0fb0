"""Packing a plan's weights in this process, so that each is in memory once.

A large weight lets go of its own array, and reads its values from the packed one if it is asked.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tapeflow.backends.native import memory
from tapeflow.backends.native.constants import BytePanels, Panels, Unwidened
from tapeflow.backends.native.memory import Located
from tapeflow.compiler.fusion.constants import Constant, Literal, Weight
from tapeflow.core.deferred import AnyArray, Deferred
from tapeflow.core.dtypes import STORED_DTYPES, Array

_PANELS = (Panels, BytePanels)


def packed_constants(
    constants: Mapping[int, Constant], weights: Sequence[AnyArray]
) -> dict[int, Located]:
    """Return the values of each constant slot."""
    packed: dict[int, Located] = {}
    moved: set[Deferred] = set()
    # Panels come last, so that an embedding that is tied to a product stays where look-ups read it.
    for slot, constant in sorted(constants.items(), key=lambda item: isinstance(item[1], _PANELS)):
        is_unpacked = isinstance(constant, Weight | Literal | Unwidened)
        packed[slot] = memory.constant(np.asarray(constant.evaluate(weights)), is_unpacked)
        if isinstance(weight := _origin(constant).evaluate(weights), Deferred):
            read = _reader(constant, packed[slot][0], weight)
            if read is not None and weight.root not in moved:
                moved.add(weight.root)
                weight.move_to(read)
            weight.forget_array()
    if moved:
        memory.return_free_heap()
    return packed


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
