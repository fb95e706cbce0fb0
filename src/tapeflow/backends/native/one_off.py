"""Eager convolutions and pools on a shape that is not expected again, where planning dominates.

The compiler's `WarmUp` says which calls those are. This file finds the cheapest way to run one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tapeflow.backends.cpu.matrices import MOST_ON_ONE_THREAD
from tapeflow.backends.cpu.windows import patches
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import Array
from tapeflow.kernels.windows import CHANNELS_FIRST, Slide, Window, kernel_window, pool_window

# NumPy reads about this many values of an image's windows in the time that planning takes, and
# does about this many multiply-adds in the time of one read. From the benchmark's changing shapes.
_COST_OF_A_PLAN, _PRODUCTS_PER_READ = 600_000, 24
# Beyond this, computing a quarter more than is needed takes longer than planning.
_MOST_COST_TO_ROUND_UP = 16 * _COST_OF_A_PLAN


def spare_planning(
    name: str, generated: Callable[..., Any], reference: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a kernel that runs such a call in NumPy if it is small, and else in a simpler plan."""

    def run(**arguments: Any) -> Any:
        if not listeners.is_one_off or arguments.get("data_format") in CHANNELS_FIRST:
            return generated(**arguments)
        attrs = dict(arguments)
        x, filter = attrs.pop("x"), attrs.pop("filter", None)
        if x.ndim != window_rank(name):
            return generated(**arguments)
        if filter is None:
            window, cost_per_read = pool_window(name, x.shape, **attrs), 1.0
        else:
            window = kernel_window(name, x.shape, filter.shape, attrs)
            share = 1 if name.startswith("Depthwise") else _PRODUCTS_PER_READ
            cost_per_read = 1 + filter.shape[-1] / share
        reads = len(x) * math.prod(slide.outputs * slide.taps for slide in window) * x.shape[-1]
        cost = reads * cost_per_read
        if filter is None or not reads:
            return (reference if cost < _COST_OF_A_PLAN else generated)(**arguments)
        if cost < _COST_OF_A_PLAN:
            if name.startswith("Depthwise"):
                return reference(**arguments)
            is_narrow = window[-1].outputs * filter.size <= MOST_ON_ONE_THREAD["f"]
            if is_narrow and x.dtype == filter.dtype == np.float32:
                return _convolve_by_rows(x, filter, window)
        wider = tuple(map(_rounded_up, window)) if cost < _MOST_COST_TO_ROUND_UP else window
        if any(slide.before > 0 or slide.after > 0 for slide in wider):
            # Each side of the border would be a step of its own to plan.
            arguments |= {"x": _with_border(x, wider), "pad": "valid", "dim_rounding_mode": None}
        return generated(**arguments)[:, *(slice(slide.outputs) for slide in window)]

    return run


def window_rank(name: str) -> int:
    return 5 if "3D" in name else 4


def _convolve_by_rows(x: Array, filter: Array, window: Window) -> Array:
    seen, depth = patches(x, window), math.prod(filter.shape[:-1])
    rows = seen.reshape(*seen.shape[: len(window) + 1], depth)
    y: Array = rows @ filter.reshape(depth, filter.shape[-1])
    return y


def _rounded_up(slide: Slide) -> Slide:
    """Give it one of four sizes in each octave, so that images of similar sizes share a plan."""
    step = 1 << max(slide.outputs.bit_length() - 3, 0)
    return slide._replace(outputs=-(-slide.outputs // step) * step)


def _with_border(x: Array, window: Window) -> Array:
    """Return exactly the pixels that the window reads, zeros included."""
    sizes = [slide.before + slide.size + slide.after for slide in window]
    padded = np.zeros((len(x), *sizes, x.shape[-1]), x.dtype)
    inside = padded[:, *(slice(slide.before, slide.before + slide.size) for slide in window)]
    inside[...] = x[tuple(map(slice, inside.shape))]
    return padded
