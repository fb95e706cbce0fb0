"""Running a function as one plan on `webgpu`, and holding it to `cpu`."""

import numpy as np

import tapeflow as tf
from tapeflow.backends.webgpu import program
from tapeflow.backends.webgpu.arrays import DeviceArray
from tapeflow.backends.webgpu.image import compile_graph
from tapeflow.backends.webgpu.limits import Limits
from tests.native.plans import traced_graph
from tests.webgpu.conftest import choose_webgpu

PAGE_LIMITS = Limits()


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def checked_image(monkeypatch, function, arrays, limits=PAGE_LIMITS):
    """Check the function's results under those limits, and return what it was compiled to."""
    tf.set_backend("cpu")
    expected = function(*map(tf.tensor, arrays))
    expected = [y.numpy() for y in (expected if isinstance(expected, list) else [expected])]
    graph = traced_graph(function, *map(tf.tensor, arrays))
    image = compile_graph(graph, limits)
    choose_webgpu()
    monkeypatch.setattr(program, "compile_graph", lambda *_, **__: image)
    assert not graph.weights
    results = program.Program(graph)([])(list(map(DeviceArray.of, arrays)))
    for found, wanted in zip((y.values() for y in results), expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-6 * scale, strict=True)
    for source in image.shaders:
        assert source.count("var<storage") <= limits.buffers_per_shader
        assert source.count("var<uniform") <= limits.uniforms_per_shader + 1
    return image


def names(image):
    """Return what each dispatch of a call does."""
    return [launch.profile.name for launch in image.launches[len(image.setup) :]]
