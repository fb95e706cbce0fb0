"""An ONNX graph under construction, in which a transpose waits until some node needs it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tapeflow.core.dtypes import Array

Order: TypeAlias = tuple[int, ...]
# One number of a shape, a position or a padding: known now, or a scalar in the graph.
Entry: TypeAlias = "int | Value"

# Larger constants are not worth comparing with each other.
_MOST_SHARED = 64


class Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, which `name` stores with its axes in some order: `order[i]` is stored at `i`."""

    graph: Graph
    name: str
    dtype: str
    order: Order
    # What it was stacked from, along its first axis.
    items: tuple[Value, ...] | None = None

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def is_plain(self) -> bool:
        return self.order == plain_order(self.rank)

    @property
    def array(self) -> Array | None:
        """A constant's values."""
        stored = self.graph.constants.get(self.name)
        return stored if stored is None or self.is_plain else stored.transpose(self.places())

    def places(self, axes: Iterable[int] | None = None) -> list[int]:
        """Return where these axes are stored."""
        wanted = range(self.rank) if axes is None else axes
        return [self.order.index(axis % self.rank) for axis in wanted]

    def stored(self, per_axis: Sequence[Any]) -> list[Any]:
        """Return an item for each axis in the order in which the axes are stored."""
        return [per_axis[axis] for axis in self.order]


class Graph:
    """Adding a node or a small constant that is there already gives the earlier one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._taken: set[str] = set()
        self._counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._known: dict[Hashable, list[str]] = {}

    def reserve(self, wanted: str) -> str:
        name = wanted
        while not name or name in self._taken:
            name = f"{wanted}_{next(self._counters[wanted]) + 1}"
        self._taken.add(name)
        return name

    def constant(self, values: Any, dtype: str | None = None, name: str = "Const") -> Value:
        array = np.asarray(values, dtype)
        is_shared = array.size <= _MOST_SHARED
        key = (array.dtype, array.shape, array.tobytes()) if is_shared else object()
        if key not in self._known:
            self._known[key] = [self.reserve(name)]
            self.constants[self._known[key][0]] = array
        return Value(self, self._known[key][0], array.dtype.name, plain_order(array.ndim))

    def add(self, op: str, inputs: list[str], attrs: dict[str, Any], count: int = 1) -> list[str]:
        """Add a node, and return the names of its `count` outputs."""
        key = (op, *inputs, repr(attrs), count)
        if key not in self._known:
            self._known[key] = [self.reserve(op) for _ in range(count)]
            self.nodes.append(Node(op, inputs, self._known[key], attrs))
        return self._known[key]

    def keep_only(self, ends: Iterable[str]) -> None:
        """Drop the nodes and constants that `ends` do not need."""
        needed, kept = set(ends), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: x for name, x in self.constants.items() if name in needed}


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def emit(
    op: str,
    x: Value,
    *others: Value | None,
    dtype: str | None = None,
    order: Order | None = None,
    **attrs: Any,
) -> Value:
    """Add a node that takes its inputs as they are stored. Unless told, its result is like `x`."""
    inputs = [x.name, *(other.name if other else "" for other in others)]
    [name] = x.graph.add(op, inputs, attrs)
    return Value(x.graph, name, dtype or x.dtype, x.order if order is None else order)


def arranged(x: Value, order: Order) -> Value:
    """Return the same tensor, stored in this order."""
    if x.order == order:
        return x
    if (array := x.array) is not None:
        return replace(x.graph.constant(array.transpose(order), name=x.name), order=order)
    return emit("Transpose", x, order=order, perm=x.places(order))


def plain(x: Value) -> Value:
    return arranged(x, plain_order(x.rank))


def transposed(x: Value, perm: Sequence[int]) -> Value:
    return Value(x.graph, x.name, x.dtype, tuple(perm.index(axis) for axis in x.order))


def unsqueezed(x: Value, axes: Sequence[int]) -> Value:
    """Add axes of size 1 at these places of the result."""
    if not axes:
        return x
    if (array := x.array) is not None:
        return x.graph.constant(np.expand_dims(array, tuple(axes)), name=x.name)
    rank = x.rank + len(axes)
    # A convolution over one axis adds another to its image, which should stay channels-first.
    if x.rank > 2 and x.order == _channels_first(x.rank) and 0 < min(axes) <= max(axes) < rank - 1:
        order = _channels_first(rank)
    else:
        x, order = plain(x), plain_order(rank)
    return emit("Unsqueeze", x, vector(x.graph, sorted(map(order.index, axes))), order=order)


def order_without(x: Value, axes: Sequence[int]) -> Order:
    """Return the order of what is left once these axes are dropped."""
    dropped = {axis % x.rank for axis in axes}
    kept = [axis for axis in x.order if axis not in dropped]
    return tuple(map(sorted(kept).index, kept))


def aligned(operands: Sequence[Value]) -> list[Value]:
    """Store tensors that broadcast together in one order, which one of them has already."""
    rank = max(x.rank for x in operands)
    orders = (x.order for x in operands if x.rank == rank and not x.is_plain and x.array is None)
    order = next(orders, None)
    if order is None:
        return list(map(plain, operands))
    return [arranged(unsqueezed(x, range(rank - x.rank)), order) if x.rank else x for x in operands]


def apply(op: str, *operands: Value | float, dtype: str | None = None, **attrs: Any) -> Value:
    """Add an elementwise node. Numbers, and the result, get the last tensor's dtype."""
    last = [x for x in operands if isinstance(x, Value)][-1]
    tensors = aligned(
        [x if isinstance(x, Value) else last.graph.constant(x, last.dtype) for x in operands]
    )
    order = max((x.order for x in tensors), key=len)
    return emit(op, *tensors, dtype=dtype or last.dtype, order=order, **attrs)


def compare(op: str, *operands: Value | float) -> Value:
    return apply(op, *operands, dtype="bool")


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if (array := x.array) is not None:
        return x.graph.constant(array.astype(dtype), name=x.name)
    return emit("Cast", x, dtype=dtype, to=np.dtype(dtype))


def entries(x: Value) -> Any:
    """Return the numbers of a constant or of stacked scalars, nested as by `tolist`."""
    if (array := x.array) is not None:
        return array.tolist()
    return x if x.items is None else list(map(entries, x.items))


def vector(graph: Graph, numbers: Sequence[Entry]) -> Value:
    """Return the int64 vector in which ONNX takes sizes, positions and axes."""
    if not any(isinstance(n, Value) for n in numbers):
        return graph.constant(numbers, "int64")
    parts = [
        unsqueezed(cast(n, "int64"), [0]) if isinstance(n, Value) else vector(graph, [n])
        for n in numbers
    ]
    return emit("Concat", *parts, axis=0) if parts[1:] else parts[0]


def shape_of(x: Value) -> Value:
    """Return the sizes of `x` as an int64 vector."""
    stored = emit("Shape", x, dtype="int64", order=(0,))
    return stored if x.is_plain else emit("Gather", stored, vector(x.graph, x.places()))


def _channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))
