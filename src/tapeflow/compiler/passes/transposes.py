"""The pass that moves transposes towards the outputs, where most meet their inverses.

A network that was written channels-first has a transpose on each side of every convolution. Once
they cancel, its activations, padding and joins run channels-last, fused with the convolutions.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

from tapeflow.compiler.passes.matcher import Call, Pass, Rewriter
from tapeflow.compiler.passes.nodes import ELEMENTWISE
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.sizes import same_shape, surely
from tapeflow.core.varying import typical
from tapeflow.kernels.checks import axis_indices
from tapeflow.kernels.shapes import permutation
from tapeflow.kernels.slicing import slice_bounds, split_sizes
from tapeflow.kernels.striding import selection

Item = TypeVar("Item")
Order = tuple[int, ...]
_IMAGE_RANK = 4
_AXES_ATTRS = {"Sum": "axis", "Mean": "axis", "Min": "axis", "Max": "reduction_indices"}
_COMBINING = {*ELEMENTWISE, "Concat"}
# More calls than an activation or its gradient takes.
_LOOKAHEAD = 8


sink_transposes = Pass()


def _order_of(transpose: Node) -> Order:
    return permutation(transpose.inputs["x"].shape, transpose.attrs.get("perm"))


def _restored(items: Sequence[Item], order: Order) -> tuple[Item, ...]:
    """Put one item per transposed axis into the order of the source's axes."""
    return tuple(items[order.index(axis)] for axis in range(len(items)))


def _has_elements(new: Rewriter, node: Node) -> bool:
    return all(y.size for y in node.outputs)


def _costs_time(new: Rewriter, transpose: Node) -> bool:
    return transpose.outputs[0] not in new.constants and _has_elements(new, transpose)


_TRANSPOSE = Call("Transpose", name="transpose", x="x", where=_costs_time)
_REPEATED = Call("BroadcastTo", x="x")


def _after_transpose(*ops: str) -> Call:
    """Match a call that reads nothing but `transpose(x)`."""
    return Call(
        ops, x=_TRANSPOSE, where=lambda new, n: len(n.inputs) == 1 and _has_elements(new, n)
    )


def _untransposed(new: Rewriter, value: Value, order: Order) -> Value:
    """Return an operand of a transposed tensor as one of its source."""
    full = new.reshaped(value, (1,) * (len(order) - len(value.shape)) + value.shape)
    return new.transposed(full, _restored(range(len(order)), order))


def _is_smaller(value: Value, x: Value) -> bool:
    """A free size counts as large."""
    units, fewer = (sum(surely(n == 1) for n in v.shape) - len(v.shape) for v in (value, x))
    return units > fewer or typical(value.size) < typical(x.size)


def _is_undone_later(new: Rewriter, y: Value, order: Order) -> bool:
    """Whether elementwise work soon brings `y` to the inverse transpose, as in a residual block."""
    inverse, values = _restored(range(len(order)), order), {y}
    for _ in range(_LOOKAHEAD):
        readers = [node for value in values for node in new.readers[value]]
        if any(node.op == "Transpose" and _order_of(node) == inverse for node in readers):
            return True
        values = {node.outputs[0] for node in readers if node.op in _COMBINING}
    return False


