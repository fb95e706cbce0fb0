"""The workloads in tapeflow, on its backend `webgpu`."""

from collections.abc import Callable

import tapeflow as tf
from benchmarks import workloads
from benchmarks.peers.with_tapeflow import cnn_step, mobilenet, resnet18
from benchmarks.workloads import Array

__all__ = ["cnn_step", "mobilenet", "product", "resnet18"]

NAME = "tapeflow on webgpu"
tf.set_backend("webgpu")


def product(threads: int, size: int = workloads.PRODUCT_SIZE) -> Callable[[], Array]:
    """Reading one row waits for the whole product."""
    (a, b), multiply = map(tf.tensor, workloads.product(size)), tf.jit(tf.matmul, strict=True)
    return lambda: multiply(a, b)[-1].numpy()
