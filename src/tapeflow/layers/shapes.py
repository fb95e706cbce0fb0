"""Shape rules that several layers share."""

from collections.abc import Iterable, Sequence

from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import assume, surely
from tapeflow.kernels.checks import choice, integers
from tapeflow.layers.symbolic import OpenShape


def inner_axes(layer: str, axes: int | Sequence[int], shape: OpenShape) -> tuple[int, ...]:
    """Return `axes` in their order, counted from the front. None may be the batch."""
    listed = integers(layer, "axis", axes)
    for axis in listed:
        if not -len(shape) <= axis < len(shape) or axis % len(shape) == 0:
            raise ShapeError(
                f"{layer}: needs an axis {axis} beside the batch, but got shape {shape}"
            )
    result = tuple(axis % len(shape) for axis in listed)
    if len(set(result)) != len(result):
        raise ShapeError(f"{layer}: axis {axes} names an axis of shape {shape} twice")
    return result


def axis_setting(layer: str, name: str, axes: int | Sequence[int]) -> int | tuple[int, ...]:
    """Check an argument that is one axis or several, and keep it as it was given."""
    listed = integers(layer, name, axes)
    return listed if isinstance(axes, Sequence) else listed[0]


def known_size(layer: str, shape: OpenShape, axis: int, built_for: int | None = None) -> int:
    """Return the size that the layer's weights depend on."""
    if not (type(axis) is int and 0 < abs(axis) < len(shape)):
        inner_axes(layer, axis, shape)
    size = shape[axis]
    if size is None:
        raise ShapeError(
            f"{layer}: the size of axis {axis} must be known, but the shape is {shape}"
        )
    if built_for is not None and not assume(size == built_for):
        raise ShapeError(f"{layer}: needs size {built_for} on axis {axis}, but got shape {shape}")
    return size


def padding_name(layer: str, padding: str) -> str:
    choice(layer, "padding", padding, ("valid", "same"))
    return padding


def windowed_shape(
    layer: str,
    shape: OpenShape,
    taps: Sequence[int],
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] | None = None,
) -> OpenShape:
    """Return the batch and the spatial sizes after a channels-last convolution or pool."""
    if len(shape) != len(taps) + 2:
        raise ShapeError(f"{layer}: needs {len(taps) + 2} axes, but got shape {shape}")
    sizes: list[int | None] = [shape[0]]
    dilations = dilations or (1,) * len(taps)
    for size, count, stride, dilation in zip(shape[1:-1], taps, strides, dilations, strict=True):
        lost = 0 if padding != "valid" else (count - 1) * dilation
        if size is not None and not assume(size > lost):
            raise ShapeError(f"{layer}: a window of {tuple(taps)} does not fit in shape {shape}")
        sizes.append(None if size is None else -((lost - size) // stride))
    return tuple(sizes)


def distinct_sizes(sizes: Iterable[int | None]) -> list[int]:
    """Return the known sizes without repeats. A set would need the value of a free one."""
    found: list[int] = []
    for size in sizes:
        if size is not None and not any(surely(size == other) for other in found):
            found.append(size)
    return found


def broadcast_open_shapes(
    layer: str, shapes: Sequence[OpenShape], verb: str = "broadcast"
) -> OpenShape:
    """Return the shape that `shapes` broadcast to, aligned at their last axes."""
    rank = max(map(len, shapes))
    result: list[int | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        definite = distinct_sizes((1, *sizes))[1:]
        if len(definite) > 1:
            raise ShapeError(f"{layer}: cannot {verb} inputs of shapes {list(shapes)}")
        result.append(definite[0] if definite else None if None in sizes else 1)
    return tuple(result)
