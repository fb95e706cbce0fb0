"""A weight keeps the bytes of its file until something needs its values."""

import gc
import pickle
import shutil
import tracemalloc
from contextlib import contextmanager

import h5py
import numpy as np
import onnx
import pytest

import tapeflow as tf
from tapeflow.backends.native import memory
from tapeflow.core.deferred import widened
from tapeflow.core.tensor import wrap
from tapeflow.ops.integer_products import prefers_bytes
from tests.formats.test_tensorflow import FLOAT, HALF, X, constant, graph_file
from tests.formats.tflite import writing
from tests.onnx.reading import files
from tests.support import assert_close

SIDE = 1024
# Every type holds these exactly. It is its own transpose.
KERNEL = (np.add.outer(np.arange(SIDE), np.arange(SIDE)) % 16 - 8).astype(np.int8)
STORED = {
    "float16": KERNEL.astype("<f2").tobytes(),
    "bfloat16": KERNEL.astype("<f4").view("<u2")[:, 1::2].tobytes(),
    "int8": KERNEL.tobytes(),
    "int4": (KERNEL[:, ::2] & 15 | KERNEL[:, 1::2] << 4).tobytes(),
}


def in_tflite(folder, kind):
    g, grid = writing.Graph(), (1, 0) if "int" in kind else None
    kernel = g.tensor(KERNEL.shape, kind, grid, STORED[kind])
    g.add("DEQUANTIZE", [kernel], [real := g.tensor(KERNEL.shape)])
    g.add("FULLY_CONNECTED", [g.input((1, SIDE)), real, -1], [g.output((1, SIDE))])
    (path := folder / "model.tflite").write_bytes(writing.written(g))
    return path


def in_onnx(folder, kind):
    model = files.parsed("(float[1, n] x) => (y) { k = Cast<to = 1>(w) y = MatMul(x, k) }")
    number = onnx.TensorProto.DataType.Value(kind.upper())
    model.graph.initializer.add(
        name="w", dims=KERNEL.shape, data_type=number, raw_data=STORED[kind]
    )
    return files.written(folder, model)


def in_tensorflow(folder, kind):
    number = {"float16": HALF, "bfloat16": 14, "int8": 6}[kind]
    kernel = constant("w", number, KERNEL.shape, content=STORED[kind])
    cast = "k", "Cast", ["w"], {"DstT": ("type", FLOAT)}
    return graph_file(folder, X, kernel, cast, ("y", "MatMul", ["x", "k"], {}))


def dense():
    model = tf.Sequential([tf.Input((SIDE,)), tf.layers.Dense(SIDE, use_bias=False)])
    model.set_weights([KERNEL.astype(np.float32)])
    return model


def in_tfjs(folder, kind):
    dense().save(folder, quantize=kind)
    return folder


def in_keras(folder, kind):
    dense().save(folder / "model.keras")
    shutil.unpack_archive(folder / "model.keras", folder / "open", "zip")
    with h5py.File(folder / "open/model.weights.h5", "r+") as file:
        del file[path := "layers/dense/vars/0"]
        file[path] = np.frombuffer(STORED[kind], "V2" if kind == "bfloat16" else kind).reshape(
            KERNEL.shape
        )
    return folder / "open"


CASES = [
    *((write, kind) for write in (in_tflite, in_onnx) for kind in STORED),
    *((in_tensorflow, kind) for kind in ("float16", "bfloat16", "int8")),
    *((in_tfjs, kind) for kind in ("float16", "uint8")),
    *((in_keras, kind) for kind in ("float16", "bfloat16")),
]


@pytest.mark.parametrize(("write", "kind"), CASES)
def test_it_is_loaded_narrow_and_counts_as_wide(write, kind, tmp_path):
    path, x = write(tmp_path, kind), np.eye(1, SIDE, 3, np.float32)
    stored, wide = len(STORED[kind.removeprefix("u")]), 4 * KERNEL.size
    assert_close(pickle.loads(pickle.dumps(tf.load_model(path))).predict(x), KERNEL[3:4], atol=0.03)
    tracemalloc.start()
    try:
        model = tf.load_model(path)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.3 * stored
    assert_close(model.predict(x), KERNEL[3:4], atol=0.03)
    with pytest.raises(tf.ModelFormatError, match="max_weight_bytes"):
        tf.load_model(path, max_weight_bytes=wide - 1)


@pytest.fixture(autouse=True)
def _no_memory_that_tracemalloc_misses(monkeypatch):
    monkeypatch.setattr("tapeflow.backends.native.weights._on_huge_pages", memory.allocate)


@contextmanager
def counting_arrays():
    """Give a function that returns the bytes of the arrays made since, and still alive."""

    def held():
        gc.collect()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(x.size for x in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    # Each thread's own memory is made once, by the first product that needs it.
    tf.ones((1, SIDE)) @ tf.ones((SIDE, SIDE))
    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("write", "kind"), [x for x in CASES if x[1] != "int4"])
