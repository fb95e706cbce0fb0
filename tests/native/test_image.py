"""An image is plain data: another process can load it, with other weights and other threads."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native.codegen.bands import BandsKernel
from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.codegen.target import TARGETS
from tapeflow.backends.native.constants import Panels, WinogradFilter
from tapeflow.backends.native.image import HostStep, compile_graph
from tapeflow.backends.native.program import LoadedImage
from tapeflow.compiler.fusion.constants import Literal, Weight
from tapeflow.core.replay import Replay
from tests.native.plans import on_the_host, traced_graph
from tests.native.test_targets import SAMPLES, bottleneck, normal, weights
from tests.support import assert_close

RUN_ELSEWHERE = """
import pickle, sys
import tapeflow as tf
from tapeflow.backends.native.program import LoadedImage

image, weights, inputs = pickle.load(sys.stdin.buffer)
tf.set_num_threads(3)
run = LoadedImage(image)([tf.tensor(w) for w in weights])
pickle.dump([y.numpy() for y in run([tf.tensor(x) for x in inputs])], sys.stdout.buffer)
"""


def parts_of(item):
    yield item
    if dataclasses.is_dataclass(item):
        item = vars(item)
    if isinstance(item, dict):
        item = list(item.items())
    if isinstance(item, list | tuple):
        for part in item:
            yield from parts_of(part)


def is_plain(item):
    if isinstance(item, np.ndarray):
        return not item.dtype.hasobject
    if dataclasses.is_dataclass(item):
        return item.__dataclass_params__.frozen
    return item is None or isinstance(item, int | float | str | list | tuple | dict)


@pytest.fixture
def network():
    """A graph with a chain, each kind of constant, a NumPy kernel and a check of indices."""
    kernel, bias = tf.variable(weights(3, 3, 96, 64)), tf.variable(normal(64))

    def run(x, rows):
        y = tf.conv2d(bottleneck(x), kernel, 1, "same") + bias
        return tf.gather(on_the_host(tf.mean(y, (0, 1))), rows) * 2, tf.max(y, 3)

    inputs = [normal(1, 112, 112, 16), tf.tensor([5, 0, 55], dtype="int32")]
    return traced_graph(run, *inputs), inputs


@pytest.mark.parametrize("function", SAMPLES)
def test_an_image_holds_only_numbers_text_and_records_of_them(function):
    graph = traced_graph(function, normal(*SAMPLES[function]))
    image, _ = compile_graph(graph, TARGETS["neon"], threads=2)
    assert [part for part in parts_of(image) if not is_plain(part)] == []


def test_a_pickled_image_runs_in_another_process(network):
    graph, inputs = network
    image, user_kernels = compile_graph(graph, current_target(), threads=2)
    kinds = set(map(type, parts_of(image)))
    assert kinds >= {BandsKernel, Weight, Literal, Panels, WinogradFilter}
    host_steps = [call.work.kernel_name for call in image.calls if isinstance(call.work, HostStep)]
    assert (host_steps, user_kernels) == (["Einsum", "CheckIndices"], [])

    others = [weights(*value.shape) * -0.5 for value in graph.weights]
    # Loaded here first, so that an address left behind in the image would show.
    here = LoadedImage(image)(others)(inputs)
    sent = pickle.dumps((image, [w.numpy() for w in others], [x.numpy() for x in inputs]))
    command = [sys.executable, "-c", RUN_ELSEWHERE]
    there = pickle.loads(
        subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout
    )
    for a, b in zip(here, there, strict=True):
        np.testing.assert_array_equal(a.numpy(), b)
    assert_close(here, Replay(graph)(others)(inputs), rtol=1e-4, atol=1e-4)


def test_a_users_kernel_is_named_in_the_image_and_given_to_the_loader():
    tf.register_kernel(tf.KernelConfig("Cumsum", "native", lambda x, **attrs: x + 10))
    try:
        graph = traced_graph(lambda x: tf.cumsum(x * 2), tf.ones([3]))
    finally:
        tf.unregister_kernel("Cumsum", "native")
    image, user_kernels = compile_graph(graph, current_target(), threads=1)
    assert image.calls[-1].work.kernel_name == "Cumsum"
    run = LoadedImage(pickle.loads(pickle.dumps(image)), user_kernels)([])
    assert run([tf.tensor([1.0, 2.0, 3.0])])[0].tolist() == [12, 14, 16]


def test_an_image_for_another_cpu_is_refused():
    target = TARGETS["neon" if current_target().is_x86 else "avx2"]
    image, _ = compile_graph(traced_graph(tf.exp, tf.ones([3])), target, threads=1)
    with pytest.raises(ValueError, match="another CPU"):
        LoadedImage(image)
