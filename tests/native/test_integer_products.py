"""Integer products must equal the floats' composition exactly, with every dot product."""

import re
from dataclasses import dataclass

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native.codegen import cache, dots
from tapeflow.backends.native.codegen.target import TARGETS
from tapeflow.backends.native.image import compile_graph
from tapeflow.backends.native.lowering import integer_products
from tapeflow.ops.integer_products import Quantized, integer_convolution, integer_matmul
from tests.native.agreement import assert_agrees, step_names
from tests.native.guards import guarded
from tests.native.plans import traced_graph

has_a_dot = pytest.mark.skipif(
    dots.dot_for(cache.current_target()) is None, reason="this CPU has no integer dot product"
)


class InPlainArithmetic:
    """What the manuals say that `vpdpbusd` and `sdot` compute, for a CPU that lacks them."""

    def add(self, total, inputs, weights):
        for shift in (0, 8, 16, 24):
            byte = inputs << shift
            value = byte.shift_in_zeros(24) if self.dtype == "uint8" else byte >> 24
            total = total + value * (weights << shift >> 24)
        return total


@dataclass(frozen=True)
class PortableByteDot(InPlainArithmetic, dots.ByteDot):
    pass


@dataclass(frozen=True)
class PortableSignedByteDot(InPlainArithmetic, dots.SignedByteDot):
    pass


@pytest.fixture(params=["own", "paired", "unsigned bytes", "signed bytes"])
def dot(request, monkeypatch):
    is_paired = request.param == "paired"
    monkeypatch.setattr(integer_products, "_pays_to_pair", lambda *_: is_paired)
    if is_paired and not cache.current_target().is_x86:
        pytest.skip("only inputs of 16 bits are paired")
    if request.param != "own":
        stand_ins = {"unsigned bytes": PortableByteDot(), "signed bytes": PortableSignedByteDot()}
        for module in (dots, integer_products):
            monkeypatch.setattr(
                module, "dot_for", lambda _: stand_ins.get(request.param, dots.Dot())
            )


def drawn(lowest, *shape):
    """Half of the values are the two extremes, at which a saturating sum would fail."""
    values = np.random.default_rng(shape).integers(-128, 384, shape).clip(0, 255)
    return tf.tensor(values + lowest, dtype="int32")


def assert_equal(function, *inputs, **settings):
    assert_agrees(function, *inputs, rtol=0, atol=0, **settings)


@pytest.mark.parametrize(("rows", "depth", "columns"), [((1,), 7, 3), ((2, 7), 1100, 41)])
def test_a_product_is_exact(vector_width, dot, rows, depth, columns):
    weights = Quantized(drawn(-128, depth, columns), -128)
    assert_equal(lambda x: integer_matmul(Quantized(x, 0, 3), weights), drawn(0, *rows, depth))


def test_zero_points_may_differ_by_row_and_by_column(dot):
    weights = Quantized(drawn(0, 20, 19), 0, drawn(0, 19))

    def multiply(x, zero):
        return integer_matmul(Quantized(x, -128, zero), weights)

    assert_equal(multiply, drawn(-128, 9, 20), drawn(-128, 9, 1))


@pytest.mark.parametrize(
    ("image", "filter", "strides", "pad", "dilations"),
    [
        ((2, 9, 8, 3), (3, 3, 3, 24), 2, "same", 1),
        ((1, 7, 7, 4), (2, 3, 4, 9), 1, 1, 2),
        ((1, 6, 7, 1), (2, 2, 1, 5), 1, "same", 2),
        ((1, 3, 4, 3, 4), (2, 2, 2, 4, 8), 1, "same", 1),
        ((1, 4, 5, 8), (3, 3, 2, 32), 1, "same", 1),
    ],
)
def test_a_convolution_is_exact(dot, image, filter, strides, pad, dilations):
    weights = Quantized(drawn(-128, *filter), -128)

    def convolve(x, zero):
        images = Quantized(x, 0, zero)
        return integer_convolution(images, weights, strides, pad, dilations=dilations)

    assert_equal(convolve, drawn(0, *image), tf.scalar(201, "int32"))


