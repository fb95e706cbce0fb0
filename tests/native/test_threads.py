import math
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapeflow as tf
from tapeflow.backends.native.quota import cpu_quota
from tests.support import assert_close, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


def heavy(x):
    return tf.sum(tf.tanh(x @ x) @ x, 0)


def test_results_do_not_depend_on_the_thread_count(rng):
    tf.set_jit_mode("always")
    f, x, results = tf.jit(heavy), rng.normal(size=(256, 256)), set()
    for count in (1, 2, 5, 2):
        tf.set_num_threads(count)
        results.add(f(x).numpy().tobytes())
    assert len(results) == 1


def test_many_threads_share_one_plan(rng):
    tf.set_num_threads(2)
    tf.set_jit_mode("always")
    f, inputs = tf.jit(heavy), list(rng.normal(size=(16, 128, 128)))
    expected = [f(x) for x in inputs]
    with ThreadPoolExecutor(8) as threads:
        assert_close(list(threads.map(f, inputs * 30)), expected * 30, rtol=0, atol=0)


def test_eight_threads_share_one_model_from_its_first_call(rng):
    tf.set_num_threads(2)
    model = tf.Sequential(
        [
            tf.Input((None, None, 3)),
            tf.layers.Conv2D(32, 3, padding="same", activation="relu"),
            tf.layers.SeparableConv2D(24, 3, 2, padding="same"),
            tf.layers.BatchNormalization(),
            tf.layers.GlobalMaxPooling2D(),
            tf.layers.Dense(5),
        ]
    )
    images = [rng.normal(size=shape) for shape in [(1, 96, 96, 3), (3, 17, 40, 3)] * 6]
    tf.set_backend("cpu")
    expected = [model(x) for x in images]
    tf.set_backend("native")
    with ThreadPoolExecutor(8) as threads:
        assert_close(list(threads.map(model.predict, images * 20)), expected * 20, atol=1e-5)


def test_the_pool_follows_the_count_that_is_set():
    script = """
        import threading, time, tapeflow as tf
        tf.set_jit_mode("always")
        f, x = tf.jit(lambda x: tf.sum(x @ x)), tf.ones((128, 128))
        for count in (3, 1, 2):
            tf.set_num_threads(count)
            f(x)
            # Retired workers leave in their own time.
            deadline = time.monotonic() + 20
            while threading.active_count() > count and time.monotonic() < deadline:
                time.sleep(0.01)
            print(threading.active_count())
    """
    assert run_python(script).split() == ["3", "1", "2"]


@needs_fork
def test_a_child_forked_while_another_thread_predicts_gets_right_answers():
    script = """
        import os, signal, threading, numpy as np, tapeflow as tf
        tf.set_num_threads(2)
        model = tf.Sequential([tf.Input((256,)), tf.layers.Dense(256, activation="tanh")])
        x = np.random.default_rng(0).normal(size=(30, 256))
        expected, is_done = np.tanh(x @ model.get_weights()[0].numpy()), threading.Event()

        def serve():
            while not is_done.is_set():
                model.predict(x), model(x)

        server = threading.Thread(target=serve, daemon=True)
        server.start()
        for _ in range(6):
            if os.fork() == 0:
                signal.alarm(30)
                gaps = [np.abs(model.predict(x).numpy() - expected).max() for _ in range(4)]
                os._exit(0 if np.max(gaps) < 1e-5 else 1)
            print(os.wait()[1], flush=True)
        is_done.set()
        server.join()
    """
    assert run_python(script).split() == ["0"] * 6


@needs_fork
def test_no_child_is_forked_while_a_first_prediction_imports():
    script = """
        import os, sys, threading, time, numpy as np, tapeflow as tf
        model = tf.Sequential([tf.Input((256,)), tf.layers.Dense(256, activation="tanh")])
        x = np.ones((30, 256))
        server = threading.Thread(target=lambda: [model.predict(x) for _ in range(5)])
        server.start()
        while server.is_alive():
            if os.fork() == 0:
                specs = [x.__spec__ for name, x in sys.modules.items() if "tapeflow" in name]
                os._exit(any(getattr(spec, "_initializing", False) for spec in specs))
            print(os.wait()[1], flush=True)
            time.sleep(0.02)
    """
    assert set(run_python(script).split()) == {"0"}


@needs_fork
def test_a_forked_child_starts_workers_of_its_own():
    script = """
        import os, threading, tapeflow as tf
        tf.set_num_threads(2)
        f, x = tf.jit(lambda x: tf.sum(x @ x)), tf.ones((128, 128))
        f(x), f(x)
        if os.fork() == 0:
            print(f(x).item(), tf.jit(tf.max)(x).item(), threading.active_count(), flush=True)
            os._exit(0)
        print(os.wait()[1], f(x).item())
    """
    assert run_python(script).splitlines() == ["2097152.0 1.0 2", "0 2097152.0"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_default_follows_affinity():
    script = """
        import os, tapeflow as tf
        os.environ.pop("TAPEFLOW_NUM_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tf.get_num_threads())
    """
    assert run_python(script) == "1"


def test_the_quota_is_the_tightest_of_a_group_and_its_parents(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    assert cpu_quota(tmp_path, "/a/b") == math.inf
    (tmp_path / "a/b/cpu.max").write_text("max 100000\n")
    (tmp_path / "a/cpu.max").write_text("250000 100000\n")
    assert cpu_quota(tmp_path, "/a/b") == 2.5


def test_a_bad_count_is_refused():
    with pytest.raises(ValueError, match="set_num_threads: count must be"):
        tf.set_num_threads(0)


def test_a_tiny_product_loads_no_compiler_and_a_large_one_uses_our_threads():
    script = """
        import sys, threading, tapeflow as tf
        tf.set_num_threads(2)
        for size in (64, 300):
            assert (tf.ones((size, size)) @ tf.ones((size, size)))[0, 0].item() == size
            print("llvmlite" in sys.modules, threading.active_count())
    """
    assert run_python(script).split() == ["False", "1", "True", "2"]
