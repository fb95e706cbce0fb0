"""Ops on images, which ONNX wants with their channels first."""

import functools
from typing import Any

from tapeflow.formats.onnx.graph import (
    Value,
    apply,
    arranged,
    cast,
    emit,
    entries,
    plain,
    vector,
)
from tapeflow.formats.onnx.ops.layout import size_of
from tapeflow.formats.onnx.ops.registry import converter

_NCHW = (0, 3, 1, 2)


def _as_it_is(op: str, *inputs: Value, **attrs: Any) -> Value:
    return emit(op, *map(plain, inputs), **attrs)


# Their lowerings have ONNX's layout and attributes already.
for _op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization"):
    converter(_op)(functools.partial(_as_it_is, _op))


@converter("LRN")
def local_response(x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    """ONNX Runtime's own LRN keeps a running sum, in which a large channel swamps later ones."""
    x, span = plain(x), 2 * depth_radius + 1
    window: dict[str, Any] = {"kernel_shape": [1, span], "pads": [0, depth_radius] * 2}
    means = emit("AveragePool", emit("Mul", x, x), count_include_pad=1, **window)
    base = apply("Add", apply("Mul", means, alpha * span), bias)
    return apply("Mul", x, apply("Pow", base, -beta))


@converter("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str) -> Value:
    return emit("DepthToSpace", arranged(x, _NCHW), blocksize=block_size, mode="DCR")


@converter("ResizeBilinear")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    x = arranged(x, _NCHW)
    kept = emit("Shape", x, dtype="int64", order=(0,), end=2)
    sizes = emit("Concat", kept, vector(x.graph, entries(size)), axis=0)
    centers = "half_pixel" if half_pixel_centers else "asymmetric"
    convention = "align_corners" if align_corners else centers
    attrs: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": convention}
    return emit("Resize", x, None, None, sizes, **attrs)


@converter("RepeatPixels")
def repeat_pixels(x: Value, *, factors: list[int]) -> Value:
    scales = x.graph.constant([1, 1, *factors], "float32")
    attrs: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    return emit("Resize", arranged(x, _NCHW), None, scales, mode="nearest", **attrs)


@converter("NearestPixels")
def nearest_pixels(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """Find the pixels in double precision. ONNX's Resize rounds some to their neighbours."""
    zero, one = (x.graph.constant(n, "int32") for n in (0, 1))
    for axis, count in enumerate(entries(size), 1):
        count = count if isinstance(count, Value) else x.graph.constant(count, "int32")
        old, new = cast(size_of(x, axis=axis), "float64"), cast(count, "float64")
        last = apply("Sub", old, 1)
        if align_corners:
            old, new = last, apply("Max", apply("Sub", new, 1), 1)
        steps = cast(emit("Range", zero, count, one, order=(0,)), "float64")
        steps = apply("Add", steps, 0.5) if half_pixel_centers else steps
        positions = apply("Mul", apply("Div", old, new), steps)
        positions = apply("Add", positions, 0.5) if align_corners else positions
        pixels = cast(apply("Min", positions, last), "int64")
        x = emit("Gather", x, pixels, axis=x.places([axis])[0])
    return x