def test_layers_pass_narrow_values_on_in_bands(dot):
    filters = [Quantized(drawn(-128, 3, 3, *sizes), -128) for sizes in ((3, 5), (5, 8), (8, 8))]

    def network(x):
        for filter in filters:
            sums = integer_convolution(Quantized(x, -100), filter, 1, "same")
            x = (sums * 0.002).round().clip_by_value(-100, 155)
        return x

    assert_equal(network, drawn(-100, 1, 24, 11, 3), reuse_buffers=True)


def test_nan_counts_as_zero(vector_width):
    weights = Quantized(drawn(-128, 3, 2), -128)
    odd_nan = np.array(0x7FC01234, np.uint32).view(np.float32)
    x = tf.tensor(np.array([[1, np.nan, -7], [odd_nan, 2, 100]], np.float32))
    assert_equal(lambda x: integer_matmul(Quantized(x, -128), weights), x)


def test_weights_that_change_are_multiplied_exactly():
    def convolve(x, filter):
        return integer_convolution(Quantized(x, 0), Quantized(filter, 0, 128), 1, "same")

    assert_equal(convolve, drawn(0, 1, 4, 4, 130), drawn(0, 3, 3, 130, 9))


def test_a_loop_that_holds_the_kernel_has_the_gradient_of_floats():
    def total(x, weights):
        def step(carry, _):
            sums = integer_matmul(Quantized(carry, -128), Quantized(weights, -128))
            return sums.cast("float32"), ()

        return tf.scan(step, x, tf.zeros([2]))[0].square().sum()

    x, weights = tf.tensor([[1.0, -2.0]]), tf.tensor([[2.0, 3.0], [-1.0, 4.0]])
    assert_equal(lambda *given: tf.grads(total)(list(given)), x, weights)


@has_a_dot
def test_one_plan_serves_any_count_of_rows(dot):
    weights = drawn(-128, 64, 40)
    multiply = tf.jit(lambda x: integer_matmul(Quantized(x, 0, 9), Quantized(weights, -128)))
    with guarded(reuse_buffers=False):
        for rows in (11, 14, 23, 2, 3, 7, 9):
            x = drawn(0, rows, 64)
            np.testing.assert_array_equal(multiply(x).numpy(), (x.numpy() - 9) @ weights.numpy())


def requantized(x):
    weights = Quantized(drawn(-128, 64, 64), -128)
    return (integer_matmul(Quantized(x, -128), weights) * 0.01).round().clip_by_value(-128, 127)


def test_casts_of_clipped_values_agree(vector_width):
    def cast_twice(x):
        whole = (x.round() + 3).clip_by_value(-128, 127).cast("int32").cast("float32")
        return 1 / whole, (x * 1).clip_by_value(-9, 9).cast("int32").cast("float32")

    values = [np.nan, np.inf, -np.inf, 3e9, -3e9, -3.2, -0.0, 0.5, 1.5, -7.7, 126.5]
    assert_equal(cast_twice, tf.tensor(values))


@has_a_dot
def test_requantising_is_an_epilogue_and_weights_are_bytes():
    x = drawn(-128, 8, 64)
    names = step_names(lambda x: requantized(requantized(x)), x)
    assert names == ["Elementwise", "IntegerContraction", "IntegerContraction"]
    image, _ = compile_graph(traced_graph(requantized, x), cache.current_target(), 1)
    large = [slot for slot in image.slots.values() if slot.constant and np.prod(slot.shape) > 64]
    assert [(slot.dtype, np.prod(slot.shape)) for slot in large] == [("int8", 64 * 64)]


@has_a_dot
@pytest.mark.parametrize(
    ("name", "features", "instruction"),
    [
        # Each as the bytes of its opcode, in which a dot stands for those that name registers.
        ("avx512", "", rb"\x62...\xf5"),
        ("avx512", "+avx512vnni", rb"\x62...\x50"),
        ("avx2", "+avxvnni", rb"\xc4..\x50"),
        ("neon", "+dotprod", rb"[\x94-\x97][\x80-\x9f]\x4e|[\xe0-\xeb][\x80-\xbf]\x4f"),
    ],
)
def test_other_cpus_get_their_own_instruction(name, features, instruction):
    target = TARGETS[name]._replace(features=features)
    image, _ = compile_graph(traced_graph(requantized, drawn(-128, 8, 64)), target, 1)
    kernel = image.kernels[-1]
    found = re.findall(instruction, cache.generate(kernel, target), re.DOTALL)
    assert len(found) >= kernel.tile_rows * kernel.tile_vectors
