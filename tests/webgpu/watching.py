"""A small model, and ways to see what passes between the host and the device."""

import contextlib
from collections import Counter
from unittest import mock

import numpy as np

import tapeflow as tf
from tapeflow.backends.webgpu.device import current_device

X = np.random.default_rng(0).normal(size=(32, 8)).astype("float32")
Y = X[:, :4] * 2 + 1


def small_model():
    """The tests share its shapes, and so its shaders."""
    tf.set_seed(0)
    layers = [tf.layers.Dense(8, activation="relu", input_shape=[8]), tf.layers.Dense(4)]
    model = tf.Sequential(layers)
    model.compile(optimizer=tf.train.momentum(0.05, 0.5), loss="mean_squared_error")
    return model


def fit(model, epochs=1, **options):
    return model.fit(X, Y, epochs=epochs, batch_size=8, shuffle=False, verbose=0, **options)


def weights_on_cpu(epochs):
    before = tf.get_backend()
    tf.set_backend("cpu")
    fit(model := small_model(), epochs)
    tf.set_backend(before)
    return model.get_weights()


@contextlib.contextmanager
def counting():
    """Count the device's calls of `submit`, `write`, `read`, `wait` and `command`."""
    device, counts = current_device(), Counter()

    def counted(name, method):
        def call(*arguments):
            counts[name] += 1
            return method(*arguments)

        return call

    names = ("submit", "write", "read", "wait", "command")
    with mock.patch.multiple(device, **{x: counted(x, getattr(device, x)) for x in names}):
        yield counts


def transfers(function):
    kernels = tf.profile(function).kernels
    return [(x.name, x.bytes_added) for x in kernels if x.name in ("Upload", "Download")]


def lose_device():
    current_device().raw.destroy()
