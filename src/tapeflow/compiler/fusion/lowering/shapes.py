"""Lowering of the kernels that rearrange, cut and join. Most are only a new view."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.repeats import merged_if_free
from tapeflow.compiler.fusion.rules import EVERY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.graph import Value
from tapeflow.kernels.shapes import permutation
from tapeflow.kernels.slicing import slice_bounds

# From here up, planes and one shuffle beat interleaved stores.
_FEWEST_PLANES, _SMALLEST_PLANE = 5, 256


@lowering("Reshape", EVERY)
def reshape(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    return schedule.reshaped(x, out.shape)


@lowering("ExpandDims", EVERY)
def expand_dims(schedule: Schedule, out: Value, input: Expression, **attrs: Any) -> Expression:
    return schedule.reshaped(input, out.shape)


@lowering("BroadcastTo", EVERY)
def broadcast_to(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    return schedule.broadcast(x, out.shape)


@lowering("Transpose", EVERY)
def transpose(
    schedule: Schedule, out: Value, x: Expression, *, perm: Sequence[int] | None = None
) -> Expression:
    return schedule.permuted(x, permutation(x.shape, perm))


@lowering("Tile", EVERY)
def tile(schedule: Schedule, out: Value, x: Expression, *, reps: Sequence[int]) -> Expression:
    spaced = schedule.reshaped(x, tuple(chain.from_iterable((1, size) for size in x.shape)))
    repeated = schedule.broadcast(
        spaced, tuple(chain.from_iterable(zip(reps, x.shape, strict=True)))
    )
    return merged_if_free(schedule, repeated, out.shape)


@lowering("Slice", EVERY)
def take_slice(
    schedule: Schedule, out: Value, x: Expression, *, begin: Sequence[int], size: Any = None
) -> Expression:
    bounds = zip(*slice_bounds(x.shape, begin, size), strict=True)
    cuts = [slice(start, start + taken) for start, taken in bounds]
    return schedule.rearranged(x, out.shape, lambda view: view.sliced(*cuts))


@lowering("PadV2", EVERY)
def pad(
    schedule: Schedule,
    out: Value,
    x: Expression,
    *,
    paddings: Sequence[Sequence[int]],
    constant_value: float = 0,
) -> Expression:
    return load(schedule.padded(x, paddings, constant_value or 0))


@lowering("Concat", EVERY, takes_empty=True)
def concat(
    schedule: Schedule, out: Value, tensors: list[Expression], *, axis: int = 0
) -> Expression:
    whole, start = _joined(out, axis, len(tensors)), 0
    axis = (axis or 0) % len(out.shape)
    leading = [slice(None)] * axis
    for part in (part for part in tensors if 0 not in part.shape):
        schedule.store(
            whole.sliced(*leading, slice(start, start + part.shape[axis])), part.cast(out.dtype)
        )
        start += part.shape[axis]
    return load(whole)


@lowering("Pack", EVERY)
def pack(schedule: Schedule, out: Value, tensors: list[Expression], *, axis: int = 0) -> Expression:
    whole = _joined(out, axis, len(tensors))
    for place, part in zip(_slices_along(whole, axis), tensors, strict=True):
        schedule.store(place, part.cast(out.dtype))
    return load(whole)


@lowering("Unpack", EVERY)
def unpack(schedule: Schedule, out: Value, value: Expression, *, axis: int = 0) -> list[Expression]:
    return [load(part) for part in _slices_along(schedule.view(value), axis)]


def _joined(out: Value, axis: int, parts: int) -> View:
    """Return a join's buffer. Single channels get a plane each, or each would write every line."""
    *pixels, channels = out.shape
    is_by_channel = (axis or 0) % len(out.shape) == len(pixels) and parts == channels
    if not is_by_channel or parts < _FEWEST_PLANES or math.prod(pixels) < _SMALLEST_PLANE:
        return Buffer(out.shape, out.dtype).whole()
    return Buffer((channels, *pixels), out.dtype).whole().permuted((*range(1, len(out.shape)), 0))


def _slices_along(view: View, axis: int) -> list[View]:
    others = view.axes
    count, stride = others.pop(axis or 0)
    return [view.with_axes(others, index * stride) for index in range(count)]
