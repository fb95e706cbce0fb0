"""NumPy's indexing rules, in terms of slices and gathers."""

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import ShapeError
from tapeflow.core.memoizing import memoized
from tapeflow.core.sizes import Size, assume, holds_symbol
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tapeflow.kernels.checks import axis_index, broadcast_shape, check_rank, integer
from tapeflow.ops.gathering import gather, gather_nd
from tapeflow.ops.logic import where
from tapeflow.ops.operands import index_operand, operand
from tapeflow.ops.positions import Window, moving_window
from tapeflow.ops.shapes import broadcast_to
from tapeflow.ops.slicing import stack, unstack

_Basic: TypeAlias = int | slice | None
_Entry: TypeAlias = _Basic | EllipsisType | Tensor | Array
_Default = TypeVar("_Default", int, None)
_WHOLE = slice(None)
_BOUND_TYPES = frozenset((int, type(None)))


class Subscript(NamedTuple):
    """A key as two steps: integers, slices and new axes first, then arrays of indices."""

    basic: list[_Basic]
    # By their axis in the result of the first step.
    arrays: dict[int, Tensor]
    # Likewise, the slices that start at a tensor. The first step keeps their axes whole.
    windows: dict[int, Window]
    # Where the axes of the broadcast arrays go in the result.
    destination: int


def get_item(x: Tensor, key: Any) -> Tensor:
    """Return `x[key]` by NumPy's rules.

    `jit` can compile it unless a mask, or the length of a slice, depends on data.
    """
    if (plain := _plain(key)) is not None:
        return run_kernel("StridedSlice", {"x": x}, _plain_slice(x._shape, plain))
    basic, arrays, windows, destination = parse(key, x.shape)
    if not (arrays or windows) or not all(map(_is_whole, basic)):
        x = run_kernel("StridedSlice", {"x": x}, _slice_attrs(basic))
    for axis, window in windows.items():
        x = gather(x, window.positions(), axis)
    return _gathered(x, arrays, destination) if arrays else x


def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int = 0) -> Tensor:
    """Keep the slices where `mask` holds.

    Args:
        tensor: Values of any dtype, with at least one axis.
        mask: Bools, shaped like one or more axes of `tensor`, from `axis` on.
        axis: The first axis that the mask covers.

    Returns:
        `tensor` with those axes replaced by one, as long as the number of true values.

    >>> tf.boolean_mask([[1, 2], [3, 4], [5, 6]], [True, False, True]).tolist()
    [[1.0, 2.0], [5.0, 6.0]]
    """
    tensor, mask = as_tensor("boolean_mask", tensor), operand("boolean_mask", mask, ("bool",))
    axis = axis_index("boolean_mask", axis or 0, tensor.shape)
    before, after = tensor.shape[:axis], tensor.shape[axis + mask.ndim :]
    if not mask.ndim or (*before, *mask.shape, *after) != tensor.shape:
        raise ShapeError(
            f"boolean_mask: mask has shape {mask.shape}, but must match one or more axes "
            f"of shape {tensor.shape}, from axis {axis} on"
        )
    kept = where(mask.reshape((mask.size,))).squeeze(1)
    return gather(tensor.reshape((*before, mask.size, *after)), kept, axis)


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """Take from each line of `x` along an axis the values at that line's own indices.

    Args:
        x: A tensor of any dtype.
        indices: Integers of the rank of `x`, as `argsort` gives. The other axes broadcast with
            those of `x`. A negative index counts from the end, and one out of range raises.
        axis: The axis to index. None flattens `x` first.

    Returns:
        A tensor of the dtype of `x`, whose `axis` is as long as that of `indices`.

    >>> tf.take_along_axis([[1, 2, 3], [4, 5, 6]], [[2], [0]], axis=1).tolist()
    [[3.0], [4.0]]
    """
    op = "take_along_axis"
    x, indices = as_tensor(op, x), index_operand(op, indices)
    if axis is None:
        x = x.reshape((x.size,))
    axis = axis_index(op, axis or 0, x.shape)
    check_rank(op, "indices", indices.shape, x.ndim)
    indices = _indices(indices, axis, x.shape)
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    x, indices = x.transpose(order), indices.transpose(order)
    lines = broadcast_shape(
        f"{op}, without axis {axis}", x=x.shape[:-1], indices=indices.shape[:-1]
    )
    x, indices = (broadcast_to(y, (*lines, y.shape[-1])) for y in (x, indices))
    return gather(x, indices, -1, len(lines)).transpose(np.argsort(order).tolist())


def _entry(item: Any) -> _Entry:
    if item is None or item is Ellipsis or type(item) in (int, slice, Size):
        entry: _Entry = item
        return entry
    if isinstance(item, Tensor):
        if item.dtype not in ("int32", "bool"):
            raise IndexError(f"a tensor used as an index must be int32 or bool, got {item.dtype}")
        return item
    if isinstance(item, list | tuple) and (joined := _stacked(item)) is not None:
        return _entry(joined)
    if holds_symbol(item):
        return index_operand("index", item)
    if not isinstance(item, bool | np.bool_ | np.ndarray) and hasattr(item, "__index__"):
        return operator.index(item)
    array = np.asarray(item)
    if not array.size and not isinstance(item, np.ndarray):
        return array.astype(np.int32)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "an index must be an integer, a slice, None, ..., or an array of integers or bools, "
            f"got {item!r}"
        )
    return array


def _stacked(items: Sequence[Any]) -> Tensor | None:
    """Join a list that holds tensors, as reading their values would stop `jit`."""
    if not any(isinstance(item, Tensor) for item in items):
        return None
    return stack([item if isinstance(item, Tensor) else np.asarray(item) for item in items])


