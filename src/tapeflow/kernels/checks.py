"""Checks of shapes, axes and other attributes, with errors that name the op."""

import operator
import typing
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tapeflow.core.dtypes import Shape
from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import (
    FreeSizeError,
    Real,
    Size,
    assume,
    maximum,
    minimum,
    same_shape,
    surely,
)
from tapeflow.core.varying import Varying

Axes: TypeAlias = int | Sequence[int] | None


def integer(op: str, name: str, value: Any, minimum: int | None = None) -> int:
    try:
        result = operator.index(value)
    except FreeSizeError as error:
        if not isinstance(error.subject, Size | Varying):
            raise
        result = typing.cast(int, error.subject)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}") from None
    if minimum is not None and not assume(result >= minimum):
        raise ShapeError(f"{op}: {name} must be at least {minimum}, got {result}")
    return result


def integers(op: str, name: str, values: Any, minimum: int | None = None) -> tuple[int, ...]:
    """Return a sequence of integers, or a single one, as a tuple."""
    items = values
    if type(items) is not tuple:
        items = values.tolist() if hasattr(values, "tolist") else values
        items = items if isinstance(items, (tuple, list, range)) else (items,)
    try:
        result = tuple(map(operator.index, items))
    except FreeSizeError:
        return tuple(integer(op, name, item, minimum) for item in items)
    except TypeError:
        raise TypeError(f"{op}: {name} must hold integers, got {values!r}") from None
    if minimum is not None and result and min(result) < minimum:
        raise ShapeError(f"{op}: {name} must hold no value below {minimum}, got {result}")
    return result


def only_integer(op: str, name: str, value: Any) -> int:
    """Return a scalar, or the value in a vector of one, which TensorFlow often takes as well."""
    values = integers(op, name, value)
    if len(values) != 1:
        raise ShapeError(f"{op}: {name} must be one integer, got {value}")
    return values[0]


def number(op: str, name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        if isinstance(value, Size | Real):
            return typing.cast(float, value)
        raise TypeError(f"{op}: {name} must be a number, got {value!r}")
    return float(value)


def choice(op: str, name: str, value: Any, options: Sequence[Any]) -> None:
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{op}: {name} must be one of {listed}, got {value!r}")


def misfit(value: object) -> str:
    return f"{value} does not fit in int32, in which 64-bit and unsigned integers are computed"


def axis_index(op: str, axis: Any, shape: Shape, *, extra: int = 0) -> int:
    """Return `axis` counted from the front. `extra` is for ops that insert an axis."""
    index = axis if type(axis) is int else integer(op, "axis", axis)
    rank = len(shape) + extra
    if not -rank <= index < rank:
        raise ShapeError(f"{op}: axis {axis} is out of range for shape {shape}")
    return index % rank


def axis_indices(op: str, axes: Axes, shape: Shape) -> tuple[int, ...]:
    """Return `axes` sorted and counted from the front. None stands for all of them."""
    if axes is None:
        return tuple(range(len(shape)))
    if type(axes) is int:
        return (axis_index(op, axes, shape),)
    if type(axes) is tuple and _are_in_order(axes, len(shape)):
        return axes
    result = sorted([axis_index(op, axis, shape) for axis in integers(op, "axis", axes)])
    if len(set(result)) != len(result):
        raise ShapeError(f"{op}: axis {axes} names an axis of shape {shape} twice")
    return tuple(result)


def _are_in_order(axes: tuple[Any, ...], rank: int) -> bool:
    """Whether these are as `axis_indices` returns them, which is how kernels and rules get them."""
    previous = -1
    for axis in axes:
        if type(axis) is not int or not previous < axis < rank:
            return False
        previous = axis
    return True


def check_rank(op: str, name: str, shape: Shape, *ranks: int) -> None:
    if len(shape) not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ShapeError(f"{op}: {name} must have rank {allowed}, but has shape {shape}")


def broadcast_shape(op: str, **shapes: Shape) -> Shape:
    """Return the shape that the named shapes broadcast to."""
    longest = max(shapes.values(), key=len)
    for shape in shapes.values():
        if not same_shape(shape, longest[len(longest) - len(shape) :]):
            break
    else:
        return tuple(longest)
    result = [1] * len(longest)
    for shape in shapes.values():
        for axis, size in enumerate(shape, -len(shape)):
            other = result[axis]
            if surely(other == 1):
                result[axis] = size
            elif not (surely(size == 1) or surely(size == other)):
                if not assume((size - other) * (size - 1) * (other - 1) == 0):
                    listed = " and ".join(f"{name} has shape {s}" for name, s in shapes.items())
                    raise ShapeError(f"{op}: {listed}, which do not broadcast")
                result[axis] = _broadcast_size(size, other)
    return tuple(result)


def _broadcast_size(a: int, b: int) -> int:
    """Return the size that two broadcast to, of which one or both are free."""
    for size, other in ((a, b), (b, a)):
        if surely(size != 1):
            if surely(other != 1):
                assume(size == other)
                return other if isinstance(size, Size) else size
            return size
    # A size of 0 wins over one of 1.
    larger = maximum(a, b)
    return typing.cast(int, larger - maximum(minimum(larger, 1) - minimum(a, b), 0))


def check_callable(op: str, f: object) -> None:
    if not callable(f):
        raise TypeError(f"{op}: expected a function, got a {type(f).__name__}")
