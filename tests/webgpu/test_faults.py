"""Each fault gives a clear error, and loses no weights."""

import os
import sys
import threading

import numpy as np
import pytest
from typer.testing import CliRunner

import tapeflow as tf
from tapeflow.backends.webgpu import device, pool
from tapeflow.backends.webgpu.device import current_device
from tapeflow.cli.main import app
from tests.support import assert_close, run_python
from tests.webgpu.watching import X, fit, lose_device, small_model, weights_on_cpu

LOST = "the device .* was lost. Tensors and weights keep their values"


class AtStep(tf.callbacks.Callback):
    """Calls a function before the first step of an epoch."""

    def __init__(self, epoch, function):
        super().__init__()
        self.epoch, self.function = epoch, function

    def on_epoch_begin(self, epoch, logs):
        if epoch == self.epoch:
            self.function()


def refuse_adapters(monkeypatch):
    def request(**_):
        raise RuntimeError("Request adapter failed (3): Validation Error")

    monkeypatch.setattr(device, "_device", None)
    monkeypatch.setattr("wgpu.gpu.request_adapter_sync", request)


def limit_memory(monkeypatch, most_bytes):
    """Refuse buffers as lavapipe does when it gets no more memory."""
    import wgpu

    limited = current_device().pool
    allocate = limited._allocate

    def refusing(size):
        if limited.total_bytes + size > most_bytes:
            raise wgpu.GPUValidationError("In wgpuDeviceCreateBuffer\n    Not enough memory left.")
        return allocate(size)

    monkeypatch.setattr(limited, "_allocate", refusing)


def test_without_wgpu_it_names_the_extra(monkeypatch):
    tf.set_backend("native")
    monkeypatch.setattr(device, "_device", None)
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(ImportError, match="needs wgpu, which comes with the extra 'gpu'"):
        tf.set_backend("webgpu")
    assert tf.get_backend() == "native"


def test_without_an_adapter_the_backend_stays_as_it_was(monkeypatch):
    tf.set_backend("native")
    refuse_adapters(monkeypatch)
    with pytest.raises(RuntimeError, match="no adapter was found"):
        tf.set_backend("webgpu")
    assert tf.get_backend() == "native"


def test_a_command_says_in_one_line_that_there_is_no_adapter(monkeypatch, tmp_path):
    small_model().save(tmp_path / "model")
    refuse_adapters(monkeypatch)
    result = CliRunner().invoke(app, ["bench", str(tmp_path / "model")])
    assert (result.exit_code, result.stderr) == (1, f"tapeflow: {device._NO_ADAPTER}\n")


def test_a_software_adapter_is_named_as_such(monkeypatch):
    if not current_device().is_software:
        pytest.skip("the adapter is a real one")
    monkeypatch.setattr(device, "_device", None)
    with pytest.warns(UserWarning, match="a software one that runs on the CPU"):
        tf.set_backend("webgpu")


def test_a_tensor_past_the_binding_limit_is_refused():
    count = current_device().limits.binding_bytes // 4 + 1
    with pytest.raises(ValueError, match=rf"\({count},\).* can bind only .* smaller batch"):
        tf.broadcast_to(tf.tensor([1.0]), [count])


def test_tensors_outlive_their_device():
    x = tf.tensor(X)
    doubled = x + x
    chosen = tf.jit(lambda x: x + doubled)
    chosen(x)
    tripled = chosen(x)
    lose_device()
    for call in (lambda: x + x, lambda: chosen(x)):
        with pytest.raises(RuntimeError, match=LOST):
            call()
    tf.set_backend("webgpu")
    assert_close(chosen(tripled), 5 * X)


@pytest.mark.parametrize("successor", ["webgpu", "native"])
def test_fit_goes_on_after_a_loss_as_if_there_was_none(successor, tmp_path):
    model, expected = small_model(), weights_on_cpu(2)
    with pytest.raises(RuntimeError, match=LOST):
        fit(model, 3, callbacks=[AtStep(2, lose_device)])
    model.save(tmp_path / "model")
    assert_close(tf.load_model(tmp_path / "model").get_weights(), expected, atol=1e-5)
    tf.set_backend(successor)
    # This needs the optimizer's state too, which the host has never seen.
    fit(model)
    assert_close(model.get_weights(), weights_on_cpu(3), atol=1e-5)


