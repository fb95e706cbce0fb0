"""What opens computes what LiteRT or MediaPipe computed, and so does what it saves."""

import pickle

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.ops.integer_products import prefers_bytes
from tests.formats.tflite.recorded import NAMES, as_list, sample
from tests.formats.tflite.writing import Graph, written
from tests.native.test_routines import host_steps

# The outputs that docs/tflite.md says may be a step away, by the start of their names.
NEAR = {
    "activations-int8": ("rsqrt",),
    "elementwise-uint8": ("L2_NORMALIZATION",),
    "lstm-int8": ("y",),
    # Only the reference kernels run it.
    "pruned-sparse_int8": ("",),
}
ROUTES = [
    *("classifier-uint8_ends", "convolutions-dynamic", "free_sizes-int8", "detection-regular"),
    *("control-float", "lstm-float", "mediapipe", "large_sums", "elementwise-int8"),
]


def assert_as_recorded(name, model, found, expected):
    for end, y, wanted in zip(model.outputs, found, expected, strict=True):
        y, size = np.asarray(y, float), np.abs(wanted.astype(float)).max(initial=0)
        assert y.shape == wanted.shape, end.name
        tolerance = 5e-6 * size
        if end.name.startswith(NEAR.get(name, ())):
            tolerance = size / 100 if wanted.dtype.kind == "f" else 1
            assert (np.abs(y - wanted) > 1e-5).mean() < 0.05, end.name
        elif name.endswith("int16"):
            # LiteRT reads its roots from a coarse table.
            tolerance = size / 300 if end.name == "rsqrt" else 4 * size / 2**15
        np.testing.assert_allclose(y, wanted, rtol=0, atol=tolerance, err_msg=end.name)


@pytest.mark.parametrize("name", NAMES)
def test_gives_its_makers_results(name, load):
    content, inputs, outputs = sample(name)
    model = load(content)
    assert_as_recorded(name, model, as_list(model.predict(inputs)), outputs)


@pytest.mark.parametrize(
    "name", ["classifier-int8_ends", "large_sums", "products-dynamic", "detection-fast"]
)
def test_runs_wholly_on_generated_code(name, load):
    content, inputs, outputs = sample(name)
    model, inputs = load(content), [tf.tensor(x) for x in inputs]
    compiled = tf.jit(lambda *xs: as_list(model.predict(list(xs))))
    assert {step.kernel_name for step in host_steps(compiled, *inputs)} <= {"CheckIndices"}
    for _ in range(2):
        assert_as_recorded(name, model, compiled(*inputs), outputs)


@pytest.mark.parametrize(
    "name", ["convolutions-int8", "convolutions-dynamic", "old_uint8_layers", "int4"]
)
def test_a_plan_that_multiplies_bytes_gives_them(name, load):
    content, inputs, outputs = sample(name)
    model, inputs = load(content), [tf.tensor(x) for x in inputs]
    compiled = tf.jit(lambda *xs: as_list(model.predict(list(xs))))
    compiled(*inputs)
    found = tf.profile(lambda: compiled(*inputs))
    assert any("IntegerProduct" in step.name for step in found.kernels) == prefers_bytes()
    assert_as_recorded(name, model, found.result, outputs)


@pytest.mark.parametrize("name", ROUTES)
def test_gives_them_in_tfjs_too(name, load, tfjs, tmp_path):
    content, inputs, outputs = sample(name)
    model = load(content)
    model.save(tmp_path / "web")
    found = tfjs.predict(tmp_path / "web", [tf.tensor(x).numpy() for x in inputs])
    assert_as_recorded(name, model, found, outputs)


@pytest.mark.parametrize("name", ROUTES[:4])
def test_gives_them_in_onnx_runtime_too(name, load, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    content, inputs, outputs = sample(name)
    model = load(content)
    model.save(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(
        None, {x.name: value for x, value in zip(model.inputs, inputs, strict=True)}
    )
    assert_as_recorded(name, model, found, outputs)


def test_a_pickle_gives_them(load):
    content, inputs, outputs = sample("lstm-dynamic")
    model = pickle.loads(pickle.dumps(load(content)))
    assert_as_recorded("lstm-dynamic", model, [model.predict(inputs)], outputs)


@pytest.mark.parametrize("name", ["pruned_filter-sparse_float16", "lstm-float", "lstm-int8"])
def test_fine_tunes(name, load):
    content, (x,), (y,) = sample(name)
    model = load(content)
    model.trainable = True
    model.compile(tf.train.adam(0.01), "mse")
    losses = model.fit(x, -y, batch_size=len(x), epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_gradients_pass_through_rounding(load):
    x = tf.tensor(sample("free_sizes-float").inputs[0]) / 4
    model = load(sample("free_sizes-int8").content)
    (kernel,) = model.weights
    gradient = tf.grad(lambda x: model.execute(x, "y").sum())(x)
    np.testing.assert_allclose(gradient, np.broadcast_to(kernel.numpy().sum(1), x.shape), atol=1e-5)


def test_only_kernels_train_and_their_sums_stay_exact(load, rng):
    g, depth = Graph(), 2000
    kernel = g.constant(rng.integers(-127, 128, (3, depth), np.int8), (2**-7, 0))
    sums, gains = g.tensor((2, 3), "int8", (2**5, 0)), g.constant(np.int8([1, 1, 1]), (1, 0))
    g.add("FULLY_CONNECTED", [g.input((2, depth), "int8", (2**-4, 0)), kernel, -1], [sums])
    g.add("MUL", [sums, gains], [scaled := g.tensor((2, 3), "int8", (2**5, 0))])
    g.add("DEQUANTIZE", [scaled], [g.output((2, 3))])
    model, x = load(written(g)), rng.integers(0, 50, (2, depth), np.int32)
    (weight,) = model.weights
    model.trainable = True
    model.compile(tf.train.adam(0.3), "mse")
    model.fit(x, np.full((2, 3), 2500, "f"), epochs=6, verbose=0)
    assert weight.numpy().max() > 1
    steps = np.rint(weight.numpy() * 2**7).clip(-128, 127).astype(np.int64)
    expected = np.rint(x @ steps * 2.0**-16).clip(-128, 127) * 2**5
    assert model.predict(x).tolist() == expected.tolist()
