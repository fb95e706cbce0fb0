"""Folded tiles and chains of small layers in WebAssembly, against `cpu`."""

import tapeflow as tf
from tests.native.test_image_layers import convolution, normal
from tests.web.judge import Call


def test_a_folded_filter_that_is_packed_in_the_browser(wasm):
    # Few distinct values travel as a palette, so the page has to fold them itself.
    filter = tf.variable(tf.round(normal(3, 3, 64, 3) * 8) / 64)
    calls = [
        Call("one", convolution(3, 8, 1), [normal(2, 5, 7, 8)]),
        Call("three", lambda x: tf.conv2d(x, filter, 2, "same"), [normal(1, 9, 9, 64)]),
    ]
    wasm.check(calls)


def test_a_chain_of_residual_blocks(wasm):
    taps, mix = tf.variable(normal(3, 3, 24, 1) / 4), convolution(1, 24, 24)

    def blocks(x):
        for _ in range(3):
            x = tf.relu(x + mix(tf.depthwise_conv2d(x, taps, 1, "same")))
        return x

    wasm.check([Call("blocks", blocks, [normal(1, 64, 64, 24)])])