@sink_transposes.rule(Call(_COMBINING, any_input=_TRANSPOSE, where=_has_elements))
def _combine(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value | None:
    """Move a kernel of several inputs, unless that would add the transpose of a large one."""
    (y,), order, broadcasts = node.outputs, _order_of(transpose), node.op != "Concat"
    if len(order) != len(y.shape):
        return None
    inputs: dict[InputKey, Value] = {}
    for key, value in node.inputs.items():
        if (other := _TRANSPOSE.match(new, value)) and _order_of(other["transpose"]) == order:
            inputs[key] = other["x"]
        elif broadcasts and surely(value.size == 1):
            inputs[key] = value
        elif repeated := _REPEATED.match(new, value):
            shape = _restored((1,) * (len(order) - len(value.shape)) + value.shape, order)
            small = _untransposed(new, repeated["x"], order)
            inputs[key] = new.call("BroadcastTo", {"x": small}, shape=shape)
        elif (
            value in new.constants
            or _is_undone_later(new, y, order)
            or (broadcasts and _is_smaller(value, x))
        ):
            inputs[key] = _untransposed(new, value, order)
        else:
            return None
    attrs = {} if broadcasts else {"axis": order[node.attrs.get("axis") or 0]}
    return new.transposed(new.again(node, inputs, **attrs), order)


@sink_transposes.rule(_after_transpose("Transpose"))
def _compose(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value:
    order = _order_of(transpose)
    return new.transposed(x, [order[axis] for axis in _order_of(node)])


@sink_transposes.rule(_after_transpose("PadV2", "MirrorPad"))
def _pad(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value:
    order = _order_of(transpose)
    paddings = _restored(node.attrs["paddings"], order)
    return new.transposed(new.again(node, {"x": x}, paddings=paddings), order)


@sink_transposes.rule(_after_transpose("Slice"))
def _slice(new: Rewriter, node: Node, transpose: Node) -> Value:
    begin, size = slice_bounds(node.inputs["x"].shape, node.attrs["begin"], node.attrs.get("size"))
    return _part(new, transpose, begin, size)


@sink_transposes.rule(_after_transpose("StridedSlice"))
def _stepped_slice(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value | None:
    order, (y,) = _order_of(transpose), node.outputs
    runs = _restored(selection(node.inputs["x"].shape, **node.attrs).runs, order)
    if len(y.shape) != len(order) or any(run.step < 0 for run in runs):
        return None
    if not same_shape(_restored(y.shape, order), tuple(run.length for run in runs)):
        return None
    begin, steps = tuple(run.start for run in runs), tuple(run.step for run in runs)
    end = tuple(run.start + run.span for run in runs)
    taken = new.call("StridedSlice", {"x": x}, begin=begin, end=end, strides=steps)
    return new.transposed(taken, order)


@sink_transposes.rule(_after_transpose("Tile"))
def _tile(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value:
    order = _order_of(transpose)
    return new.transposed(
        new.again(node, {"x": x}, reps=_restored(node.attrs["reps"], order)), order
    )


@sink_transposes.rule(Call("GatherV2", x=_TRANSPOSE, indices="indices", where=_has_elements))
def _gather(new: Rewriter, node: Node, transpose: Node, x: Value, indices: Value) -> Value | None:
    """Move a choice of rows or columns, such as a resize makes."""
    order = _order_of(transpose)
    axis = order[node.attrs.get("axis") or 0]
    if len(indices.shape) != 1 or node.attrs.get("batch_dims") or len(order) < _IMAGE_RANK:
        return None
    return new.transposed(new.again(node, {"x": x}, axis=axis), order)


@sink_transposes.rule(_after_transpose("SplitV"))
def _split(new: Rewriter, node: Node, transpose: Node) -> list[Value]:
    shape, attrs = node.inputs["x"].shape, node.attrs
    axis, sizes = split_sizes(shape, attrs["num_or_size_splits"], attrs.get("axis"))
    return [
        _part(new, transpose, [start * (index == axis) for index in range(len(shape))], y.shape)
        for start, y in zip(accumulate(sizes, initial=0), node.outputs, strict=False)
    ]


def _part(new: Rewriter, transpose: Node, begin: Sequence[int], size: Shape) -> Value:
    x, order = transpose.inputs["x"], _order_of(transpose)
    return new.transposed(new.sliced(x, _restored(begin, order), _restored(size, order)), order)


@sink_transposes.rule(_after_transpose(*_AXES_ATTRS))
def _reduce(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value:
    name, shape, (y,) = _AXES_ATTRS[node.kernel.kernel_name], node.inputs["x"].shape, node.outputs
    order = _order_of(transpose)
    axes = sorted(order[axis] for axis in axis_indices(name, node.attrs.get(name), shape))
    left = [axis for axis in order if len(y.shape) == len(shape) or axis not in axes]
    after = tuple(sorted(left).index(axis) for axis in left)
    reduced = new.again(node, {"x": x}, **{name: tuple(axes)})
    return new.transposed(reduced, after)


@sink_transposes.rule(_after_transpose("Reshape"))
def _reshape(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value | None:
    """Move a reshape that only cuts axes up, or joins those that are neighbours in the source."""
    runs: list[list[int]] = []
    sources = [axis for axis, size in enumerate(x.shape) if not surely(size == 1)]
    for axis in (axis for axis in _order_of(transpose) if axis in sources):
        if runs and sources.index(axis) == sources.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    # Each new axis sorts by the run that it is cut from. One of size 1 stays with the one before.
    places: list[tuple[int, int]] = []
    (y,), first, left = node.outputs, -1, 1
    for size in y.shape:
        if not surely(size == 1) and surely(left == 1) and runs:
            run = runs.pop(0)
            first, left = run[0], math.prod(x.shape[axis] for axis in run)
        if left % size:
            return None
        left //= size
        places.append((first, len(places)))
    after = tuple(sorted(places).index(place) for place in places)
    return new.transposed(new.reshaped(x, _restored(y.shape, after)), after)


@sink_transposes.rule(_after_transpose("Reshape"))
def _shuffle(new: Rewriter, node: Node, transpose: Node, x: Value) -> Value | None:
    """Shuffle an image's channels or pixels in the source's own order of axes."""
    shape, order = node.outputs[0].shape, _order_of(transpose)
    groups: list[list[int]] = []
    left = [axis for axis in order if x.shape[axis] != 1]
    for size in shape:
        groups.append([])
        while math.prod(x.shape[axis] for axis in groups[-1]) < size and left:
            groups[-1].append(left.pop(0))
        if math.prod(x.shape[axis] for axis in groups[-1]) != size:
            return None
    if len(shape) < _IMAGE_RANK:
        return None
    ranked = sorted(range(len(shape)), key=lambda axis: min(groups[axis], default=-1))
    moved = [axis for group in ranked for axis in groups[group]]
    units = [axis for axis in order if axis not in moved]
    shuffled = new.transposed(x, [*units, *moved])
    merged = new.reshaped(shuffled, tuple(shape[axis] for axis in ranked))
    return new.transposed(merged, tuple(map(ranked.index, range(len(shape)))))
