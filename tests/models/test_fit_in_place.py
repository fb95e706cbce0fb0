"""`fit` updates large weights in place, and can still undo each step that it should."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow import layers
from tapeflow.compiler import plan, postponing
from tapeflow.models import loops
from tests.support import assert_close

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((24, 19), np.float32), RNG.standard_normal((24, 17), np.float32)


@pytest.fixture(autouse=True)
def _small_models_too(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_COPIED", 64)
    monkeypatch.setattr(plan, "_SMALLEST_PROVED", 0)
    monkeypatch.setattr(postponing, "_SMALLEST_POSTPONED", 64)
    monkeypatch.setattr(loops, "_MOST_EAGER_WEIGHTS", 0)
    monkeypatch.setattr("tapeflow.backends.native.recycling._LARGEST_RECYCLED", 256)
    tf.set_backend("native")


class Places(tf.callbacks.Callback):
    """Notes where the first weight lies after each step. It may hold its values too."""

    def __init__(self, holds=False):
        self.found, self.holds, self.held = [], holds, None

    def on_batch_end(self, batch, logs=None):
        self.found.append(self.model.weights[0]._array().ctypes.data)
        self.held = self.holds and list(map(tf.clone, state(self.model)))


class OwnStep(tf.Model):
    def train_step(self, data):
        return super().train_step(data)


def dense(optimizer, loss="mse", kind=tf.Model, **options):
    tf.set_seed(0)
    x = tf.Input((19,))
    model = kind(x, layers.Dense(17, use_bias=False, **options)(x))
    model.compile(optimizer, loss)
    return model


def state(model):
    return [*model.weights, *model.optimizer._state(model.weights)]


def values(model):
    return [variable.numpy() for variable in state(model)]


def fit(model, x=X, y=Y, **options):
    model.fit(x, y, batch_size=4, shuffle=False, verbose=0, **options)


OPTIMIZERS = {
    **{name: lambda name=name: name for name in ("sgd", "adagrad", "adadelta", "adamw", "adamax")},
    "centered": lambda: tf.train.rmsprop(0.01, momentum=0.5, centered=True),
    "clipped": lambda: tf.train.adam(0.01, clip_value=0.1, global_clip_norm=0.1),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_each_optimizer_works_in_place_to_the_same_bits(optimizer):
    models, places = [dense(optimizer()), dense(optimizer())], [Places(), Places(holds=True)]
    for model, callback in zip(models, places, strict=True):
        fit(model, epochs=2, callbacks=callback)
    assert [len(set(callback.found)) == 1 for callback in places] == [True, False]
    assert_close(*map(values, models), rtol=0, atol=0)


def distance(y_true, y_pred):
    """Its gradient is NaN where the two are equal."""
    return tf.sqrt(tf.square(y_pred - y_true))


def steep(y_true, y_pred):
    return y_pred * y_true


def spoiled(array, value):
    changed = array.copy()
    changed[13] = value
    return changed


FAULTS = {
    "loss": (lambda: "adam", "mse", spoiled(X, np.nan), Y),
    "gradient": (lambda: "adam", distance, spoiled(X, 0), spoiled(Y, 0)),
    "overflow in the update": (lambda: tf.train.sgd(1e12), steep, X, spoiled(Y, 1e30)),
    "overflow in the square": (lambda: "adadelta", steep, X, spoiled(Y, 1e30)),
}


@pytest.mark.parametrize("kind", [tf.Model, OwnStep])
@pytest.mark.parametrize(("optimizer", "loss", "x", "y"), FAULTS.values(), ids=FAULTS)
def test_a_bad_step_after_steps_in_place_is_undone(optimizer, loss, x, y, kind, monkeypatch):
    def outcome():
        model, places = dense(optimizer(), loss, kind), Places()
        try:
            fit(model, x, y, callbacks=places)
        except ValueError as error:
            return str(error), values(model), len(set(places.found[:3]))
        return None, values(model), len(set(places.found[:3]))

    error, left, places = outcome()
    monkeypatch.setattr(loops._Undo, "let_go", lambda *_: None)
    expected_error, expected, _ = outcome()
    assert (error, places) == (expected_error, 1)
    assert_close(left, expected, rtol=0, atol=0)
    assert np.isfinite(left[0]).all()


def test_zero_over_zero_in_the_rule_is_undone():
    model, x = dense(tf.train.adam(epsilon=0)), X.copy()
    x[:, 3], before = 0, values(model)
    with pytest.raises(ValueError, match="undone"):
        fit(model, x)
    assert_close(values(model), before, rtol=0, atol=0)


def test_a_constraint_that_gives_nan_is_undone():
    model = dense(tf.train.sgd(0.1), kernel_constraint=lambda w: w + 0 * tf.log(50 - w))
    with pytest.raises(ValueError, match="undone"):
        fit(model, X, spoiled(Y, 1e5))
    assert (np.isfinite(model.weights[0]).all(), model.optimizer.iterations) == (True, 3)


def test_state_that_a_callback_assigns_is_measured_anew():
    class Spoil(tf.callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            if batch == 2:
                state(self.model)[-1].assign(-tf.ones((19, 17)))

    model = dense("adam")
    with pytest.raises(ValueError, match="undone"):
        fit(model, callbacks=Spoil())
    assert (np.isfinite(model.weights[0]).all(), model.optimizer.iterations) == (True, 3)


def test_an_own_step_with_a_bad_label_is_undone():
    model = dense("sgd", "binary_crossentropy", OwnStep, activation="sigmoid")
    with pytest.raises(ValueError, match="label 2"):
        fit(model, X, spoiled(np.zeros_like(Y), 2))
    assert model.optimizer.iterations == 3


def test_best_weights_that_a_callback_keeps_do_not_change():
    class Keep(tf.callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            kept.append((self.model.get_weights()[0], self.model.weights[0].numpy()))

    kept = []
    fit(dense("adam"), callbacks=Keep())
    assert all(np.array_equal(*pair) for pair in kept)


@pytest.mark.parametrize("reads", [False, True], ids=["compiled", "falls back"])
@pytest.mark.filterwarnings("ignore::tapeflow.JitFallbackWarning")
def test_a_first_call_that_postpones_its_updates_takes_one_step(reads):
    def take_step(wrap):
        w, optimizer, seen = tf.variable(X), tf.train.adam(0.1), []

        def step():
            gradients = optimizer.compute_gradients(lambda: (w * w).sum()).grads
            optimizer.apply_gradients(gradients)
            seen.append(w.numpy() if reads else 0)
            return gradients[w] * 2

        return wrap(step)(), w, *optimizer._state([w]), *seen

    assert_close(take_step(tf.jit), take_step(lambda step: step))
