"""How far two models' answers are apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.tasks.trials import has_nan

# As a share of an output's largest value. Other kernels add in another order, and a deep net passes
# each layer's rounding on. A layer that means something else differs by far more.
_ROUNDING = 1e-3
# Where the outputs are rounding errors themselves.
_NOISE = 1e-6


class Difference(NamedTuple):
    """The largest difference in one output. It is NaN where `fault` says why there is none."""

    output: str
    absolute: float
    # As a share of the range of the original's values.
    relative: float
    is_rounding: bool
    fault: str | None = None
    has_nan: bool = False


def difference(name: str, expected: Sequence[Array], found: Sequence[Array]) -> Difference:
    """Compare one output over several runs."""
    for whose, runs in (("the original", expected), ("the result", found)):
        if any(map(has_nan, runs)):
            return Difference(name, math.nan, math.nan, False, f"{whose} gives NaN", has_nan=True)
    for a, b in zip(expected, found, strict=True):
        if a.shape != b.shape:
            fault = f"its shape is {b.shape} in place of {a.shape}"
            return Difference(name, math.nan, math.nan, False, fault)
    wanted, got = (np.concatenate([y.ravel() for y in runs]) for runs in (expected, found))
    is_unequal = wanted != got
    if not is_unequal.any():
        return Difference(name, 0.0, 0.0, True)
    if "O" in (wanted.dtype.kind, got.dtype.kind):
        return Difference(name, math.nan, math.nan, False, "its strings differ")
    wide = np.result_type(wanted, np.float64)
    # Infinities of one sign are equal, and would give NaN if they were subtracted.
    absolute = float(np.abs(wanted[is_unequal].astype(wide) - got[is_unequal]).max())
    finite = wanted[np.isfinite(wanted)].astype(wide)
    largest = float(np.abs(finite).max(initial=0))
    spread = float(np.ptp(finite.real)) if finite.size else 0.0
    scale = spread or largest
    is_rounding = wanted.dtype.kind in "fc" and absolute <= _ROUNDING * largest + _NOISE
    return Difference(name, absolute, absolute / scale if scale else math.inf, is_rounding)
