"""Which built-in kernels have no shader, and why."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.webgpu.device import current_device
from tapeflow.backends.webgpu.image import HostCall, compile_graph
from tapeflow.backends.webgpu.limits import Limits
from tapeflow.backends.webgpu.lowering import GPU_RULES
from tapeflow.compiler.static import static_graph
from tapeflow.compiler.symbolic import UntraceableError
from tapeflow.core.tensor import TensorSpec
from tapeflow.kernels.fused import PRODUCTS
from tapeflow.kernels.spec import kernel_specs
from tests.native import test_host_kernels as native
from tests.native.test_host_kernels import names
from tests.ops.test_tables import CASES, tensors
from tests.webgpu.test_routines import assert_as_on_cpu, listed

COMPOSED = {*PRODUCTS, "LRNGrad"}
ONLY_HERE = {
    "a queue has no loops or branches": "While Cond",
    "only the plans of a backend that multiplies bytes call it": "IntegerProduct",
}
ON_THE_CPU = (names(native.ON_THE_HOST) - COMPOSED) | names(ONLY_HERE)


def host_calls(function, *inputs):
    specs = [TensorSpec(x.shape, x.dtype) for x in inputs]
    static = static_graph(lambda *given: listed(function(*given)), specs)
    calls = compile_graph(static.optimized().graph, Limits()).calls
    return [call.node for call in calls if isinstance(call, HostCall)]


def test_every_kernel_has_a_shader_or_a_reason():
    unseen = names(native.NEVER_A_STEP) - {"Scan"}
    excused = unseen | names(native.ONLY_IN_A_STATIC_GRAPH) | ON_THE_CPU
    assert kernel_specs().keys() - GPU_RULES.by_name.keys() == excused


def test_no_attribute_sends_another_kernel_to_the_cpu(rng):
    tf.set_backend("cpu")
    found = {}
    for case in CASES:
        inputs = tensors(case, rng)
        if any(x.dtype in ("string", "complex64") for x in (*inputs, *listed(case(*inputs)))):
            continue
        try:
            nodes = host_calls(case, *inputs)
        except UntraceableError:
            continue
        for node in nodes:
            is_wide = any(x.dtype == "float64" for x in (*node.inputs.values(), *node.outputs))
            if not is_wide and node.kernel.kernel_name not in {*ON_THE_CPU, "CheckIndices"}:
                found[node.kernel.kernel_name] = str(case)
    assert found == {}


@pytest.mark.parametrize("case", [x for x in CASES if str(x).startswith("fused_kernel")], ids=str)
def test_fused_kernels(case, rng):
    assert_as_on_cpu(case, *(x.numpy() for x in tensors(case, rng)), rtol=1e-5, atol=1e-6)


def test_the_gradient_of_local_response_normalization(rng):
    gradient = tf.grad(lambda x: tf.sum(tf.local_response_normalization(x, 2, 1.5, 0.3, 0.75) ** 2))
    x = rng.standard_normal((2, 3, 3, 7), np.float32)
    assert_as_on_cpu(gradient, x, rtol=1e-5, atol=1e-6)


def test_a_lookup_with_more_tables_than_every_adapter_can_bind(rng, monkeypatch):
    monkeypatch.setattr(current_device(), "limits", Limits())
    images, boxes = rng.random((2, 5, 6, 3), np.float32), rng.random((3, 4), np.float32)
    assert_as_on_cpu(
        lambda *given: tf.image.crop_and_resize(*given, (3, 4)),
        *(images, boxes, np.array([1, 0, 1], np.int32)),
        atol=1e-6,
    )
