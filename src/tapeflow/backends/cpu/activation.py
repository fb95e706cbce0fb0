"""Kernels for activation functions."""

import numpy as np

from tapeflow.backends.cpu.conversion import alike, as_float, as_number, convert, numbers_alike
from tapeflow.core.dtypes import DTYPE_NAMES, FLOAT32, Array, Computed
from tapeflow.core.kernel_registry import kernel
from tapeflow.kernels.activation import DEFAULT_LEAK, SELU_ALPHA, SELU_SCALE

# NumPy takes as long to convert a Python number as to do a small op.
_ZERO, _ONE = np.array(0, np.float32), np.array(1, np.float32)


@kernel("Relu")
def relu(x: Array) -> Computed:
    return np.maximum(x, _ZERO) if x.dtype.kind == "f" else np.maximum(as_number(x), 0)


@kernel("ReluGrad")
def relu_grad(dy: Array, y: Array) -> Computed:
    return np.where(y > _ZERO, as_float(dy), _ZERO)


@kernel("Relu6")
def relu6(x: Array) -> Computed:
    return np.clip(as_number(x), 0, 6)


@kernel("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float | None = None) -> Computed:
    x = as_float(x)
    return prelu(x, np.array(DEFAULT_LEAK if alpha is None else alpha, x.dtype))


@kernel("Prelu")
def prelu(x: Array, alpha: Array) -> Computed:
    x, alpha = alike(as_float(x), alpha)
    return np.where(x < 0, x * alpha, x)


@kernel("Elu")
def elu(x: Array) -> Computed:
    x = as_float(x)
    return np.where(x < 0, np.expm1(x), x)


@kernel("EluGrad")
def elu_grad(dy: Array, y: Array) -> Computed:
    dy, y = alike(as_float(dy), y)
    return dy * (np.minimum(y, 0) + 1)


@kernel("Selu")
def selu(x: Array) -> Computed:
    x = as_float(x)
    return np.where(x < 0, np.expm1(x) * SELU_ALPHA, x) * SELU_SCALE


@kernel("Softplus")
def softplus(x: Array) -> Computed:
    x = as_float(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@kernel("Sigmoid")
def sigmoid(x: Array) -> Computed:
    return _ONE / (_ONE + np.exp(-as_float(x)))


@kernel("SigmoidGrad")
def sigmoid_grad(dy: Array, y: Array) -> Computed:
    dy, y = numbers_alike(as_float(dy), y)
    return dy * y * (_ONE - y)


@kernel("TanhGrad")
def tanh_grad(dy: Array, y: Array) -> Computed:
    if not (dy.dtype is y.dtype is FLOAT32):
        dy, y = numbers_alike(as_float(dy), y)
    return dy * (_ONE - y * y)


@kernel("ClipByValue")
def clip_by_value(x: Array, *, clip_value_min: float, clip_value_max: float) -> Computed:
    low, high = convert(np.array([clip_value_min, clip_value_max]), DTYPE_NAMES[x.dtype])
    return np.minimum(np.maximum(x, low), high)


@kernel("Softmax")
def softmax(logits: Array, *, dim: int = -1) -> Computed:
    logits = as_float(logits)
    powers = np.exp(logits - np.maximum.reduce(logits, dim, keepdims=True, initial=-np.inf))
    return powers / np.add.reduce(powers, dim, np.float64, keepdims=True).astype(powers.dtype)
