"""Ops that read or write at given indices."""

from typing import Any

from tapeflow.formats.onnx.graph import (
    Value,
    apply,
    cast,
    emit,
    entries,
    plain,
    plain_order,
    shape_of,
    unsqueezed,
)
from tapeflow.formats.onnx.ops.layout import broadcast_to, size_of
from tapeflow.formats.onnx.ops.registry import converter


@converter("GatherV2")
def gather(x: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    if indices.rank == 1:
        return emit("Gather", x, indices, axis=x.places([entries(axis)])[0])
    order = plain_order(x.rank + indices.rank - 1)
    return emit("Gather", plain(x), plain(indices), order=order, axis=entries(axis))


@converter("GatherRows")
def gather_nd(x: Value, indices: Value, *, depth: int) -> Value:
    order = plain_order(indices.rank - 1 + x.rank - depth)
    return emit("GatherND", plain(x), plain(cast(indices, "int64")), order=order)


@converter("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    zeros = broadcast_to(updates.graph.constant(0, updates.dtype), shape)
    return scatter(zeros, indices, updates, reduction="add")


@converter("TensorScatterUpdate")
def scatter(tensor: Value, indices: Value, updates: Value, **attrs: Any) -> Value:
    """ONNX Runtime shares the rows of a ScatterND among threads, which race on a repeated index."""
    graph, depth = tensor.graph, tensor.rank - updates.rank + 1
    places = graph.constant(0, "int32")
    for axis in range(depth):
        column = emit("Gather", plain(indices), graph.constant(axis, "int64"), order=(0,), axis=1)
        places = apply("Add", apply("Mul", places, size_of(tensor, axis=axis)), column)
    table = emit("Flatten", plain(tensor), order=(0, 1), axis=depth)
    rows = emit("Flatten", plain(updates), order=(0, 1), axis=1)
    places = emit("Expand", unsqueezed(places, [places.rank]), shape_of(rows))
    written = emit("ScatterElements", table, places, rows, **attrs)
    return emit("Reshape", written, shape_of(tensor), order=plain_order(tensor.rank), allowzero=1)
