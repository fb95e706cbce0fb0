"""The shapes that array functions give, when some sizes are open."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tapeflow.core.errors import ShapeError
from tapeflow.kernels.checks import integers
from tapeflow.layers.shapes import broadcast_open_shapes, distinct_sizes
from tapeflow.layers.symbolic import OpenShape

Axes = int | Sequence[int] | None


def axes_of(axis: Axes, rank: int) -> list[int]:
    """Count axes from the front. None stands for all of them."""
    axes = range(rank) if axis is None else integers("a Keras op", "axis", axis)
    if not all(type(a) is int and -rank <= a < rank for a in axes):
        raise ShapeError(f"axis {axis!r} does not suit rank {rank}")
    return [a % rank for a in axes]


def broadcast(*shapes: OpenShape, **_: Any) -> OpenShape:
    return broadcast_open_shapes("its operands", shapes)


def along(shape: OpenShape, axis: Axes = None, **_: Any) -> OpenShape:
    axes_of(axis, len(shape))
    return shape


def reduced(shape: OpenShape, axis: Axes = None, keepdims: bool = False, **_: Any) -> OpenShape:
    axes = axes_of(axis, len(shape))
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdims or a not in axes)


def index_of(key: Sequence[Any]) -> tuple[Any, ...]:
    """Read an index in which a slice is `[start, stop, step]` and the ellipsis is "..."."""
    return tuple(slice(*k) if isinstance(k, list) else ... if k == "..." else k for k in key)


def indexed(shape: OpenShape, key: Sequence[Any]) -> OpenShape:
    index = index_of(key)
    unnamed = len(shape) - sum(item is not None and item is not ... for item in index)
    if unnamed < 0 or index.count(...) > 1:
        raise ShapeError(f"the index {key} does not suit shape {shape}")
    sizes = iter(shape)
    result: list[int | None] = []
    for item in index:
        if item is None:
            result.append(1)
        elif item is ...:
            result += [next(sizes) for _ in range(unnamed)]
        elif isinstance(item, slice):
            size = next(sizes)
            count = len(range(size or 0)[item])
            result.append(None if size is None else count)
        elif type(item) is not int or (
            (size := next(sizes)) is not None and not -size <= item < size
        ):
            raise ShapeError(f"the index {item!r} does not suit shape {shape}")
    return (*result, *sizes)


def reshaped(old: OpenShape, shape: Sequence[int]) -> OpenShape:
    shape = integers("reshape", "shape", shape, -1)
    given = math.prod(size for size in shape if size != -1)
    known = math.prod(size for size in old if size is not None)
    is_open = None in old
    fits = given > 0 and (is_open or (known % given == 0 if -1 in shape else known == given))
    if not fits or list(shape).count(-1) > 1:
        raise ShapeError(f"cannot reshape {old} to {tuple(shape)}")
    return tuple(size if size != -1 else None if is_open else known // given for size in shape)


def expanded(shape: OpenShape, axis: int) -> OpenShape:
    (at,) = axes_of(axis, len(shape) + 1)
    return (*shape[:at], 1, *shape[at:])


def squeezed(shape: OpenShape, axis: Axes = None) -> OpenShape:
    ones = [a for a, size in enumerate(shape) if size == 1]
    axes = ones if axis is None else axes_of(axis, len(shape))
    if any(shape[a] not in (1, None) for a in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of shape {shape}")
    return reduced(shape, axes)


def permutation(
    rank: int,
    axes: Axes = None,
    axis1: int | None = None,
    axis2: int | None = None,
    source: int | None = None,
    destination: int | None = None,
) -> list[int]:
    """Return the order of axes after `transpose`, `swapaxes` or `moveaxis`."""
    order = list(range(rank))
    if axis1 is not None and axis2 is not None:
        first, second = axes_of([axis1, axis2], rank)
        order[first], order[second] = second, first
    elif source is not None and destination is not None:
        first, second = axes_of([source, destination], rank)
        order.insert(second, order.pop(first))
    else:
        order = order[::-1] if axes is None else axes_of(axes, rank)
    if sorted(order) != list(range(rank)):
        raise ShapeError(f"axes {axes} are no permutation at rank {rank}")
    return order


def transposed(shape: OpenShape, **how: Any) -> OpenShape:
    return tuple(shape[axis] for axis in permutation(len(shape), **how))


def tiled(shape: OpenShape, repeats: Sequence[int]) -> OpenShape:
    if len(repeats) != len(shape) or not all(type(n) is int and n >= 0 for n in repeats):
        raise ShapeError(f"cannot tile shape {shape} by {repeats}")
    return tuple(size and size * count for size, count in zip(shape, repeats, strict=True))


def repeated(shape: OpenShape, repeats: int, axis: int) -> OpenShape:
    (at,) = axes_of(axis, len(shape))
    return tiled(shape, [repeats if a == at else 1 for a in range(len(shape))])


def padded(shape: OpenShape, pad_width: Sequence[Sequence[int]], **_: Any) -> OpenShape:
    pairs = zip(shape, (integers("pad", "a width", x, 0) for x in pad_width), strict=True)
    return tuple(None if size is None else before + size + after for size, (before, after) in pairs)


def joined(*shapes: OpenShape, axis: int = 0) -> OpenShape:
    (at,) = axes_of(axis, len(shapes[0]))
    result: list[int | None] = []
    for index, sizes in enumerate(zip(*shapes, strict=True)):
        known = [size for size in sizes if size is not None]
        if index == at:
            result.append(None if None in sizes else sum(known))
        elif len(distinct_sizes(known)) > 1:
            raise ShapeError(f"cannot join shapes {list(shapes)} along axis {axis}")
        else:
            result.append(known[0] if known else None)
    return tuple(result)


def stacked(*shapes: OpenShape, axis: int = 0) -> OpenShape:
    return joined(*(expanded(shape, axis) for shape in shapes), axis=axis)


def pieces(
    shape: OpenShape,
    axis: int = 0,
    cuts: int | Sequence[int] | None = None,
    sizes: int | Sequence[int] | None = None,
) -> list[list[Any]]:
    """Return the index of each piece of a split: so many equal ones, at cuts, of sizes, or each."""
    (at,) = axes_of(axis, len(shape))
    total, how = shape[at], sizes if cuts is None else cuts
    if total is None or (isinstance(how, int) and (how < 1 or total % how)):
        raise ShapeError(f"cannot split axis {axis} of shape {shape} by {how}")
    whole: list[Any] = [[None, None, None]] * at
    if how is None:
        return [[*whole, index] for index in range(total)]
    if isinstance(how, int):
        ends = [total // how * (index + 1) for index in range(how)]
    elif cuts is None:
        ends = list(accumulate(total - sum(how) - 1 if size == -1 else size for size in how))
    else:
        ends = [*how, total]
    return [[*whole, [start, end, None]] for start, end in pairwise([0, *ends])]


def split(shape: OpenShape, **how: Any) -> list[OpenShape]:
    return [indexed(shape, key) for key in pieces(shape, **how)]


def gathered(shape: OpenShape, indices: OpenShape, axis: int) -> OpenShape:
    (at,) = axes_of(axis, len(shape))
    return (*shape[:at], *indices, *shape[at + 1 :])


def multiplied(
    a: OpenShape, b: OpenShape, transpose_a: bool = False, transpose_b: bool = False
) -> OpenShape:
    inner = {*(a[-2:-1] if transpose_a else a[-1:]), *(b[-1:] if transpose_b else b[-2:-1])}
    if len(inner - {None}) > 1:
        raise ShapeError(f"cannot multiply matrices of shapes {a} and {b}")
    first, second = "ji" if transpose_a else "ij", "kj" if transpose_b else "jk"
    return contracted(a, b, subscripts=f"...{first},...{second}->...ik")


def contracted(*shapes: OpenShape, subscripts: str) -> OpenShape:
    """Return the shape of an einsum that spells out its result."""
    given, arrow, result = str(subscripts).replace(" ", "").replace("...", ".").partition("->")
    terms, problem = given.split(","), f"{subscripts!r} does not suit shapes {list(shapes)}"
    if not arrow or len(terms) != len(shapes):
        raise ShapeError(problem)
    found: dict[str, list[OpenShape]] = {}
    for term, shape in zip(terms, shapes, strict=True):
        spare = len(shape) - len(term.replace(".", ""))
        if spare < 0 or (spare and "." not in term) or term.count(".") > 1:
            raise ShapeError(problem)
        for label in term:
            count = spare if label == "." else 1
            found.setdefault(label, []).append(shape[:count])
            shape = shape[count:]
    if not set(result) <= set(found):
        raise ShapeError(problem)
    sizes = {label: broadcast(*parts) for label, parts in found.items()}
    return tuple(size for label in result for size in sizes[label])


def resized(shape: OpenShape, size: Sequence[int], **_: Any) -> OpenShape:
    batch, _height, _width, channels = shape
    height, width = integers("resize", "size", size, 1)
    return batch, height, width, channels


def spread(shape: OpenShape, block_size: int) -> OpenShape:
    """Return the shape after `depth_to_space`."""
    *places, channels = tiled(shape, [1, block_size, block_size, 1])
    if not channels or not block_size or channels % block_size**2:
        raise ShapeError(f"blocks of {block_size} do not suit shape {shape}")
    return (*places, channels // block_size**2)
