"""Lowering of the kernels that read an image at computed positions.

Positions are found in double precision, as on `cpu`, so that both land on the same pixels.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tapeflow.backends.cpu.warping import rotation_fill
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.gathering import fits_offsets, lookup_source, taken
from tapeflow.compiler.fusion.lowering.index_checks import refuse
from tapeflow.compiler.fusion.rules import ANY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.stages import Lookup, Pick
from tapeflow.compiler.fusion.views import Buffer, View, positions
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Value
from tapeflow.kernels.sampling import folded, rotated_positions


class _Axis(NamedTuple):
    """Where each output reads along one axis. `status` is 0, or 1 off the image, or NaN."""

    pick: Pick
    status: Expression


@lowering("CropAndResize", ANY, fits_offsets)
def crop_and_resize(
    schedule: Schedule,
    out: Value,
    image: Expression,
    boxes: Expression,
    box_ind: Expression,
    *,
    crop_size: Sequence[int],
    method: str | None = None,
    extrapolation_value: float | None = None,
) -> Expression:
    source, batch = lookup_source(schedule, image.cast("float32")), image.shape[0]
    which = schedule.materialized(box_ind.cast("int32"))
    is_inside = (which >= 0) & (which < batch)
    message = f"crop_and_resize: box_ind {{0}} is out of range for {batch} images"
    refuse(schedule, ~is_inside, which, message)
    starts = schedule.copy(is_inside.select(which * source.strides[0], 0))
    corners, axes = schedule.view(boxes), []
    for axis, count in enumerate(crop_size):
        shape = (out.shape[0], count, 1) if axis == 0 else (out.shape[0], 1, count)
        start, end = (_parameter(schedule, corners, place, shape) for place in (axis, axis + 2))
        steps, (size, stride) = _steps(schedule, shape, axis + 1), source.axes[axis + 1]
        last, gaps = size - 1, count - 1
        at = (start * (gaps - steps) + end * steps) * last / gaps
        at = at if gaps else (start + end) * (last / 2)
        # Even half a pixel outside is not blended with the edge.
        is_off = (at < 0) | (at > last)
        axes.append(_axis(schedule, at, is_off, last, stride, method != "nearest", out.shape))
    first = Pick((starts.with_axes([*starts.axes, (1, 0), (1, 0), (1, 0)]).broadcast(out.shape),))
    return _sampled(schedule, source, 0, axes, extrapolation_value or 0, out.shape, first)


@lowering("Transform", ANY, fits_offsets)
def transform(
    schedule: Schedule,
    out: Value,
    image: Expression,
    transforms: Expression,
    *,
    interpolation: str | None = None,
    fill_mode: str | None = None,
    fill_value: float | None = None,
    output_shape: Sequence[int] | None = None,
) -> Expression:
    terms, fill, mode = schedule.view(transforms), fill_value or 0, fill_mode or "constant"
    shape, image = (terms.shape[0], *out.shape[1:3]), image.cast("float32")
    a0, a1, a2, b0, b1, b2, c0, c1 = (
        _parameter(schedule, terms, place, shape) for place in range(8)
    )
    rows, columns = _steps(schedule, shape, 1), _steps(schedule, shape, 2)
    depth = c0 * columns + c1 * rows + 1
    is_infinite = depth.compare("==", 0)
    depth = (~is_infinite).select(depth, 1)
    places = (b0 * columns + b1 * rows + b2) / depth, (a0 * columns + a1 * rows + a2) / depth
    sizes = image.shape[1:3]
    if mode == "constant":
        image = load(schedule.padded(image, [(0, 0), (1, 1), (1, 1), (0, 0)], fill))
    for axis in (1, 2) if mode == "wrap" else ():
        again = np.append(np.arange(image.shape[axis]), 0).astype(np.int32)
        image = taken(schedule, image, load(schedule.table(again)), axis)
    source, axes = lookup_source(schedule, image), []
    for at, size, (length, stride) in zip(places, sizes, source.axes[1:3], strict=True):
        if mode == "constant":
            at, is_off = at + 1, is_infinite | (at <= -1) | (at >= size)
        else:
            at, is_off = folded(at, size, mode, lambda x: x.apply("floor")), is_infinite
        blends = interpolation == "bilinear"
        axes.append(_axis(schedule, at, is_off, length - 1, stride, blends, out.shape))
    return _sampled(schedule, source, source.strides[0], axes, fill, out.shape)


@lowering("RotateWithOffset", ANY, fits_offsets)
def rotate(
    schedule: Schedule,
    out: Value,
    image: Expression,
    *,
    radians: float,
    fill_value: Any = None,
    center: Any = None,
) -> Expression:
    batch, height, width, channels = out.shape
    y, x = (np.floor(at + 0.5) for at in rotated_positions((height, width), radians, center))
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    numbers = load(schedule.table(np.where(is_inside, y * width + x, 0)[0].astype(np.int32)))
    pixels = schedule.reshaped(image.cast("float32"), (batch, height * width, channels))
    fill = rotation_fill(fill_value, channels).astype(np.float32)
    fill = np.full_like(fill, np.nan) if np.isnan(y + x).any() else fill
    kept, other = (
        load(schedule.table(a).broadcast(out.shape)) for a in (is_inside[..., None], fill)
    )
    return kept.select(taken(schedule, pixels, numbers, 1), other)


def _parameter(schedule: Schedule, rows: View, place: int, shape: Shape) -> Expression:
    (count, step), (_, stride) = rows.axes
    column = rows.with_axes([(count, step), (1, 0), (1, 0)], place * stride)
    return load(column.broadcast(shape)).cast("float32").cast(schedule.rules.widest_float)


def _steps(schedule: Schedule, shape: Shape, axis: int) -> Expression:
    counter = positions((shape[axis], *(1 for _ in shape[axis + 1 :])))
    return load(counter.broadcast(shape)).cast(schedule.rules.widest_float)


def _axis(
    schedule: Schedule,
    at: Expression,
    is_off: Expression,
    last: int,
    stride: int,
    blends: bool,
    shape: Shape,
) -> _Axis:
    # NaN fails the first test too, so every offset is inside the image.
    inside = (at > 0).select(at, 0).apply("minimum", last)
    lower = (inside if blends else inside + 0.5).apply("floor")
    status = at.compare("==", at).select(is_off.cast("float32"), math.nan)
    tables = [status, lower.cast("int32") * stride]
    if blends:
        tables += [inside.apply("ceil").cast("int32") * stride, (inside - lower).cast("float32")]
    stores = {Buffer(at.shape, table.dtype).whole(): table for table in tables}
    schedule.store_together(stores)
    found, *views = (view.with_axes([*view.axes, (1, 0)]).broadcast(shape) for view in list(stores))
    return _Axis(Pick(tuple(views[:2]), *views[2:]), load(found))


def _sampled(
    schedule: Schedule,
    source: View,
    batch_stride: int,
    axes: Sequence[_Axis],
    fill: float,
    shape: Shape,
    *more: Pick,
) -> Expression:
    rows, columns = axes
    origins = source.with_axes(
        list(zip(shape, (batch_stride, 0, 0, source.strides[3]), strict=True))
    )
    values = schedule.compute(Lookup(source, origins, (columns.pick, rows.pick, *more)), shape)
    status = rows.status + columns.status
    return status.compare("==", 0).select(values, (status > 0).select(status.like(fill), math.nan))
