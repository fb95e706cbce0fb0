"""Fitting a dense softmax layer to fixed features.

The problem is convex, so L-BFGS solves it with no learning rate, and no epoch has to be chosen.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from tapeflow.core.dtypes import Array

# Against the sum of the samples' losses, for features whose variances add up to 1.
_PENALTY = 0.02
_MOST_STEPS = 200
_REMEMBERED_STEPS = 10
# Stop once the gradient is this share of the first one.
_TOLERANCE = 1e-3


def fit_softmax(features: Array, targets: Array, class_weights: Array) -> tuple[Array, Array]:
    """Return a kernel and a bias. Scaling or shifting all features leaves the predictions alike."""
    mean, scale = _standardization(features)
    x = features - mean
    x *= scale
    weights = class_weights[targets][:, None]
    wanted = targets[:, None] == np.arange(len(class_weights))
    # The bias is stored as a last row, scaled like one feature so that both converge alike.
    unit = x.shape[1] ** -0.5

    def loss_and_gradient(rows: Array) -> tuple[float, Array]:
        kernel = rows[:-1]
        logits = x @ kernel.astype(np.float32) + rows[-1] * unit
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        errors = (np.exp(logits) - wanted) * weights
        loss = _PENALTY / 2 * np.square(kernel).sum() - (logits * weights)[wanted].sum()
        of_kernel = x.T @ errors.astype(np.float32) + _PENALTY * kernel
        return loss, np.vstack([of_kernel, errors.sum(0) * unit])

    rows = _minimize(loss_and_gradient, np.zeros((x.shape[1] + 1, len(class_weights))))
    kernel = rows[:-1] * scale[:, None]
    return kernel.astype(np.float32), (rows[-1] * unit - mean @ kernel).astype(np.float32)


def _standardization(features: Array) -> tuple[Array, Array]:
    variance = features.var(0, dtype=np.float64)
    # The mean variance is a floor, or a feature that is nearly always 0 would become loud noise.
    floored = variance + variance.mean()
    scale = (floored * (variance / floored).sum()) ** -0.5
    return features.mean(0, dtype=np.float64).astype(np.float32), scale


def _minimize(function: Callable[[Array], tuple[float, Array]], point: Array) -> Array:
    value, gradient = function(point)
    small = _TOLERANCE * np.linalg.norm(gradient)
    history: deque[tuple[Array, Array]] = deque(maxlen=_REMEMBERED_STEPS)
    for _ in range(_MOST_STEPS):
        if np.linalg.norm(gradient) <= small:
            break
        step = -_over_curvature(gradient, history)
        for _ in range(40):
            next_value, next_gradient = function(point + step)
            if next_value <= value + 1e-4 * (gradient * step).sum():
                break
            step /= 2
        else:
            # Rounding hides any further gain.
            break
        if (step * (change := next_gradient - gradient)).sum() > 0:
            history.append((step, change))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _over_curvature(gradient: Array, history: deque[tuple[Array, Array]]) -> Array:
    """Apply the inverse Hessian that the steps, and the gradient's changes over them, imply."""
    if not history:
        return np.asarray(gradient / np.linalg.norm(gradient))
    result, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append((step * result).sum() / (step * change).sum())
        result -= shares[-1] * change
    step, change = history[-1]
    result *= (step * change).sum() / (change * change).sum()
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - (change * result).sum() / (step * change).sum()) * step
    return result
