"""`webgpu` with other backends, with files, and with what users add."""

import copy
import pickle

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.core.deferred import form_of, widened
from tapeflow.core.tensor import wrap
from tests.support import assert_close, compiled, run_python
from tests.webgpu.watching import X, counting, fit, small_model, transfers, weights_on_cpu


def test_a_model_trains_on_each_backend_in_turn():
    model = small_model()
    for name in ("native", "webgpu", "cpu", "webgpu", "native"):
        tf.set_backend(name)
        fit(model)
    assert_close(model.get_weights(), weights_on_cpu(5), atol=1e-5)


def test_native_does_not_write_over_an_array_that_has_been_uploaded():
    total = tf.variable(np.ones((256, 256), "float32"))
    step = tf.jit(lambda: total.assign(total + 1) is None)
    tf.set_backend("native")
    for _ in range(3):
        step()
    tf.set_backend("webgpu")
    earlier = tf.reshape(total, [-1])
    tf.set_backend("native")
    step()
    assert (earlier.numpy().max(), total.numpy().min()) == (4, 5)


def test_a_narrow_weight_stays_narrow_and_is_uploaded_once():
    stored = np.arange(1 << 16).astype("uint8").astype("float16")
    weight = wrap(widened(stored))
    assert transfers(lambda: [weight + weight, weight + weight]) == [("Upload", 4 << 16)]
    assert form_of(weight._data).dtype == "float16"
    assert_close(weight + weight, 2 * stored.astype("float32"))


def test_pickles_and_copies_hold_the_values():
    fit(model := small_model())
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        fit(twin)
        assert_close(twin.get_weights(), weights_on_cpu(2), atol=1e-5)


def test_a_checkpoint_resumes_to_the_very_same_weights(tmp_path):
    fit(whole := small_model(), 2)
    fit(small_model(), callbacks=[tf.callbacks.ModelCheckpoint(tmp_path / "last")])
    fit(resumed := tf.load_model(tmp_path / "last"), 2, initial_epoch=1)
    assert_close(resumed.get_weights(), whole.get_weights(), rtol=0, atol=0)


def test_memory_counts_tensors_on_the_device_without_reading_them():
    x = tf.tensor(X)
    before = tf.memory()
    y = x + x
    with counting() as counts:
        assert tf.memory().num_bytes - before.num_bytes == X.nbytes
    assert not counts
    y.dispose()
    with pytest.raises(ValueError, match="disposed"):
        y + x


def test_debug_mode_finds_the_kernel():
    tf.enable_debug_mode()
    try:
        with pytest.raises(FloatingPointError, match="kernel Add made a NaN"):
            tf.tensor([np.inf, 1]) + tf.tensor([-np.inf, 1])
    finally:
        tf.enable_debug_mode(False)


@pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "jit"])
def test_doubles_and_strings_stay_on_the_host(mode):
    x, text = tf.tensor([1 + 1e-12, 2], dtype="float64"), tf.tensor(["a", "b"])
    function = mode(lambda x, text: [x + x, tf.concat([text, text])])
    with counting() as counts:
        doubled, joined = function(x, text)
    assert not counts
    assert (doubled.tolist(), joined.tolist()) == ([2 + 2e-12, 4], [b"a", b"b"] * 2)


@pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "jit"])
def test_a_users_cpu_kernel_takes_the_shaders_place(mode):
    tf.kernel("Neg", override=True)(lambda x: x * 7)
    assert_close(mode(lambda x: -(x + x))(tf.tensor(X)), 14 * X)


def test_a_kernel_for_webgpu_can_wrap_the_built_in_one():
    add = tf.get_kernel("Add", "webgpu").kernel_func
    tf.kernel("Add", "webgpu", override=True)(lambda a, b: add(a=add(a=a, b=b), b=b))
    assert_close(compiled(tf.add)(tf.tensor(X), tf.tensor(X)), 3 * X)


def test_a_kernel_for_webgpu_cannot_give_an_array():
    tf.kernel("Ones", "webgpu")(lambda x: np.ones(x.shape, "float32"))
    with pytest.raises(TypeError, match="Register a kernel that uses NumPy for 'cpu'"):
        tf.run_kernel("Ones", {"x": tf.tensor(X)})


def test_a_users_own_backend_keeps_the_name():
    source = """
        import sys
        import tapeflow as tf
        tf.register_backend("webgpu")
        tf.kernel("Neg", "webgpu")(lambda x: x * 7)
        tf.set_backend("webgpu")
        print((-tf.tensor(1.0) + 1).item(), "wgpu" in sys.modules)
    """
    assert run_python(source) == "8.0 False"


def running_sums(x):
    return tf.scan(lambda total, row: (total + row, total), x[0], x)


def branches(x):
    return [tf.cond(x[0, 0] > edge, lambda: x + x, lambda: -x) for edge in (-9.0, 9.0)]


def doubling(x):
    return tf.while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 1, c[1] + c[1]), (0, x))


def by_row(x):
    return tf.vmap(lambda row: row + x[0])(x)


@pytest.mark.parametrize("function", [running_sums, branches, doubling, by_row])
def test_control_flow_agrees_with_cpu(function):
    actual = compiled(function)(tf.tensor(X))
    tf.set_backend("cpu")
    assert_close(actual, function(tf.tensor(X)))


def test_a_scan_too_long_for_one_submission_and_its_gradient(monkeypatch):
    monkeypatch.setattr("tapeflow.backends.webgpu.lowering._MOST_UNROLLED_NODES", 16)

    def function(x):
        return [running_sums(x), tf.grad(lambda x: tf.sum(running_sums(x)[1]))(x)]

    x = tf.tensor(np.tile(X, (2, 1))[:37])
    actual = compiled(function)(x)
    tf.set_backend("cpu")
    assert_close(actual, function(x))
