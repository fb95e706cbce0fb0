"""Running a model from picture to picture in overlapping tiles, to bound its memory."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tapeflow.core.dtypes import Array

# From pixels to pixels, each as (height, width, channels).
PixelMap = Callable[[Array], Array]

# Tiles start at multiples of this, and their sides leave the same remainder as the picture's. So
# strides up to it fall on the same pixels as in the whole.
ALIGNMENT = 32
# Twice this where the margins are wide.
_TILE_SIDE = 256
_MARGINS = (16, 32, 64, 96)
# As a share of the largest output: a fortieth of one of 256 levels.
_TOLERANCE = 1e-4


class Tiling(NamedTuple):
    scale: int
    # How far from a cut a tile's outputs differ from the whole picture's.
    margin: int


def is_large(height: int, width: int) -> bool:
    return height * width > 2 * _TILE_SIDE**2


def find_tiling(
    run: PixelMap, remainders: tuple[int, int], channels: int, ends: tuple[float, float]
) -> Tiling | None:
    """Compare a part of a strip of noise with the whole strip, along each axis.

    None means that they differ far from the cuts, as when the model takes a mean of the picture.
    """
    found = []
    for axis in (0, 1):
        length, breadth = 384 + remainders[axis], 2 * ALIGNMENT + remainders[1 - axis]
        noise = np.random.default_rng(0).random((length, breadth, channels))
        # The ramp gives the part other statistics than the whole.
        strip = ends[0] + (ends[1] - ends[0]) * noise * np.linspace(0.2, 1, length)[:, None, None]
        start, stop = ALIGNMENT, length - 3 * ALIGNMENT
        whole, part = (
            run(x.swapaxes(0, axis)).swapaxes(0, axis).astype(np.float64)
            for x in (strip, strip[start:stop])
        )
        scale = len(whole) // length
        if whole.shape[:2] != (scale * length, scale * breadth):
            return None
        if part.shape != (expected := whole[scale * start : scale * stop]).shape:
            return None
        is_same = np.abs(part - expected) <= _TOLERANCE * np.abs(whole).max()
        margins = [m for m in _MARGINS if is_same[scale * m : -scale * m].all()]
        if not margins:
            return None
        found.append(Tiling(scale, margins[0]))
    return max(found) if found[0].scale == found[1].scale else None


def run_in_tiles(
    run: Callable[[tuple[int, int, int, int]], Array], height: int, width: int, tiling: Tiling
) -> Array:
    """`run` gives the output for a box: left, top, right and bottom. All boxes have one size."""
    scale, margin = tiling
    side = 2 * _TILE_SIDE if margin > ALIGNMENT else _TILE_SIDE
    result = None
    for rows, kept_rows in _spans(height, side, margin):
        for columns, kept_columns in _spans(width, side, margin):
            tile = run((columns.start, rows.start, columns.stop, rows.stop))
            if result is None:
                result = np.empty((scale * height, scale * width, tile.shape[2]), tile.dtype)
            result[_scaled(kept_rows, 0, scale), _scaled(kept_columns, 0, scale)] = tile[
                _scaled(kept_rows, rows.start, scale), _scaled(kept_columns, columns.start, scale)
            ]
    return np.asarray(result)


def _spans(length: int, most: int, margin: int) -> Iterator[tuple[range, range]]:
    """Yield what each tile reads along an axis, and what of that is kept."""
    count = max(math.ceil((length - 2 * margin) / (most - 2 * margin)), 1)
    # The shortest aligned step with which that many tiles cover the axis.
    step = math.ceil((length - 2 * margin) // ALIGNMENT / count) * ALIGNMENT
    side = min(step + 2 * margin + length % ALIGNMENT, length) if count > 1 else length
    done = 0
    while done < length:
        start = min(max(done - margin, 0) // ALIGNMENT * ALIGNMENT, length - side)
        stop = length if start + side == length else start + side - margin
        yield range(start, start + side), range(done, stop)
        done = stop


def _scaled(span: range, origin: int, scale: int) -> slice:
    return slice(scale * (span.start - origin), scale * (span.stop - origin))
