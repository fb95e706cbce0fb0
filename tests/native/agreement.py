"""Holding a plan to `cpu`, at each vector width and with guard bytes."""

import pytest
from hypothesis import settings

import tapeflow as tf
from tapeflow.backends.native import image
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.codegen.machine import runnable_targets
from tapeflow.backends.native.steps import describe_steps, shuffling
from tapeflow.backends.native.steps.binding import Step
from tapeflow.compiler.fusion.stages import HostStage
from tests.native.guards import guarded
from tests.native.plans import traced_graph
from tests.support import assert_close

# Every example compiles code of its own.
fewer_examples = settings(max_examples=settings().max_examples // 2)


@pytest.fixture(params=runnable_targets())
def vector_width(request, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", request.param)
    # Small as these cases are, they should take the paths of large ones.
    monkeypatch.setattr(image, "_CHUNK_COST", 20)
    monkeypatch.setattr(shuffling, "_LEAST_COST", 0)
    tf.set_num_threads(3)


def assert_agrees(function, *inputs, reuse_buffers=False, rtol=2e-5, atol=2e-5):
    tf.set_backend("cpu")
    expected = function(*inputs)
    tf.set_backend("native")
    with guarded(reuse_buffers=reuse_buffers):
        tf.set_jit_mode("always")
        actual = tf.jit(function, strict=True)(*inputs)
    assert_close(actual, expected, rtol=rtol, atol=atol)


def step_names(function, *inputs):
    """Name the generator of each step, or the kernel if it runs in NumPy."""
    graph = traced_graph(function, *inputs)
    steps = describe_steps(graph, current_target(), tf.get_num_threads()).steps
    return [
        step.node.kernel.kernel_name
        if isinstance(step, HostStage)
        else type(step.kernel).__name__.removesuffix("Kernel")
        for step in steps
        if isinstance(step, HostStage | Step)
    ]