def test_no_call_and_no_plan_leaves_it_wide(write, kind, tmp_path):
    path = write(tmp_path, kind)
    with counting_arrays() as held:
        model = tf.load_model(path)
        for rows in (1, 1, 1, *[14] * 3 * (write is not in_tflite and write is not in_onnx)):
            x = np.eye(rows, SIDE, dtype=np.float32)
            assert_close(model.predict(x), KERNEL[:rows], atol=0.03)
            assert held() < 1.3 * len(STORED[kind.removeprefix("u")])


def full_integer_tflite(folder):
    g = writing.Graph()
    x, y = g.input((1, SIDE), "int8", (1, 0)), g.output((1, SIDE), "int8", (1, 0))
    g.add("FULLY_CONNECTED", [x, g.tensor(KERNEL.shape, "int8", (1, 0), STORED["int8"]), -1], [y])
    (path := folder / "model.tflite").write_bytes(writing.written(g))
    return path


def unsigned_onnx(folder):
    model = files.parsed("(int8[1, n] x) => (y) <uint8 z = {130}> { y = MatMulInteger(x, w, , z) }")
    weights = (KERNEL.astype(int) + 130).astype(np.uint8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return files.written(folder, model)


@pytest.mark.parametrize("write", [full_integer_tflite, unsigned_onnx])
def test_an_integer_product_keeps_one_byte_of_it(write, tmp_path):
    path, x = write(tmp_path), np.eye(1, SIDE, 3, np.int32)
    with counting_arrays() as held:
        model = tf.load_model(path)
        for _ in range(3):
            assert_close(model.predict(x), KERNEL[3:4].astype(np.int32))
        assert held() < 1.3 * KERNEL.size or not prefers_bytes()
    # This reads the weight back from the plan's panels.
    tf.set_backend("cpu")
    assert_close(model.predict(x), KERNEL[3:4].astype(np.int32))


def convolutional():
    layers = tf.layers
    return tf.Sequential(
        [
            tf.Input((8, 8), dtype="int32"),
            layers.Embedding(1024, 128),
            layers.Conv2D(256, 3, padding="same"),
            layers.BatchNormalization(),
            layers.GlobalAveragePooling2D(),
            layers.Dense(256),
        ]
    )


@pytest.mark.parametrize(("kind", "size"), [("float16", 2), ("uint16", 2), ("uint8", 1)])
def test_compact_weights_keep_their_size_and_still_train(kind, size, tmp_path):
    convolutional().save(tmp_path, quantize=kind)
    wide, x = convolutional(), np.arange(64, dtype=np.int32).reshape(1, 8, 8)
    wide.set_weights(tf.load_model(tmp_path).get_weights())
    expected = [wide.predict(x).tolist() for _ in range(3)]
    with counting_arrays() as held:
        model = tf.load_model(tmp_path, compact_weights=True)
        predictions = [model.predict(x).tolist() for _ in range(3)]
        assert held() < size * wide.count_params() + 100_000
    assert_close(predictions, expected, atol=1e-5)
    assert_close(model.get_weights(), wide.get_weights(), rtol=0, atol=0)
    before = model.predict(x)
    for each in (model, wide):
        each.compile("sgd", "mse")
        each.fit(x, tf.ones((1, 256)), verbose=0)
    assert_close(model.predict(x), wide.predict(x), atol=1e-5)
    assert (model.predict(x) - before).abs().max() > 1e-4


def test_eager_code_that_goes_on_using_it_keeps_it_wide(tmp_path):
    (kernel,) = tf.load_model(in_tfjs(tmp_path, "float16")).weights
    with counting_arrays() as held:
        for _ in range(10):
            kernel.sum()
        assert held() >= 4 * KERNEL.size


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("make", [tf.variable, tf.tensor])
def test_a_packed_weight_is_in_memory_once(make, transposed):
    values = np.random.default_rng(0).standard_normal((500, 500), np.float32)
    with counting_arrays() as held:
        w = make(values)
        product = tf.jit(lambda x: tf.matmul(x, w, transpose_b=transposed))
        for _ in range(2):
            found = product(tf.eye(2, 500))
        assert_close(found, (values.T if transposed else values)[:2])
        assert_close(w, values, rtol=0, atol=0)
        assert held() < 1.2 * values.nbytes


def test_a_variable_scales_it_without_widening_it():
    with counting_arrays() as held:
        steps, scale = wrap(widened(KERNEL.copy())), tf.variable(tf.ones([SIDE]))
        product = tf.jit(lambda x: x @ (steps.cast("float32") * scale))
        for factor in (1, 1, 3):
            scale.assign(tf.fill([SIDE], float(factor)))
            assert_close(product(tf.eye(2, SIDE)), KERNEL[:2] * np.float32(factor))
        assert held() < 1.3 * KERNEL.size
