import numpy as np

import tapeflow as tf
from tests.ops.cases import Refusal, cases


def unsigned(rng, shape):
    return rng.integers(0, 256, shape, dtype=np.int32)


def integer_product(x, filter, **attrs):
    inputs = {"x": x, "filter": filter, "lowest": tf.scalar(0, "int32")}
    return tf.run_kernel("IntegerProduct", inputs, {"middle": 128, **attrs})


def integer_convolution(x):
    return integer_product(x, tf.tensor(FILTER), strides=2, pad="valid")


def strided_sums(x):
    seen = np.lib.stride_tricks.sliding_window_view(x, FILTER.shape[:2], (1, 2))
    return np.einsum("nhwirc,rcio->nhwo", seen[:, ::2, ::2], FILTER - 128)


FILTER = unsigned(np.random.default_rng(0), (3, 2, 3, 4))
WHOLE = {"sample": unsigned, "differentiable": False}
CASES = [
    *cases(integer_product, lambda x, w: x @ (w - 128), [[(2, 3, 9), (9, 17)]], **WHOLE),
    *cases(integer_convolution, strided_sums, [[(2, 5, 6, 3)]], **WHOLE),
]
REFUSALS = [
    Refusal(
        lambda: integer_product(tf.ones((2, 3)), tf.ones((4, 5))),
        tf.ShapeError,
        r"cannot multiply matrices of shapes \(2, 3\) and \(4, 5\)",
    )
]
