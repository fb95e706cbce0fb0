"""Chromium is stricter than wgpu about barriers, and these shaders have them in loops."""

import numpy as np

import tapeflow as tf
from tests.web.judge import Call


def test_scans_sorts_and_scatters(webgpu, rng):
    x = tf.tensor(rng.integers(-9, 10, (2, 4500)).astype(np.float32))
    ids = tf.tensor(rng.integers(0, 7, 2250).astype(np.int32))
    webgpu.check(
        [
            Call("cumsum", lambda x: tf.cumsum(x, 1), [x]),
            Call("topk", lambda x: tuple(tf.topk(x, 50)), [x]),
            Call("sums", lambda x, i: tf.unsorted_segment_sum(x.reshape((-1, 4)), i, 9), [x, ids]),
        ]
    )


def test_a_detectors_boxes(webgpu, rng):
    corners = rng.integers(0, 12, (2200, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 6, corners.shape)]).astype(np.float32)
    inputs = [tf.tensor(boxes), tf.tensor(rng.random(len(boxes), np.float32))]

    def soft(boxes, scores):
        return tuple(tf.image.non_max_suppression_with_score(boxes, scores, 20, 0.6, 0.1, 0.5))

    def hard(boxes, scores):
        return tf.image.non_max_suppression(boxes, scores, 2200, 0.2)

    webgpu.check([Call("hard", hard, inputs), Call("soft", soft, inputs)])