def test_a_loss_inside_a_plan_spoils_no_other_tensor():
    is_armed, total = [], tf.variable(X)

    @tf.kernel("Lose")
    def lose(x):
        if is_armed:
            lose_device()
        return x

    step = tf.jit(lambda: total.assign(total + tf.run_kernel("Lose", {"x": total + total})))
    step()
    other = total + total
    is_armed.append(True)
    with pytest.raises(RuntimeError, match=LOST):
        step()
    assert_close([total, other], [3 * X, 6 * X])


def test_a_full_memory_stops_fit_between_two_steps(monkeypatch):
    model = small_model()
    with monkeypatch.context() as patch:

        def fill():
            current_device().pool.release()
            limit_memory(patch, 0)

        with pytest.raises(MemoryError, match=r"the memory of .* is full"):
            fit(model, 3, callbacks=[AtStep(2, fill)])
        assert_close(model.get_weights(), weights_on_cpu(2), atol=1e-5)
    fit(model)
    assert_close(model.get_weights(), weights_on_cpu(3), atol=1e-5)


def test_free_buffers_make_room_for_other_sizes(monkeypatch):
    current_device().pool.release()
    limit_memory(monkeypatch, current_device().pool.total_bytes + 100_000)
    for count in range(8000, 0, -1000):
        x = tf.tensor(np.ones(count, "float32"))
        assert_close(x + x, np.full(count, 2))


def test_the_pool_does_not_keep_a_buffer_for_every_size(monkeypatch):
    monkeypatch.setattr(pool, "_ALWAYS_KEPT_BYTES", 0)
    own = pool.Pool(current_device()._new_buffer, 1 << 20)
    for nbytes in range(1 << 20, 0, -4096):
        own.take(nbytes)
        assert own.total_bytes <= 2 << 20


def test_threads_share_a_plan_and_the_pool():
    function, results = tf.jit(lambda x: x + x), {}
    function(tf.tensor(X))

    def work(number):
        results[number] = [(function(x := tf.tensor(X * number)) + x).numpy() for _ in range(30)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(4):
        assert_close(results[number], [3 * (X * number)] * 30)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_reads_its_tensors_and_both_exit_quietly():
    printed = run_python(
        """
        import os, warnings
        warnings.simplefilter("ignore")
        import tapeflow as tf
        x = tf.tensor([1.0, 2.0])
        y = x + x
        os.dup2(1, 2)
        if not (child := os.fork()):
            for call in (lambda: x + x, lambda: tf.set_backend("webgpu")):
                try:
                    call()
                except RuntimeError as error:
                    print('"spawn"' in str(error))
            tf.set_backend("native")
            print((y + x).tolist(), flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1], (y + y).tolist())
        unread = y + x
        """,
        env={**os.environ, "TAPEFLOW_BACKEND": "webgpu"},
    )
    assert printed.splitlines() == ["True", "True", "[3.0, 6.0]", "0 [4.0, 8.0]"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer")
def test_an_interruption_at_any_moment_leaves_whole_steps():
    printed = run_python(
        """
        import gc, signal, sys, warnings
        warnings.simplefilter("ignore")
        import tapeflow as tf
        tf.set_backend("webgpu")
        a, b = tf.variable([0.0, 0.0]), tf.variable([0.0, 0.0])
        step = tf.jit(lambda: (a.assign(a + 1), b.assign(b + 1)) and None)
        step(), step()
        # One that lands in a finaliser of wgpu's is dropped.
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (turn + 1))
                for _ in range(10):
                    step(), a.numpy()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                gc.collect(1)
            assert a.tolist() == b.tolist()
        print(a.tolist()[0] > 2)
        """
    )
    assert printed == "True"
