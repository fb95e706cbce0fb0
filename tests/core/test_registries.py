import numpy as np
import pytest

import tapeflow as tf
from tests.support import assert_close, compiled, run_python


def cube(x):
    return tf.run_kernel("Cube", {"x": x})


def test_a_kernel_is_registered_found_and_removed():
    config = tf.KernelConfig("Cube", "cpu", lambda x: x**3)
    tf.register_kernel(config)
    assert tf.get_kernel("Cube", "cpu") == config
    assert config in tf.get_kernels_for_backend("cpu")
    assert tf.get_kernel("Cube", "native") is None
    assert cube(tf.tensor(2.0)).item() == 8
    with pytest.raises(ValueError, match="already registered"):
        tf.register_kernel(config)
    tf.unregister_kernel("Cube", "cpu")
    with pytest.raises(ValueError, match="'Cube' for backend 'native' is not registered"):
        cube(tf.tensor(2.0))


def test_a_gradient_is_registered_found_and_removed():
    tf.kernel("Cube")(lambda x: x**3)
    config = tf.GradConfig("Cube", lambda dy, y, x: {"x": lambda: dy * 3 * y / x}, ["x"], [True])
    tf.register_gradient(config)
    assert tf.get_gradient("Cube") == config
    assert tf.grad(tf.grad(cube))(2.0).item() == 12
    tf.unregister_gradient("Cube")
    with pytest.raises(tf.GradientError, match="Cube has no gradient rule"):
        tf.grad(cube)(2.0)
    assert tf.grad(lambda x: x * tf.stop_gradient(cube(x)))(2.0).item() == 8


@pytest.mark.parametrize(
    "name", ["Cast", "Sin", "Minimum", "Tile", "Cos", "Multiply", "Greater", "LessEqual"]
)
def test_the_worked_examples_are_on_both_backends(name, backend):
    assert tf.get_kernel(name, backend).backend_name == backend


def test_jit_follows_a_replaced_kernel_and_rule(backend):
    step = tf.jit(tf.value_and_grad(lambda x: tf.sin(x) * 2))
    x = tf.zeros([])
    assert [[y.item() for y in step(x)] for _ in range(2)] == [[0, 2]] * 2
    tf.kernel("Sin", backend, override=True)(lambda x: x + 5)
    assert [[y.item() for y in step(x)] for _ in range(2)] == [[10, 2]] * 2
    tf.gradient("Sin", override=True)(lambda dy, x: {"x": lambda: dy * 7})
    assert [[y.item() for y in step(x)] for _ in range(2)] == [[10, 14]] * 2


def test_a_backend_with_its_own_memory_mixes_with_cpu_kernels():
    class Boxed(tf.Backend):
        def upload(self, array):
            return {"values": array.copy()}

        def download(self, buffer):
            return buffer["values"]

        def describe(self, buffer):
            return buffer["values"].shape, buffer["values"].dtype.name

    calls = []

    @tf.kernel("Sin", "boxed")
    def sin(x):
        calls.append(x)
        return {"values": np.sin(x["values"])}

    tf.register_backend("boxed", Boxed)
    tf.set_backend("boxed")
    x = tf.tensor([1.0, 2.0])
    y = compiled(lambda x: tf.sin(tf.sin(x) + 1))(x)
    assert (tf.get_backend(), len(calls)) == ("boxed", 4)
    tf.set_backend("native")
    assert_close(compiled(tf.neg)(y), -np.sin(np.sin(x.numpy()) + 1))


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="no backend is named 'gpu'; there are cpu, native"):
        tf.set_backend("gpu")


def test_native_is_the_default_and_loads_llvm_only_on_need():
    script = """
        import sys, tapeflow as tf
        tf.grad(tf.sin)(1.0)
        print(tf.get_backend(), "llvmlite" in sys.modules, "rich" in sys.modules)
    """
    assert run_python(script) == "native False False"


def test_importing_loads_no_slow_module_that_numpy_does_without():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import tapeflow
        print(sorted({"hashlib", "pathlib", "urllib.parse"} & sys.modules.keys() - before))
    """
    assert run_python(script) == "[]"
