"""Kernels that for float32 are one of NumPy's functions, to which a small call goes."""

import numpy as np

from tapeflow.backends.cpu import arithmetic, logic, unary
from tapeflow.core.small_calls import float32_ufuncs

float32_ufuncs |= {
    arithmetic.add: np.add,
    arithmetic.sub: np.subtract,
    arithmetic.multiply: np.multiply,
    arithmetic.real_div: np.divide,
    arithmetic.minimum: np.minimum,
    arithmetic.maximum: np.maximum,
    logic.equal: np.equal,
    logic.less: np.less,
    logic.less_equal: np.less_equal,
    logic.greater: np.greater,
    logic.greater_equal: np.greater_equal,
    unary.neg: np.negative,
    unary.exp: np.exp,
    unary.log: np.log,
    unary.sqrt: np.sqrt,
    unary.square: np.square,
    unary.sin: np.sin,
    unary.cos: np.cos,
    unary.tanh: np.tanh,
}
