"""Products between DequantizeLinear and QuantizeLinear nodes."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import tapeflow as tf
from tapeflow.ops.integer_products import prefers_bytes
from tests.onnx.reading.files import (
    assert_exports,
    judged,
    parsed,
    predicted,
    watch_plans,
    written,
)

RNG = np.random.default_rng(0)
# The product, the shapes of its input and its weights, and the axis of their scales.
PRODUCTS = {
    "convolution": ("Conv<pads=[1,1,1,1]>(a, w, b)", (2, 5, 6, 7), (6, 5, 3, 3), 0),
    "groups": ("Conv<group=2>(a, w, b)", (2, 4, 9), (6, 2, 3), 0),
    "matrices": ("MatMul(a, w)", (2, 3, 20), (20, 6), 1),
    "flipped": ("Gemm<transB=1>(a, w, b)", (3, 20), (6, 20), 0),
    "real bias": ("Gemm(a, w, real)", (3, 20), (20, 6), -1),
    "bias on its own grid": ("Gemm(a, w, other)", (3, 20), (20, 6), 1),
}
NOT_ON_INTEGERS = {
    "scales along the sum": ("MatMul(a, w)", (3, 6), (6, 6), 0),
    "a factor": ("Gemm<alpha=0.5>(a, w, b)", (3, 20), (20, 6), 1),
}


def model_with(folder, product, shape, weights, axis, *, is_rounded=True):
    """Its scales are powers of 2, so that floats are exact too. No weight can saturate a sum."""
    sizes = ",".join(["N", *map(str, shape[1:])])
    result = "q = QuantizeLinear(p, y_scale, zero)  y = DequantizeLinear(q, y_scale, zero)"
    model = parsed(f"""(float[{sizes}] x) => (float[{",".join("?" * len(shape))}] y) {{
        steps = QuantizeLinear(x, scale, zero)
        a = DequantizeLinear(steps, scale, zero)
        w = DequantizeLinear<axis={axis}>(integers, scales, zeros)
        b = DequantizeLinear<axis=0>(offsets, units)
        other = DequantizeLinear(offsets, scale)
        p = {product}
        {result if is_rounded else "y = Relu(p)"}
    }}""")
    scales = np.float32(2.0 ** RNG.integers(-7, -4, 6))
    constants = {
        "scale": np.float32(1 / 32),
        "y_scale": np.float32(1 / 4),
        "zero": np.uint8(120),
        "integers": RNG.integers(-64, 64, weights, np.int8),
        "scales": scales,
        "zeros": np.zeros(6, np.int8),
        "offsets": RNG.integers(-99, 99, 6, np.int32),
        "units": scales / 32,
        "real": np.float32(RNG.integers(-9, 9, 6) / 8),
    }
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    return written(folder, model), {"x": RNG.standard_normal(shape, np.float32)}


@pytest.mark.parametrize("is_rounded", [True, False])
@pytest.mark.parametrize("name", [*PRODUCTS, *NOT_ON_INTEGERS])
def test_a_plan_multiplies_the_integers(name, is_rounded, tmp_path, monkeypatch):
    plans = watch_plans(monkeypatch)
    path, given = model_with(tmp_path, *(PRODUCTS | NOT_ON_INTEGERS)[name], is_rounded=is_rounded)
    # ONNX Runtime's own groups take any bias for one on the sums' grid, and any axis for the last.
    model, (expected,) = tf.load_model(path), ReferenceEvaluator(str(path)).run(None, given)
    for _ in range(3):
        np.testing.assert_array_equal(predicted(model, given)[0], expected)
    assert ("IntegerProduct" in plans[-1]) == (name in PRODUCTS and prefers_bytes())


@pytest.mark.parametrize(("depth", "bias"), [(8, 2**31 - 1), (70_000, 0)])
def test_real_values_do_not_wrap_around(depth, bias, tmp_path):
    model = parsed("""(uint8[1, n] x) => (y) <float one = {1}> {
        a = DequantizeLinear(x, one)
        w = DequantizeLinear(integers, one)
        b = DequantizeLinear(offsets, one)
        y = Gemm(a, w, b)
    }""")
    constants = {"integers": np.full((depth, 1), 127, np.int8), "offsets": np.int32([bias])}
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    model, given = tf.load_model(written(tmp_path, model)), {"x": np.full((1, depth), 255)}
    for _ in range(3):
        np.testing.assert_allclose(predicted(model, given)[0], depth * 255 * 127 + bias, rtol=1e-3)


def test_an_export_keeps_the_convolution(tmp_path):
    assert "Conv" in assert_exports(*model_with(tmp_path, *PRODUCTS["convolution"]))


def test_cpu_and_gradients_get_the_nodes_themselves(tmp_path):
    path, given = model_with(tmp_path, *PRODUCTS["matrices"])
    model = tf.load_model(path)
    weights = model.execute(given, "w").numpy()
    found = tf.grad(lambda x: model.execute({"x": x}, "p"))(tf.tensor(given["x"]))
    np.testing.assert_allclose(found.numpy(), np.broadcast_to(weights.sum(1), found.shape))
    tf.set_backend("cpu")
    np.testing.assert_array_equal(predicted(model, given)[0], judged(path, given)[0])


def test_a_value_inside_a_group_can_be_fed(tmp_path):
    path, given = model_with(tmp_path, *PRODUCTS["matrices"])
    model, a = tf.load_model(path), np.full(given["x"].shape, 0.01, np.float32)
    expected = a @ model.execute(given, "w").numpy()
    np.testing.assert_allclose(model.execute({"a": a}, "p").numpy(), expected, atol=1e-6)
