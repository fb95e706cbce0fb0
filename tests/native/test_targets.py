"""Every generator runs at each vector width that this CPU has, and compiles for every target."""

import importlib
import pkgutil
import re
from dataclasses import replace

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native import codegen
from tapeflow.backends.native.codegen import cache, products, wasm
from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.machine import runnable_targets
from tapeflow.backends.native.codegen.runtime import RunSteps, WorkerLoop
from tapeflow.backends.native.codegen.target import TARGETS, WASM_RELAXED, targets_for
from tapeflow.backends.native.image import compile_graph
from tapeflow.backends.native.packing import Stored, packing_image
from tapeflow.compiler.fusion.constants import Weight
from tapeflow.core.deferred import widened
from tapeflow.core.tensor import wrap
from tests.native.guards import guarded
from tests.native.plans import traced_graph
from tests.ops.test_tables import CASES, tensors
from tests.support import assert_close

# The numbers that an ELF header gives to each architecture.
MACHINES = {"x86_64": 62, "aarch64": 183}
MACH_O = b"\xcf\xfa\xed\xfe"


def normal(*shape):
    return tf.tensor(np.random.default_rng(sum(shape)).normal(size=shape))


def weights(*shape):
    return normal(*shape) / np.prod(shape[:-1]).item() ** 0.5


def gradients(x):
    def net(x, kernel):
        y = tf.depthwise_conv2d(tf.conv2d(x, kernel, 2, "same"), kernel, 1, "same")
        return tf.softmax(tf.sin(tf.max_pool(y, 2, 1, "valid"))) * normal(25)

    return tf.grads(net)([x, weights(3, 3, 5, 5)])


def bottleneck(x):
    x = tf.relu6(tf.conv2d(x, weights(1, 1, 16, 96), 1, "same"))
    return tf.depthwise_conv2d(x, weights(3, 3, 96, 1), 2, "same")


def deep_convolution(x):
    return tf.relu(tf.conv2d(x, weights(3, 3, 64, 67), 1, "same"))


def filter_gradient(x):
    return tf.grad(lambda w: tf.conv2d(x, w, 2, "same"))(weights(3, 3, 17, 5)) / 100


def rearrangements(x):
    places = tf.argmax(x[0], 0)
    gathered = tf.value_and_grad(lambda x: tf.sin(tf.gather(x, places, 1)))(x)
    sums = tf.unsorted_segment_sum(x[1].transpose(), places, 35)
    return [*gathered, sums, tf.transpose(x, (0, 2, 1))]


def routines(x):
    places, boxes = tf.argmax(x, 1), {"boxes": x[:, :4], "scores": x[:, 4]}
    limits = {"max_output_size": 5, "pad_to_max_output_size": True}
    return [
        *tf.topk(tf.cumsum(x), 3),
        tf.search_sorted(tf.cumsum(abs(x), 1), x),
        tf.unsorted_segment_sum(x[:, 0], places, 19),
        tf.tensor_scatter_update(x[0], places, x[:, 0]),
        *tf.run_kernel("NonMaxSuppressionV4", boxes, limits),
        *tf.run_kernel("NonMaxSuppressionV5", boxes, {**limits, "soft_nms_sigma": 0.5}),
    ]


def attention(x):
    def attend(x):
        return (tf.matmul(x, x, False, True) / 9 + normal(21, 21)).softmax() @ x

    return tf.value_and_grad(attend)(x)


def narrow_weights(x):
    halves = wrap(widened(weights(256, 259).numpy().astype("f2")))
    steps = wrap(widened(np.arange(256 * 259).reshape(256, -1).astype("i1"))).cast("float32")
    scaled = steps * (weights(259) / 4096)
    return x @ halves, x[:1] @ halves, x @ scaled, x[:3] @ scaled, scaled.gather(x.argmax(1))


def large_products(x):
    few = x[:3] / 32
    return few @ x, tf.matmul(few, x, False, True)


def integer_products(x):
    steps, lowest = (x * 60).round().clip_by_value(-128, 127), tf.scalar(-128, "int32")
    matrix = tf.tensor(np.arange(72 * 41).reshape(72, 41) * 37 % 256 - 128, dtype="int32")
    return tf.run_kernel("IntegerProduct", {"x": steps, "filter": matrix, "lowest": lowest})


def few_channels(x):
    return tf.conv2d(tf.conv2d(x, weights(1, 1, 96, 6), 1, "same"), weights(3, 3, 6, 2), 1, "same")


# Between them, these need every generator of a plan that assigns nothing.
SAMPLES = {
    gradients: (2, 7, 7, 5),
    filter_gradient: (3, 20, 20, 17),
    bottleneck: (1, 112, 112, 16),
    deep_convolution: (1, 27, 29, 64),
    rearrangements: (2, 35, 37),
    routines: (21, 19),
    large_products: (520, 520),
    attention: (2, 21, 6),
    narrow_weights: (20, 256),
    integer_products: (9, 72),
    few_channels: (1, 9, 9, 96),
}


def all_generators():
    names = (module.name for module in pkgutil.iter_modules(codegen.__path__))
    modules = [importlib.import_module(f"{codegen.__name__}.{name}") for name in names]
    members = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    return {x for x in members if hasattr(x, "emit")} - {Builder, cache.Generator}


def kernels_for(target, graph):
    image, _ = compile_graph(graph, target, threads=2)
    return set(image.kernels)


def assert_all_compile(kernels, target):
    for kernel in kernels:
        code = cache.generate(kernel, target)
        assert (code[:4], code[18]) == (b"\x7fELF", MACHINES[target.triple.split("-")[0]])


@pytest.fixture(autouse=True)
def _two_threads():
    tf.set_num_threads(2)


