"""Kernels that rearrange, repeat or pick values."""

from collections.abc import Sequence
from typing import Any

from tapeflow.formats.export.lowering import layout
from tapeflow.formats.export.lowering.layout import cut, elementwise, pad, positions, transpose
from tapeflow.formats.export.lowering.windows import fixed
from tapeflow.formats.export.wires import Dim, Result, Size, Wire, cast, node, product
from tapeflow.formats.onnx.lowering.registry import own_lowering

_FIRST_UNEVEN_FACTOR = 49


@own_lowering("Reshape", "ExpandDims")
def reshape(y: Result, x: Wire | None = None, input: Wire | None = None, **_: Any) -> Wire:
    """Axes of size 1 can come and go in any layout, which spares a transpose."""
    x = x or input
    assert x is not None
    if [n for n in x.shape if n != 1] != [n for n in y.shape if n != 1]:
        return layout.reshape(x, y.shape)
    dropped, added, axis = [], [], 0
    for place, size in enumerate(y.shape):
        while size != 1 and x.shape[axis] == 1:
            dropped.append(axis)
            axis += 1
        if x.shape[axis : axis + 1] == (size,):
            axis += 1
        else:
            added.append(place)
    dropped += range(axis, x.rank)
    x = node("Squeeze", x, axes=dropped) if dropped else x
    return node("Unsqueeze", x, axes=added) if added else x


@own_lowering("GatherNd")
def gather_nd(y: Result, params: Wire, indices: Wire) -> Wire:
    if depth := int(indices.shape[-1]):
        return node("GatherRows", params, indices, depth=depth)
    return layout.broadcast_to(params, y.shape)


@own_lowering("MirrorPad")
def mirror_pad(y: Result, x: Wire, *, paddings: Any, mode: str) -> Wire:
    if mode.lower() == "reflect":
        return node("Reflect", x, paddings) if x.rank else x
    for axis, (size, (before, after)) in enumerate(zip(x.shape, paddings, strict=True)):
        if (before, after) != (0, 0):
            places = node("Sub", positions(y.graph, size + before + after), before)
            places = elementwise("Maximum", places, node("Sub", -1, places))
            places = elementwise("Minimum", places, node("Sub", 2 * size - 1, places))
            x = node("GatherV2", x, places, axis, batch_dims=0)
    return x


@own_lowering("SpaceToBatchND")
def space_to_batch(y: Result, x: Wire, *, block_shape: Sequence[int], paddings: Any) -> Wire:
    blocks, end = fixed(block_shape), len(block_shape) + 1
    x = pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.rank - end)])
    pairs = [(size // block, block) for size, block in zip(x.shape[1:end], blocks, strict=True)]
    split = layout.reshape(x, (x.shape[0], *(n for pair in pairs for n in pair), *x.shape[end:]))
    last = 2 * end - 1
    order = (*range(2, last, 2), 0, *range(1, last, 2), *range(last, split.rank))
    shape = (x.shape[0] * product(blocks), *(count for count, _ in pairs), *x.shape[end:])
    return layout.reshape(transpose(split, order), shape)


@own_lowering("BatchToSpaceND")
def batch_to_space(y: Result, x: Wire, *, block_shape: Sequence[int], crops: Any) -> Wire:
    blocks, count = fixed(block_shape), len(block_shape)
    batch, rest = x.shape[0] // product(blocks), x.shape[count + 1 :]
    split = layout.reshape(x, (*blocks, batch, *x.shape[1:]))
    woven = (axis for index in range(count) for axis in (count + 1 + index, index))
    order = (count, *woven, *range(2 * count + 1, split.rank))
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    whole = layout.reshape(transpose(split, order), (batch, *sizes, *rest))
    kept = [size - before - after for size, (before, after) in zip(sizes, crops, strict=True)]
    return cut(
        whole, (0, *(before for before, _ in crops), *[0] * len(rest)), (batch, *kept, *rest)
    )


@own_lowering("ResizeNearestNeighbor")
def resize_nearest(
    y: Result,
    images: Wire,
    *,
    size: Sequence[Dim],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Wire:
    factors = list(map(_whole_ratio, images.shape[1:3], size))
    if all(factors) and not align_corners and y.dtype == "float32":
        return node("RepeatPixels", cast(images, y.dtype), factors=factors)
    flags: dict[str, Any] = {
        "align_corners": bool(align_corners),
        "half_pixel_centers": bool(half_pixel_centers),
    }
    return node("NearestPixels", images, size, **flags)


def _whole_ratio(old: Dim, new: Dim) -> int | None:
    """Return the factor from one size to the other, if it was the same integer in every trace."""
    olds, news = ((n.values or ()) if isinstance(n, Size) else (n,) for n in (old, new))
    if not olds or len(olds) != len(news) or 0 in olds:
        return None
    factor: int = news[0] // olds[0]
    is_exact = all(n == factor * k for n, k in zip(news, olds, strict=True))
    return factor if is_exact and repeats_evenly(factor) else None


def repeats_evenly(factor: object) -> bool:
    """For some factors, such as 49, the resizing kernel's rounding picks an earlier pixel."""
    return isinstance(factor, int) and 0 < factor < _FIRST_UNEVEN_FACTOR
