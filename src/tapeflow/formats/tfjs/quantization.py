"""Storing float weights in fewer bytes, where they can bear it."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np

from tapeflow.core.deferred import Deferred, Form, Scaling
from tapeflow.core.dtypes import Array
from tapeflow.formats.files.fields import Json
from tapeflow.graphdef.definition import Definition
from tapeflow.graphdef.learned import constant_roles

Quantization = Literal["float16", "uint16", "uint8"]

# Twice the error of rounding a normal number to float16.
_FINE_ERROR = 2**-10
# A table no wider than this may hold a detector's anchors.
_MOST_BOX_NUMBERS = 4
# A smaller matrix saves next to nothing, and may be a formula such as a colour conversion.
_FEWEST_VALUES = 64
# With the 8 of a level, these fill a float32.
_EXACT_BITS = 16


class Quantized(NamedTuple):
    stored: Array
    # The `quantization` of the weight's entry in the manifest.
    description: Json

    def restored(self) -> Array:
        scale, lowest = self.description.get("scale", 1), self.description.get("min", 0)
        return np.asarray(self.stored * scale + lowest, np.float32)


def dequantized(stored: Array, scale: float, lowest: float) -> Deferred:
    """Stand for `stored * scale + lowest`, which JavaScript computes in doubles.

    Float32 is thrice as quick in a plan. It nearly always gives the same for all of 256 levels,
    with a scale of so few bits that the product is exact, and then a correction for the other bits.
    """

    def through(*steps: tuple[str, float], dtype: str) -> Deferred:
        form = Form(stored.dtype.name, tuple(Scaling(op, dtype) for op, _ in steps))
        operands = tuple(np.array([number], dtype) for _, number in steps)
        return Deferred(stored.shape, "float32", lambda: stored, form, operands)

    exact = through(("multiply", scale), ("add", lowest), dtype="float64")
    if not (exact.stays_narrow and stored.itemsize == 1 and scale):
        return exact
    levels, (fraction, exponent) = np.arange(256, dtype=np.uint8), math.frexp(scale)
    with np.errstate(all="ignore"):
        zero = float(np.rint(np.divide(-lowest, scale)))
        for rounded in (math.floor, math.ceil):
            coarse = math.ldexp(rounded(fraction * 2**_EXACT_BITS), exponent - _EXACT_BITS)
            steps = ("subtract", zero), ("multiply", coarse), ("enlarge", scale / coarse - 1)
            quick = through(*steps, dtype="float32")
            if quick.widen(levels).tobytes() == exact.widen(levels).tobytes():
                return quick
    return exact


def check_quantization(quantize: object) -> None:
    if quantize is not None and quantize not in get_args(Quantization):
        raise ValueError(
            f"save: quantize must be 'float16', 'uint16', 'uint8' or None, got {quantize!r}"
        )


def quantized(name: str, values: Array, kind: Quantization) -> Quantized | None:
    """Return a weight in its shorter form, or None if it must stay as it is."""
    if values.dtype != np.float32 or not values.size or not np.isfinite(values).all():
        return None
    with np.errstate(all="ignore"):
        if kind == "float16":
            result = Quantized(values.astype("<f2"), {"dtype": kind})
            restored = result.restored()
            # Either end of its range: an overflow, or a whole weight of tiny values.
            if np.abs(restored - values).max() > _FINE_ERROR * np.abs(values).max():
                return None
        else:
            result = _in_equal_steps(values, kind)
            restored = result.restored()
    # A layer divides by a variance, so its smallest values matter most.
    if _may_be_variance(name, values) and (np.abs(restored - values) > _FINE_ERROR * values).any():
        return None
    return result if np.isfinite(restored).all() else None


def exactly_shorter(values: Array) -> Quantized | None:
    """Return a weight in the 8 or 16 bits that its maker gave it, if they lose nothing."""
    if values.dtype.name not in ("float32", "int32") or values.size < _FEWEST_VALUES:
        return None
    with np.errstate(all="ignore"):
        lowest = float(values.min())
        if float(values.max()) - lowest < 256 and (values == np.rint(values)).all():
            description = {"dtype": "uint8", "scale": 1, "min": lowest}
            return Quantized((values - values.min()).astype(np.uint8), description)
        if values.dtype == np.float32 and ((half := values.astype("<f2")) == values).all():
            return Quantized(half, {"dtype": "float16"})
    return None


def _may_be_variance(name: str, values: Array) -> bool:
    """The weights inside a user's layer have numbers for names."""
    is_numbered = name.rpartition("/")[2].isdigit()
    return name.endswith("variance") or (is_numbered and values.ndim == 1 and values.min() >= 0)


def _in_equal_steps(values: Array, kind: Quantization) -> Quantized:
    steps = np.iinfo(kind).max
    lowest, highest = float(values.min()), float(values.max())
    scale = (highest - lowest) / steps or 1.0
    if lowest < 0 <= highest:
        # Zero falls on a level, so a pruned weight or a padding row stays zero.
        lowest = round(lowest / scale) * scale
    levels = np.rint((values.astype(np.float64) - lowest) / scale).clip(0, steps)
    stored = np.asarray(levels).astype(np.dtype(kind).newbyteorder("<"))
    return Quantized(stored, {"dtype": kind, "scale": scale, "min": lowest})


def quantizable_constants(definition: Definition, weights: Mapping[str, Array]) -> set[str]:
    """Name a graph's kernels and embeddings. Its other constants may have to be exact.

    A bag stays exact too, as the errors of its rows would add up.
    """
    chosen = set()
    for name, roles in constant_roles(definition, weights).items():
        values = weights[name]
        if values.ndim >= 2 and values.size >= _FEWEST_VALUES:
            is_wide = values.shape[-1] > _MOST_BOX_NUMBERS
            if "kernel" in roles or (is_wide and roles & {"embedding", "table"}):
                chosen.add(name)
    return chosen