@pytest.mark.parametrize("width", runnable_targets())
@pytest.mark.parametrize("function", SAMPLES)
def test_every_generator_matches_cpu_at_each_width(function, width, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", width)
    x = normal(*SAMPLES[function])
    tf.set_backend("cpu")
    expected = function(x)
    tf.set_backend("native")
    tf.set_jit_mode("always")
    assert_close(tf.jit(function, strict=True)(x), expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("width", runnable_targets())
def test_patches_and_eager_products_match_numpy_at_each_width(width, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", width)
    tf.set_backend("native")
    tf.set_jit_mode("always")
    x = normal(600, 500) / 8
    state, expected = tf.variable(x), x.numpy().astype("f8")
    write = tf.jit(lambda row: state.assign(state.at[3].set(row)), strict=True)
    with guarded(reuse_buffers=False):
        for a, b in ((x[:33].transpose(), x[:33]), (x, x[:2].transpose()), (x[:2], x[:500])):
            assert_close(a @ b, np.float32(a.numpy().astype("f8") @ b.numpy()), atol=2e-5)
    for row in (5, 7):
        write(x[row])
    expected[3] = expected[7]
    assert_close(state, np.float32(expected), rtol=0, atol=0)


@pytest.mark.parametrize("width", runnable_targets())
def test_a_general_plan_matches_cpu_at_each_width(width, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", width)
    projection, traces = weights(72, 19), []

    def attend(x):
        y = x @ projection
        return tf.matmul(y, y, False, True).softmax() @ y, integer_products(x)

    inputs = [normal(length, 72) for length in (11, 12, 13, 14, 17, 15)]
    tf.set_backend("cpu")
    expected = list(map(attend, inputs))
    tf.set_backend("native")
    compiled = tf.jit(lambda x: traces.append(None) or attend(x), strict=True)
    assert_close(list(map(compiled, inputs)), expected, rtol=2e-5, atol=2e-5)
    # Three batches of their own, the general trace, and the one that confirms it.
    assert len(traces) == 5


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_generator_compiles(target):
    if target.name == "neon":
        # Without it, integers are multiplied as floats.
        target = target._replace(features="+dotprod")
    kernels = {RunSteps(), WorkerLoop()}
    for function, shape in SAMPLES.items():
        kernels |= kernels_for(target, traced_graph(function, normal(*shape)))
    update = traced_graph(lambda x: x.at[:, 3].set(x[:, 0]), normal(5, 9, 4))
    kernels |= kernels_for(target, replace(update, updates={0: 0}))
    pruned = Stored.of(np.float32(np.arange(512) * (np.arange(512) % 3 == 0)))
    kernels |= set(packing_image(pruned, [Weight(0)], target).kernels)
    kernels |= {
        products.TiledProductKernel("float32", 2, "columns", packs_a=True),
        products.DotProductKernel("float64"),
        products.RowProductKernel("float32"),
    }
    assert set(map(type, kernels)) == all_generators()
    assert_all_compile(kernels, target)


@pytest.mark.parametrize(
    ("triple", "names", "magic"),
    [
        ("x86_64-pc-windows-msvc", ["avx512", "avx2", "sse"], b"\x7fELF"),
        ("x86_64-apple-darwin22.6.0", ["avx512", "avx2", "sse"], MACH_O),
        ("arm64-apple-darwin24.1.0", ["neon"], MACH_O),
        ("aarch64-pc-windows-msvc", [], None),
        ("aarch64_be-unknown-linux-gnu", [], None),
        ("i686-unknown-linux-gnu", [], None),
    ],
)
def test_each_system_gets_objects_that_its_loader_takes(triple, names, magic):
    targets = targets_for(triple)
    assert [target.name for target in targets] == names
    for target in targets:
        for kernel in kernels_for(target, traced_graph(tf.sin, normal(50))) | {WorkerLoop()}:
            code = cache.generate(kernel, target)
            assert code[:4] == magic
            # Nothing here throws, and loaders have had faults in registering these tables.
            assert b"eh_frame" not in code
            assert b"compact_unwind" not in code


@pytest.mark.parametrize("name", ["avx512", "neon"])
def test_every_op_compiles(name, rng):
    largest = {}
    for case in CASES:
        if not case.shape_depends_on_data:
            inputs = tensors(case, rng)
            size = sum(x.size for x in inputs)
            if size > largest.get(case.op, (0,))[0]:
                largest[case.op] = size, case, inputs
    graphs = [traced_graph(case, *inputs) for _, case, inputs in largest.values()]
    kernels = set().union(*(kernels_for(TARGETS[name], graph) for graph in graphs))
    assert len(kernels) > 100
    assert_all_compile(kernels, TARGETS[name])


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_no_code_calls_the_c_library(name):
    graph = traced_graph(lambda x: (tf.sin(x), tf.cos(x), tf.tan(x), x % x[::-1]), normal(50))
    for kernel in kernels_for(TARGETS[name], graph):
        code = cache.generate(kernel, TARGETS[name])
        assert not re.search(rb"\0(sin|cos|fmod|rint|floor|mem[a-z]+)f?\0", code)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_relaxed_simd_gets_no_minimum_or_maximum_that_may_lose_a_nan(dtype):
    def extremes(x):
        a, b = x.cast(dtype).unstack()
        return (
            tf.maximum(a, b),
            tf.relu6(a),
            tf.where(a < b, b, a),
            tf.where(a < b, a, b),
            tf.exp(x),
        )

    module = wasm.compile_module(
        list(kernels_for(WASM_RELAXED, traced_graph(extremes, normal(2, 8)))), WASM_RELAXED
    )
    # The opcodes of relaxed_min and relaxed_max, for float32 and float64.
    assert not re.search(rb"\xfd[\x8d-\x90]\x02", module)
