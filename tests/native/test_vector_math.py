import math

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native.codegen.machine import runnable_targets

MOST_ULPS = 4
FORMULAS = {
    tf.exp: np.exp,
    tf.expm1: np.expm1,
    tf.log: np.log,
    tf.sin: np.sin,
    tf.cos: np.cos,
    tf.tanh: np.tanh,
    **{getattr(tf, name): getattr(np, name) for name in ("tan", "sinh", "cosh")},
    **{getattr(tf, f"a{x}"): getattr(np, f"arc{x}") for x in ("sin", "cos", "tan")},
    **{getattr(tf, f"a{x}"): getattr(np, f"arc{x}") for x in ("sinh", "cosh", "tanh")},
    tf.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    tf.log1p: np.log1p,
    tf.erf: np.vectorize(math.erf),
    tf.softplus: lambda x: np.logaddexp(x, 0),
    tf.elu: lambda x: np.where(x < 0, np.expm1(x), x),
}


def floats_of_every_size():
    spread = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
    quarter_turns = (np.arange(1, 700_000, 3) * np.pi / 2).astype(np.float32)
    dense = np.linspace(-110, 110, 200_001, dtype=np.float32)
    edges = np.array([0, -0.0, np.inf, -np.inf, 1, 1e-45, 3.4028235e38, 88.72283], np.float32)
    return np.concatenate([spread, quarter_turns, dense, edges])


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("op", FORMULAS, ids=lambda op: op.__name__)
def test_error_is_within_the_stated_bound(op, target, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", target)
    tf.set_jit_mode("always")
    x = floats_of_every_size()
    actual = tf.jit(op)(x).numpy()
    with np.errstate(all="ignore"):
        exact = FORMULAS[op](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        ulps = np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert ulps.max() <= MOST_ULPS, x[finite][ulps.argmax()]


def test_erf_reaches_one_and_never_passes_it():
    """GELU multiplies what is left of `1 + erf` by its input, however large."""
    tf.set_jit_mode("always")
    x = np.linspace(3, 5, 100_001, dtype=np.float32)
    y = tf.jit(tf.erf)(x).numpy()
    assert y.max() == y[x >= 4].min() == 1


def test_casts_saturate_as_on_cpu():
    tf.set_jit_mode("always")
    x = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, -0.9, 2147483520], np.float32)
    expected = [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 0, 2147483520]
    assert tf.jit(tf.cast)(x, "int32").tolist() == tf.cast(x, "int32").tolist() == expected


def test_a_long_sum_loses_no_digits():
    tf.set_jit_mode("always")
    x = np.full((3_000_001, 2), 0.1, np.float32)
    np.testing.assert_allclose(tf.jit(tf.sum)(x, 0), [300_000.1] * 2, rtol=2e-7)
