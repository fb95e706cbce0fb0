"""Ops that make, rearrange, cut and join tensors. Most work in any order of the axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tapeflow.formats.onnx.graph import (
    Entry,
    Value,
    aligned,
    apply,
    cast,
    emit,
    entries,
    order_without,
    plain,
    plain_order,
    shape_of,
    transposed,
    unsqueezed,
    vector,
)
from tapeflow.formats.onnx.ops.registry import converter

# ONNX clamps the end of a slice to the axis.
_END = 2**63 - 1


def size_of(x: Value, *, axis: int) -> Value:
    sizes = emit("Shape", x, dtype="int64")
    place = x.graph.constant(x.places([axis])[0], "int64")
    return cast(emit("Gather", sizes, place, order=()), "int32")


@converter("Shape")
def shape(x: Value) -> Value:
    sizes = cast(shape_of(x), "int32")
    return replace(sizes, items=tuple(size_of(x, axis=axis) for axis in range(x.rank)))


@converter("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    return transposed(x, entries(perm))


@converter("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    sizes = entries(shape)
    if not sizes and x.rank == 1 and x.items:
        return x.items[0]
    if x.array is not None and shape.array is not None:
        return x.graph.constant(x.array.reshape(sizes), name=x.name)
    # By default a 0 stands for the input's size on that axis.
    attrs: dict[str, Any] = {} if shape.array is not None and all(sizes) else {"allowzero": 1}
    return emit("Reshape", plain(x), vector(x.graph, sizes), order=plain_order(len(sizes)), **attrs)


@converter("Squeeze")
def squeeze(x: Value, *, axes: Sequence[int]) -> Value:
    return emit("Squeeze", x, vector(x.graph, x.places(axes)), order=order_without(x, axes))


@converter("Unsqueeze")
def unsqueeze(x: Value, *, axes: Sequence[int]) -> Value:
    return unsqueezed(x, axes)


@converter("Tile")
def tile(x: Value, reps: Value) -> Value:
    return emit("Tile", x, vector(x.graph, x.stored(entries(reps))))


@converter("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    sizes = entries(shape)
    x = unsqueezed(x, range(len(sizes) - x.rank))
    return emit("Expand", x, vector(x.graph, x.stored(sizes)))


@converter("Fill")
def fill(shape: Value, value: Value, **_: Any) -> Value:
    return broadcast_to(value, shape)


def filled_like(x: Value, number: int) -> Value:
    return emit("ConstantOfShape", emit("Shape", x), value=np.full(1, number, x.dtype))


converter("ZerosLike")(lambda x: filled_like(x, 0))
converter("OnesLike")(lambda x: filled_like(x, 1))


@converter("Range")
def count(start: Value, stop: Value, step: Value, **_: Any) -> Value:
    return emit("Range", start, stop, step, order=(0,))


@converter("Slice")
def take_slice(x: Value, begin: Value, size: Value) -> Value:
    runs = [
        (start, _END if length == -1 else _sum(start, length), 1)
        for start, length in zip(entries(begin), entries(size), strict=True)
    ]
    taken, (start, stop, _) = _sliced(x, dict(enumerate(runs))), runs[0]
    if x.rank == 1 and x.items and isinstance(start, int) and isinstance(stop, int):
        return replace(taken, items=x.items[start:stop])
    return taken


@converter("StridedSlice")
def strided_slice(
    x: Value, begin: Value, end: Value, strides: Value, *, begin_mask: int, end_mask: int
) -> Value:
    runs, steps = {}, entries(strides)
    for axis, step in enumerate(steps):
        start, stop = entries(begin)[axis], entries(end)[axis]
        if step < 0:
            # Going backwards, ONNX clamps the start otherwise than Python does.
            x, start, stop = _reversed(x, [axis]), _from_end(start), _from_end(stop)
        start = 0 if begin_mask >> axis & 1 else start
        runs[axis] = start, _END if end_mask >> axis & 1 else stop, abs(step)
    return _sliced(x, runs)


@converter("ReverseV2")
def reverse(x: Value, axes: Value) -> Value:
    return _reversed(x, entries(axes))


def _reversed(x: Value, axes: Sequence[int]) -> Value:
    if x.array is not None:
        return x.graph.constant(np.flip(x.array, tuple(axes)), name=x.name)
    return _sliced(x, dict.fromkeys(axes, (-1, -_END, -1)))


def _sliced(x: Value, runs: dict[int, tuple[Entry, Entry, int]]) -> Value:
    runs = {axis: run for axis, run in runs.items() if run != (0, _END, 1)}
    if not runs:
        return x
    starts, stops, steps = zip(*runs.values(), strict=True)
    return emit("Slice", x, *(vector(x.graph, v) for v in (starts, stops, x.places(runs), steps)))


def _sum(a: Entry, b: Entry) -> Entry:
    return a + b if isinstance(a, int) and isinstance(b, int) else apply("Add", a, b)


def _from_end(index: Entry) -> Entry:
    return -1 - index if isinstance(index, int) else apply("Sub", -1, index)


@converter("PadV2")
def pad(x: Value, pairs: Value, value: Value) -> Value:
    return emit("Pad", x, _pads(x, pairs), value)


@converter("Reflect")
def reflect(x: Value, pairs: Value) -> Value:
    return emit("Pad", x, _pads(x, pairs), mode="reflect")


def _pads(x: Value, pairs: Value) -> Value:
    before, after = zip(*x.stored(entries(pairs)), strict=True)
    return vector(x.graph, before + after)


@converter("ConcatV2")
def concat(*operands: Value, N: int) -> Value:
    tensors = aligned(operands[:N])
    return emit("Concat", *tensors, axis=tensors[0].places([entries(operands[N])])[0])


@converter("Pack")
def stack(*tensors: Value, N: int, axis: int) -> Value:
    parts = aligned([unsqueezed(x, [axis]) for x in tensors])
    stacked = emit("Concat", *parts, axis=parts[0].places([axis])[0])
    return replace(stacked, items=tensors) if axis == 0 else stacked


@converter("SplitV")
def split(x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    return _split(x, entries(sizes), entries(axis))


@converter("Unpack")
def unstack(x: Value, *, axis: int, num: int) -> list[Value]:
    return [squeeze(part, axes=[axis]) for part in _split(x, [1] * num, axis)]


def _split(x: Value, sizes: list[Entry], axis: int) -> list[Value]:
    [place] = x.places([axis])
    if -1 in sizes:
        rest = size_of(x, axis=axis)
        for size in sizes:
            rest = rest if size == -1 else apply("Sub", rest, size)
        sizes = [rest if size == -1 else size for size in sizes]
    inputs = [x.name, vector(x.graph, sizes).name]
    names = x.graph.add("Split", inputs, {"axis": place}, len(sizes))
    return [Value(x.graph, name, x.dtype, x.order) for name in names]
