"""3×3 convolutions by Winograd's method, which trades multiplications for additions.

A tile of `side` by `side` outputs is a product of polynomials. Evaluating its patch and the filter
at a few points, multiplying there and interpolating takes (side + 2)² multiplications for each pair
of channels, where the plain way takes 9 side². The products at one point form a matrix product.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native.codegen.winograd import Matrix
from tapeflow.backends.native.constants import WinogradFilter
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.backends.native.stages import TileOutput, Transform
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.windows import PaddedImage
from tapeflow.compiler.fusion.stages import Contraction
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Array
from tapeflow.core.varying import typical, varies
from tapeflow.kernels.windows import Window, output_shape

_TAPS = 3
# By the tile's side; infinity is one more point. With these, tiles of 2 round as finely as the
# plain way, and tiles of 4 half as finely. The textbook's 1 and 2 would make that a fifth.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# Cycles to bring a weight from main memory, and to write and read a transformed vector.
_WEIGHT_COST = 0.9
_VECTOR_COST = 7
_WORTHWHILE_SHARE = 0.85
# Padding between tiles, so that the rows of a register tile do not fall in one set of the cache.
_GAP = 16


class _Matrices(NamedTuple):
    patch: Matrix
    filter: Matrix
    output: Matrix


def tile_side(schedule: CpuSchedule, batch: int, window: Window, weights: View) -> int | None:
    """Return the tile that makes a convolution cheapest, or None if the plain way is."""
    steps = [(slide.taps, slide.stride, slide.dilation) for slide in window]
    if schedule.is_generic or steps != [(_TAPS, 1, 1)] * 2:
        return None
    if varies(*(slide.outputs for slide in window)):
        return None
    batch, (inputs, outputs) = typical(batch), weights.shape[-2:]
    in_vectors, out_vectors = (math.ceil(n / schedule.target.lanes) for n in (inputs, outputs))
    is_constant = weights.buffer.constant is not None

    def products(rows: int, points: int) -> float:
        return points * inputs * max(rows * out_vectors / 2, outputs * _WEIGHT_COST)

    def cost(side: int) -> float:
        tiles = batch * math.prod(math.ceil(slide.outputs / side) for slide in window)
        vectors = tiles * (in_vectors + out_vectors) + (0 if is_constant else inputs * out_vectors)
        points = (side + _TAPS - 1) ** 2
        return products(tiles, points) + vectors * points * _VECTOR_COST

    # In a tile of 2, an output's rounding depends on its own window alone. So an output that is
    # exactly 0 stays so, and ReLU's gradient there is the same as on `cpu`. Training needs that.
    side = min((2, 4) if is_constant else (2,), key=cost)
    plain = products(batch * math.prod(slide.outputs for slide in window), _TAPS**2)
    return side if cost(side) < plain * _WORTHWHILE_SHARE else None


def convolve_tiles(
    schedule: CpuSchedule, x: Expression, weights: View, window: Window, side: int
) -> Expression:
    size, matrices = side + _TAPS - 1, _matrices(side)
    tiling = tuple(
        slide._replace(taps=size, stride=side, outputs=math.ceil(slide.outputs / side))
        for slide in window
    )
    patches = PaddedImage(schedule, x, [tiling]).patches(tiling)
    factors = _filter_at_points(schedule, weights, matrices.filter)
    tiles, outputs = patches.shape[:3], weights.shape[-1]
    values, products = (_by_tile(tiles, size, count) for count in weights.shape[-2:])
    schedule.store(values, schedule.compute(Transform(patches, matrices.patch), values.shape))
    product = Contraction(_by_point(values), factors, 1)
    shape = (size * size, math.prod(tiles), outputs)
    schedule.store(_by_point(products), schedule.compute(product, shape))
    output = TileOutput(products, patches, weights, matrices.output)
    return schedule.compute(output, output_shape(x.shape[0], window, outputs))


def _by_tile(tiles: Sequence[int], size: int, channels: int) -> View:
    """Return a new buffer with the axes (*tiles, size, size, channels)."""
    *outer, _ = (whole := Buffer((*tiles, size * size * channels + _GAP), "float32").whole()).axes
    return whole.with_axes([*outer, (size, size * channels), (size, channels), (channels, 1)])


def _by_point(view: View) -> View:
    *tiles, size, _, channels = view.shape
    flat = view.reshaped((math.prod(tiles), size * size, channels))
    assert flat is not None
    return flat.permuted((1, 0, 2))


def _filter_at_points(schedule: CpuSchedule, weights: View, matrix: Matrix) -> View:
    """Return the transformed filter, with the axes (points, inputs, outputs)."""
    size, (inputs, outputs) = len(matrix), weights.shape[-2:]
    if weights.buffer.constant is None:
        values = _by_tile((inputs,), size, outputs)
        core = Transform(weights.permuted((2, 0, 1, 3)), matrix)
        schedule.store(values, schedule.compute(core, values.shape))
        return _by_point(values)
    transformed = WinogradFilter(weights.as_constant(), matrix)
    return Buffer((size * size, inputs, outputs), "float32", constant=transformed).whole()


@cache
def _matrices(side: int) -> _Matrices:
    """Derive the three transforms from Lagrange's interpolation formula."""
    points = _POINTS[side]
    others = [[other for other in points if other != point] for point in points]

    def evaluation(terms: int) -> Array:
        return np.vstack((np.vander(points, terms, increasing=True), np.eye(terms)[-1]))

    vanishing = [np.append(np.poly(roots)[::-1], 0) for roots in others]
    heights = [math.prod(p - r for r in roots) for p, roots in zip(points, others, strict=True)]
    patch = np.vstack((*vanishing, np.poly(points)[::-1]))
    filter = evaluation(_TAPS) / np.array([*heights, 1])[:, None]
    arrays = patch, filter, evaluation(side).T
    return _Matrices(*(tuple(map(tuple, array.tolist())) for array in arrays))