def _is_mask(entry: Tensor | Array) -> bool:
    return bool(entry.dtype == "bool")


def _axes_used(entry: _Entry) -> int:
    if isinstance(entry, Tensor | np.ndarray) and _is_mask(entry):
        return entry.ndim
    return int(entry is not None and entry is not Ellipsis)


def _is_whole(item: _Basic) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def parse(key: Any, shape: Shape) -> Subscript:
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can hold only one ellipsis (...)")
    used = sum(map(_axes_used, entries))
    if used > len(shape):
        raise IndexError(f"too many indices: {used} for a tensor of shape {shape}")

    basic: list[_Basic] = []
    arrays: dict[int, Tensor] = {}
    windows: dict[int, Window] = {}
    # For each array and integer: its place in the key, and the axis of the result that it is at.
    advanced: dict[int, int] = {}
    axis = rank = 0
    for place, entry in enumerate(entries):
        if isinstance(entry, EllipsisType):
            skipped = len(shape) - used
            basic += [_WHOLE] * skipped
            axis, rank = axis + skipped, rank + skipped
        elif entry is None or isinstance(entry, slice):
            if entry is not None and (window := moving_window(entry, shape[axis])) is not None:
                windows[rank] = window
            basic.append(_WHOLE if rank in windows else entry)
            rank += 1
        elif isinstance(entry, int | Size):
            _check_range(entry, axis, shape)
            advanced[place] = rank
            basic.append(entry)
        else:
            advanced[place] = rank
            is_mask = _is_mask(entry)
            found = _true_places(entry, axis, shape) if is_mask else [_indices(entry, axis, shape)]
            # A scalar mask indexes a new axis of size 1.
            basic += [None if is_mask and not entry.ndim else _WHOLE] * len(found)
            arrays.update(enumerate(found, rank))
            rank += len(found)
        axis += _axes_used(entry)
    are_adjacent = bool(advanced) and max(advanced) - min(advanced) == len(advanced) - 1
    return Subscript(basic, arrays, windows, min(advanced.values()) if are_adjacent else 0)


def _check_range(index: int, axis: int, shape: Shape) -> None:
    if not (assume(index >= -shape[axis]) and assume(index < shape[axis])):
        raise IndexError(f"index {index} is out of range for axis {axis} of shape {shape}")


def _indices(entry: Tensor | Array, axis: int, shape: Shape) -> Tensor:
    """Return integer indices counted from the front."""
    size = shape[axis]
    if isinstance(entry, Tensor):
        # One that is out of range stays as it is, for the kernel to report.
        return where((entry < 0) & (entry >= -size), entry + size, entry)
    if entry.size:
        _check_range(int(entry.min()), axis, shape)
        _check_range(int(entry.max()), axis, shape)
    indices = entry.astype(np.int32)
    return (
        wrap(indices) + wrap(np.asarray(indices < 0, np.int32)) * size
        if (indices < 0).any()
        else wrap(indices)
    )


def _true_places(mask: Tensor | Array, axis: int, shape: Shape) -> list[Tensor]:
    """Return, for each axis of `mask`, the indices at which it holds."""
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"a mask of shape {mask.shape} does not match shape {shape} from axis {axis} on"
        )
    mask = as_tensor("index", mask)
    return unstack(where(mask if mask.ndim else mask.reshape((1,))), 1)


def _plain(key: Any) -> tuple[Any, ...] | None:
    """Return a key of only Python's integers, slices of them, None and `...`, in hashable form."""
    entries = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _BOUND_TYPES.issuperset(map(type, item)):
                return None
        elif type(item) is not int and item is not None and item is not Ellipsis:
            return None
        entries.append(item)
    return tuple(entries)


@memoized
def _plain_slice(shape: Shape, entries: tuple[Any, ...]) -> dict[str, Any]:
    key = tuple(slice(*item) if type(item) is tuple else item for item in entries)
    return _slice_attrs(parse(key, shape).basic)


def _slice_attrs(basic: list[_Basic]) -> dict[str, Any]:
    begin, end, strides = [0] * len(basic), [0] * len(basic), [1] * len(basic)
    masks = dict.fromkeys(("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    for place, item in enumerate(basic):
        if item is None:
            masks["new_axis_mask"] |= 1 << place
        elif isinstance(item, int | Size):
            masks["shrink_axis_mask"] |= 1 << place
            begin[place], end[place] = item, item + 1
        else:
            masks["begin_mask"] |= (item.start is None) << place
            masks["end_mask"] |= (item.stop is None) << place
            begin[place], end[place] = bound(item.start, 0), bound(item.stop, 0)
            strides[place] = bound(item.step, 1)
    return {"begin": tuple(begin), "end": tuple(end), "strides": tuple(strides), **masks}


def bound(value: Any, default: _Default) -> int | _Default:
    if value is None:
        return default
    try:
        return integer("slice", "a bound", value.item() if isinstance(value, Tensor) else value)
    except TypeError:
        raise TypeError(f"a slice must hold integers or None, got {value!r}") from None


def _gathered(x: Tensor, arrays: dict[int, Tensor], destination: int) -> Tensor:
    if len(arrays) == 1 and destination in arrays:
        return gather(x, arrays[destination], destination)
    shapes = [indices.shape for indices in arrays.values()]
    try:
        shape = broadcast_shape("index", **{str(axis): x.shape for axis, x in arrays.items()})
    except ShapeError:
        raise IndexError(f"arrays of indices of shapes {shapes} do not broadcast") from None
    coordinates = stack([broadcast_to(indices, shape) for indices in arrays.values()], -1)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    y = gather_nd(x.transpose([*arrays, *others]), coordinates)
    kept = range(len(shape), y.ndim)
    return y.transpose([*kept[:destination], *range(len(shape)), *kept[destination:]])
