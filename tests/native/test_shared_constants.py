"""Plans hold one copy of a weight between them."""

import tracemalloc

import numpy as np

import tapeflow as tf
from tapeflow.backends.native.weights import shared_copy
from tests.support import assert_close


def test_plans_for_other_lengths_share_their_weights():
    rng = np.random.default_rng(0)
    table = tf.variable(rng.random((4096, 512), np.float32))
    kernel = tf.variable(rng.random((512, 512), np.float32))
    embed = tf.jit(lambda ids: tf.matmul(tf.gather(table, ids), kernel, transpose_b=True))

    def run(length):
        for _ in range(2):
            found = embed(np.arange(length))
        assert_close(found, table.numpy()[:length] @ kernel.numpy().T, rtol=1e-4)

    run(32)
    tracemalloc.start()
    try:
        for length in range(40, 104, 8):
            run(length)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        held = sum(x.size for x in tracemalloc.take_snapshot().filter_traces([arrays]).traces)
    finally:
        tracemalloc.stop()
    # Panels come in a few widths.
    assert held < 3 * kernel.numpy().nbytes
    kernel.assign(kernel * 2)
    run(32)


def test_only_the_same_bits_are_shared():
    zeros = np.zeros(50_000, np.float32)
    other = zeros.copy()
    other[1] = -0.0
    first, same, different = (shared_copy(x, False) for x in (zeros, zeros.copy(), other))
    assert first[1] == same[1] != different[1]
    assert different[0].tobytes() == other.tobytes()
