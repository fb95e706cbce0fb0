"""Eager convolutions and pools on a shape that is not expected again, where planning dominates."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tapeflow.core.context import listeners
from tapeflow.core.dtypes import Array, Shape
from tapeflow.ops.windows import CHANNELS_FIRST, Window, convolution_window, pool_window

# NumPy reads about this many values of an image's windows in the time that planning takes, and
# does about this many multiply-adds in the time of one read. From the benchmark's changing shapes.
_COST_OF_A_PLAN, _PRODUCTS_PER_READ = 600_000, 24
_WINDOW_ATTRS = ("strides", "pad", "dilations", "dim_rounding_mode")


def spare_planning(
    name: str, generated: Callable[..., Any], reference: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a kernel that leaves such a call to NumPy if it is small, and else only its border."""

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
            window = window_of(name, x.shape, filter.shape, attrs)
            share = 1 if name.startswith("Depthwise") else _PRODUCTS_PER_READ
            cost_per_read = 1 + filter.shape[-1] / share
        reads = len(x) * math.prod(slide.outputs * slide.taps for slide in window) * x.shape[-1]
        if reads * cost_per_read < _COST_OF_A_PLAN:
            return reference(**arguments)
        if filter is not None and any(slide.before > 0 or slide.after > 0 for slide in window):
            # Each side of the border would be a step of its own to plan.
            arguments |= {"x": _with_border(x, window), "pad": "valid", "dim_rounding_mode": None}
        return generated(**arguments)

    return run


def window_rank(name: str) -> int:
    return 5 if "3D" in name else 4


def window_of(name: str, x: Shape, filter: Shape, attrs: Mapping[str, Any]) -> Window:
    settings = {key: attrs[key] for key in _WINDOW_ATTRS if key in attrs}
    return convolution_window(name, x, filter, **settings)


def _with_border(x: Array, window: Window) -> Array:
    """Return exactly the pixels that the window reads, zeros included."""
    padded = np.pad(x, [(0, 0), *((s.before, max(s.after, 0)) for s in window), (0, 0)])
    return padded[:, *(slice(s.before + s.size + s.after) for s in window)]
