"""The workloads in JAX under `jit`. Its threads follow the CPUs that the process is pinned to."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks import workloads

NAME = f"JAX {jax.__version__}"

_convolve = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def adam_step(threads: int) -> Callable[[], float]:
    return _training(workloads.adam_step(), _perceptron)


def wide_adam_step(threads: int) -> Callable[[], float]:
    return _training(workloads.wide_adam_step(), _perceptron)


def _perceptron(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    *hidden, last = workloads.pairs(weights)
    for layer in hidden:
        x = jax.nn.relu(_dense(x, layer))
    return _dense(x, last)


def cnn_step(threads: int) -> Callable[[], float]:
    def logits(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        for kernel, bias in (weights[0:2], weights[2:4]):
            x = _max_pool(jax.nn.relu(_convolve(x, kernel, (1, 1), "SAME") + bias))
        return _dense(jax.nn.relu(_dense(x.reshape(len(x), -1), weights[4:6])), weights[6:])

    return _training(workloads.cnn_step(), logits)


def lstm_step(threads: int) -> Callable[[], float]:
    def logits(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        kernel, recurrent, bias = weights[:3]

        def step(states: tuple, projected: jax.Array) -> tuple[tuple, None]:
            h, c = states
            write, keep, candidate, read = jnp.split(projected + h @ recurrent, 4, -1)
            c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            return (jax.nn.sigmoid(read) * jnp.tanh(c), c), None

        zeros = jnp.zeros((len(x), len(recurrent)))
        (h, _), _ = lax.scan(step, (zeros, zeros), _dense(x.swapaxes(0, 1), (kernel, bias)))
        return _dense(h, weights[3:])

    return _training(workloads.lstm_step(), logits)


def transformer_step(threads: int) -> Callable[[], float]:
    def normalized(x: jax.Array, gamma: jax.Array, beta: jax.Array) -> jax.Array:
        return jax.nn.standardize(x, epsilon=workloads.NORM_EPSILON) * gamma + beta

    def logits(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        norm1, query, key, value, output, norm2, widen, narrow, last = workloads.pairs(weights)
        y = normalized(x, *norm1)
        by_head = (
            _dense(y, projection).reshape(*x.shape[:2], workloads.HEADS, -1)
            for projection in (query, key, value)
        )
        x += _dense(jax.nn.dot_product_attention(*by_head).reshape(x.shape), output)
        x += _dense(jax.nn.gelu(_dense(normalized(x, *norm2), widen), approximate=False), narrow)
        return _dense(x.mean(1), last)

    return _training(workloads.transformer_step(), logits)


def tile_gradient(threads: int) -> Callable[[], jax.Array]:
    x, y = map(jnp.asarray, workloads.tile_gradient())

    @jax.jit
    @jax.grad
    def gradient(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.minimum(jnp.sin(jnp.tile(x, workloads.TILE_REPS)), y).sum()

    return lambda: gradient(x, y).block_until_ready()


def _dense(x: jax.Array, weights: list[jax.Array] | tuple) -> jax.Array:
    kernel, bias = weights
    return (x.reshape(-1, len(kernel)) @ kernel + bias).reshape(*x.shape[:-1], -1)


def _max_pool(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def _training(
    net: workloads.Training, logits: Callable[[list[jax.Array], jax.Array], jax.Array]
) -> Callable[[], float]:
    batches = net.endless_batches(jnp.asarray, jnp.asarray)

    def loss(weights: list[jax.Array], x: jax.Array, labels: jax.Array) -> jax.Array:
        wanted = jax.nn.one_hot(labels, workloads.CLASSES)
        return -(wanted * jax.nn.log_softmax(logits(weights, x))).sum(-1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, x: jax.Array, labels: jax.Array) -> tuple[tuple, jax.Array]:
        weights, means, squares, count = state
        value, gradients = jax.value_and_grad(loss)(weights, x, labels)
        count += 1
        means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients, strict=True)]
        squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, gradients, strict=True)]
        rate, correction = workloads.LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = [
            w - rate * m / (jnp.sqrt(s * correction) + workloads.ADAM_EPSILON)
            for w, m, s in zip(weights, means, squares, strict=True)
        ]
        return (weights, means, squares, count), value

    means, squares = ([jnp.zeros(w.shape) for w in net.weights] for _ in range(2))
    state = ([jnp.array(w) for w in net.weights], means, squares, jnp.zeros(()))

    def step() -> float:
        nonlocal state
        state, value = update(state, *next(batches))
        return float(value)

    return step
