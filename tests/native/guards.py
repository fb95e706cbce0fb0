"""Guard bytes around every buffer that generated code touches."""

import contextlib
import math

import numpy as np
import pytest

from tapeflow.backends.native import arena, eager, formulas, memory, products, recycling
from tapeflow.backends.native.steps import chains

GUARD = 256
# As a float this is NaN, so reading a guard, or what was never written, spoils the result too.
PATTERN = 0xFF


def forget_eager_plans():
    for plans in (eager.plan_for, formulas.call_of, formulas.calls_of, products.call_for):
        plans.cache_clear()


@contextlib.contextmanager
def guarded(*, reuse_buffers):
    """Fail if code that is compiled and run in this block writes outside a buffer.

    With `reuse_buffers`, the arena is laid out as usual and only its ends are guarded, and
    steps run in bands wherever they can, however small their buffers.
    """
    guards, layouts, inputs = [], {}, []
    usual_layout = arena.lay_out

    def allocate(shape, dtype):
        size = math.prod(shape) * dtype.itemsize
        raw = np.full(GUARD + size + GUARD, PATTERN, np.uint8)
        guards.extend((raw[:GUARD], raw[GUARD + size :]))
        return np.ndarray(shape, dtype, raw, GUARD), raw.ctypes.data + GUARD

    def dense(array):
        copy, address = memory.aligned_copy(array)
        inputs.append((copy, copy.copy()))
        return copy, address

    def lay_out(lifetimes):
        if reuse_buffers:
            return usual_layout(lifetimes)
        offsets, gaps, end = {}, [], 0
        for key, life in lifetimes.items():
            offsets[key] = end
            gaps.append(end + life.size)
            end += life.size + GUARD + -life.size % 4
        layouts["gaps"] = gaps
        return offsets, end

    class Arenas(recycling.Arenas):
        def __init__(self, size):
            super().__init__(size)
            self.gaps = layouts.pop("gaps", [])

        def give_back(self, located):
            guards.extend(located[0][start : start + GUARD] for start in self.gaps)

    with pytest.MonkeyPatch.context() as patch:
        for function in (allocate, dense):
            patch.setattr(memory, function.__name__, function)
        patch.setattr(arena, "lay_out", lay_out)
        patch.setattr(recycling, "arenas_for", Arenas)
        if reuse_buffers:
            patch.setattr(chains, "_LARGE_BYTES", 0)
            for name in ("_BYTE_COST", "_FREE_COST"):
                patch.setattr(chains, name, 1e9)
            patch.setattr(chains, "_BAND_BYTES", 4096)
        patch.setattr(recycling, "MOST_BYTES", 0)
        patch.setattr(products, "_caller", products._Caller())
        for name in ("COST_OF_A_CALL", "COST_PLANNED_AT_ONCE", "COST_BEFORE_A_PLAN"):
            patch.setattr(formulas, name, 0)
        forget_eager_plans()
        try:
            yield
        finally:
            forget_eager_plans()
    assert all((guard == PATTERN).all() for guard in guards), "a write outside a buffer"
    assert all(a.tobytes() == b.tobytes() for a, b in inputs), "a write to an input"
