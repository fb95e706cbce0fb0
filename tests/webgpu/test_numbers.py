"""Shaders give the numbers that the manual says. Each costs a compilation, so these are samples."""

import numpy as np
import pytest
from hypothesis import settings

import tapeflow as tf
from tests.formats.tflite.recorded import as_list, sample
from tests.formats.tflite.test_results import assert_as_recorded
from tests.native.test_vector_math import FORMULAS, floats_of_every_size
from tests.ops.test_tables import CASES, tensors
from tests.support import assert_close, compiled
from tests.webgpu.watching import X, fit, small_model

MOST_ULPS = 5
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
# TAPEFLOW_TEST_EXAMPLES says how many rows are taken.
ROWS = [x for x in CASES if not x.shape_depends_on_data]
ROWS = ROWS[:: max(len(ROWS) // settings().max_examples, 1)]


@pytest.mark.parametrize("case", ROWS, ids=str)
def test_a_row_of_the_op_tables_agrees_with_cpu(case, rng):
    inputs = tensors(case, rng)
    results = [case(*inputs), compiled(case)(*inputs)]
    tf.set_backend("cpu")
    assert_close(results, [case(*inputs)] * 2, atol=1e-5)


@pytest.mark.parametrize("op", FORMULAS, ids=lambda op: op.__name__)
def test_error_is_within_the_stated_bound(op):
    x = floats_of_every_size()[::-7]
    x = np.concatenate([x, np.float32([0, np.inf, -np.inf, np.nan])])
    actual = op(x).numpy()
    with np.errstate(all="ignore"):
        exact = FORMULAS[op](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        ulps = np.abs(actual - exact) / np.spacing(np.abs(rounded))
        is_finite = np.isfinite(rounded)
        # A GPU may flush subnormal numbers to zero.
        is_normal = np.minimum(np.abs(x), np.abs(rounded)) >= SMALLEST_NORMAL
    is_special = ~is_finite & ((x == 0) | ~(np.abs(x) < SMALLEST_NORMAL))
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    assert ulps[is_finite & is_normal].max() <= MOST_ULPS


def test_a_powers_error_grows_with_the_logarithm_of_its_result(rng):
    a, b = (rng.uniform(*ends, 10_000).astype("float32") for ends in ((0.1, 10), (-30, 30)))
    exact = a.astype(float) ** b
    error = np.abs(tf.pow(a, b).numpy() / exact - 1)
    assert (error <= 2e-7 * (2 + np.abs(np.log(exact)))).all()


def test_a_quantised_tflite_model_gives_its_makers_results(tmp_path):
    content, inputs, outputs = sample(name := "classifier-uint8_ends")
    (tmp_path / "model.tflite").write_bytes(content)
    model = tf.load_model(tmp_path / "model.tflite")
    for _ in range(3):
        assert_as_recorded(name, model, as_list(model.predict(inputs)), outputs)


@pytest.mark.parametrize("name", ["model", "model.onnx"])
def test_an_export_of_weights_on_the_device_computes_the_same(name, tmp_path):
    fit(model := small_model())
    tf.export(lambda x: model(x) + 1, tf.Input((8,)), tmp_path / name)
    assert_close(tf.load_model(tmp_path / name).predict(X[:8]), model(X[:8]) + 1, atol=1e-5)
