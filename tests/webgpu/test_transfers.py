"""Tensors stay on the device, and a warm call is one submission."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.webgpu.device import current_device
from tapeflow.models import loops
from tests.support import assert_close
from tests.webgpu.watching import X, Y, counting, fit, small_model, transfers, weights_on_cpu


def test_eager_results_stay_on_the_device_until_read():
    x = tf.tensor(X)
    assert transfers(lambda: x + x + x) == [("Upload", X.nbytes)]
    y = x + x
    assert transfers(y.numpy) == [("Download", X.nbytes)]
    assert transfers(lambda: (y.numpy(), x.numpy(), y + x)) == []


def test_a_number_is_uploaded_once():
    x = tf.tensor(X) + 1.25
    assert transfers(lambda: x + 1.25) == []


def test_a_warm_jit_call_is_one_submission():
    function = tf.jit(lambda x, w: tf.relu(x @ w) + 1)
    x, w = tf.tensor(X[:8]), tf.tensor(X[8:16])
    for _ in range(3):
        function(x, w)
    with counting() as counts:
        function(x, w)
    assert counts == {"submit": 1}


def test_predict_uploads_the_weights_once_and_then_only_its_input():
    model = small_model()
    model.set_weights([x.numpy() for x in model.weights])
    with counting() as counts:
        for _ in range(4):
            model.predict(X[:8])
    assert counts["write"] == len(model.weights) + 4
    with counting() as counts:
        model.predict(X[:8]).numpy()
    assert (counts["submit"], counts["write"], counts["read"]) == (1, 1, 1)


def test_plans_and_eager_calls_share_a_constant():
    constant, x = tf.tensor(X), tf.tensor(X)
    x + constant
    function = tf.jit(lambda x: x + constant)
    assert transfers(lambda: [function(x), function(x)]) == []
    assert_close(function(x), 2 * X)


def test_a_warm_step_of_fit_is_one_submission_and_reads_only_its_loss(monkeypatch):
    monkeypatch.setattr(loops, "_LARGE_STATE", 0)
    model = small_model()
    fit(model, 4)
    with counting() as counts:
        fit(model)
    # The weights are read once, at the end of an epoch.
    assert (counts["submit"], counts["write"], counts["wait"]) == (4, 2 * 4, 0)
    assert counts["read"] == 4 + len(model.weights)
    assert_close(model.get_weights(), weights_on_cpu(5), atol=1e-5)


def test_a_long_run_needs_no_new_buffers_or_bind_groups():
    model, many = small_model(), {"x": np.tile(X, (25, 1)), "y": np.tile(Y, (25, 1))}
    model.fit(**many, batch_size=8, epochs=2, verbose=0)
    before = current_device().pool.total_bytes
    with counting() as counts:
        model.fit(**many, batch_size=8, verbose=0)
    assert current_device().pool.total_bytes == before
    assert counts["command"] < counts["submit"]


def test_a_dataset_in_a_tensor_is_uploaded_a_batch_at_a_time():
    model, x = small_model(), tf.tensor(X)
    model.predict(X, batch_size=8)
    assert transfers(lambda: model.predict(x, batch_size=8)) == [("Upload", X[:8].nbytes)] * 4


def test_a_kernel_with_no_shader_shows_between_its_transfers():
    @tf.kernel("Halve")
    def halve(x):
        return x / 2

    function = tf.jit(lambda x: (y := tf.run_kernel("Halve", {"x": x + x})) + y)
    x = tf.tensor(X)
    function(x + x)
    report = tf.profile(lambda: function(x))
    assert [k.name for k in report.kernels][-5:-1] == ["Download", "Halve", "Upload", "Add"]
    assert_close(report.result, 2 * X)


def test_a_plans_checks_of_indices_come_back_in_one_transfer():
    function = tf.jit(lambda x, rows, others: [tf.gather(x, rows), tf.gather(x, others)])
    x, rows = tf.tensor(X), tf.tensor([3, 1], dtype="int32")
    function(x, rows, rows)
    with counting() as counts:
        found = function(x, rows, rows)
    assert (counts["submit"], counts["read"]) == (1, 1)
    assert_close(found, [X[[3, 1]]] * 2)
    with pytest.raises(IndexError, match="32 is out of range"):
        function(x, rows, tf.tensor([0, 32], dtype="int32"))


def test_a_graph_works_out_its_shapes_on_the_host(tmp_path):
    def halves(x):
        return tf.reshape(x + x, [x.shape[0] * 2, 4])

    tf.export(halves, tf.Input((8,)), tmp_path / "model")
    model = tf.load_model(tmp_path / "model")
    for _ in range(3):
        assert transfers(lambda: model.predict(X)) == [("Upload", X.nbytes)]
    assert_close(model.predict(X), 2 * X.reshape(-1, 4))
