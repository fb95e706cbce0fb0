"""Reductions, scans and rankings."""

from typing import Any

from tapeflow.formats.onnx.graph import (
    Value,
    cast,
    compare,
    emit,
    entries,
    order_without,
    plain,
    unsqueezed,
    vector,
)
from tapeflow.formats.onnx.ops.registry import converter

_REDUCTIONS = {
    **{op: f"Reduce{op}" for op in ("Sum", "Prod", "Mean", "Max", "Min")},
    "All": "ReduceMin",
    "Any": "ReduceMax",
}


def _reduced(op: str, x: Value, axes: list[int], *, keep_dims: bool = False) -> Value:
    """`axes` must not be empty, which to ONNX means all of them."""
    attrs: dict[str, Any] = {"keepdims": int(keep_dims)}
    order = x.order if keep_dims else order_without(x, axes)
    if op == "ReduceSum":
        return emit(op, x, vector(x.graph, x.places(axes)), order=order, **attrs)
    return emit(op, x, order=order, axes=x.places(axes), **attrs)


def _register_reduction(op: str, name: str) -> None:
    @converter(op)
    def convert(x: Value, axes: Value, *, keep_dims: bool) -> Value:
        numbers = cast(x, "int32") if x.dtype == "bool" else x
        return cast(_reduced(name, numbers, entries(axes), keep_dims=keep_dims), x.dtype)


def _register_search(op: str) -> None:
    @converter(op)
    def convert(x: Value, axis: Value) -> Value:
        axes = [entries(axis)]
        order, [place] = order_without(x, axes), x.places(axes)
        return cast(emit(op, x, dtype="int64", order=order, axis=place, keepdims=0), "int32")


def _register_bound(op: str, comparison: str) -> None:
    @converter(op)
    def convert(rows: Value, values: Value) -> Value:
        is_before = compare(comparison, unsqueezed(rows, [1]), unsqueezed(values, [2]))
        return _reduced("ReduceSum", cast(is_before, "int32"), [2])


for _op, _name in _REDUCTIONS.items():
    _register_reduction(_op, _name)
for _op in ("ArgMax", "ArgMin"):
    _register_search(_op)
_register_bound("LowerBound", "Less")
_register_bound("UpperBound", "LessOrEqual")


@converter("Cumsum")
def cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return emit("CumSum", plain(x), axis, exclusive=int(exclusive), reverse=int(reverse))


@converter("TopKV2")
def topk(x: Value, k: Value, **_: Any) -> list[Value]:
    """As in tapeflow, the earlier of two equal values comes first."""
    x = plain(x)
    values, indices = x.graph.add("TopK", [x.name, vector(x.graph, [entries(k)]).name], {}, 2)
    places = cast(Value(x.graph, indices, "int64", x.order), "int32")
    return [Value(x.graph, values, x.dtype, x.order), places]
