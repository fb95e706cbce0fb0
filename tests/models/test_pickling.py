"""A pickled model gives the same answers in another process."""

import pickle

import numpy as np
import pytest
from ray import cloudpickle

import tapeflow as tf
from tapeflow.train.factories import OPTIMIZERS
from tapeflow.train.losses import LOSSES
from tests.examples import as_list, branched, chain, inputs_for, with_random_weights
from tests.formats.test_keras import EXPORTS, KERAS, assert_matches_keras
from tests.graphdef.builder import Builder
from tests.graphdef.flow import repeat_in_while
from tests.support import assert_close, run_python
from tests.tfjs.every_layer import examples

LABELS = ["cat", "chat noir", "猫"]
METADATA = {"imageSize": 9, "nested": {"range": [-1, 1]}}
ANSWER = """
    import pickle
    from pathlib import Path

    answers = []
    for content, inputs in pickle.loads(Path("jobs").read_bytes()):
        model = pickle.loads(content)
        outputs = [model.predict(inputs) for _ in range(3)]
        answers.append((outputs, model.labels, model._metadata))
    Path("answers").write_bytes(pickle.dumps(answers))
"""


def layers_model(make, rng):
    model = with_random_weights(make(), rng)
    return model, inputs_for(model, rng)


def graph_model(rng):
    g = Builder()
    hidden = g.node("Relu", g.node("MatMul", g.input("x"), np.float32(rng.normal(size=(4, 3)))))
    looped = repeat_in_while(g, "loop", 3, hidden, lambda f, x, i: f.node("Sin", x))
    return g.model(looped), [np.float32(rng.normal(size=(2, 4)))]


def copied(model):
    return pickle.loads(pickle.dumps(model))


def test_models_answer_alike_in_another_process_before_and_after_compiling(rng, tmp_path):
    jobs, expected = [], []
    for model, inputs in (layers_model(chain, rng), layers_model(branched, rng), graph_model(rng)):
        model.labels, model._metadata = LABELS, METADATA
        contents = [pickle.dumps(model), cloudpickle.dumps(model)]
        outputs = [model.predict(inputs) for _ in range(3)]
        contents += [pickle.dumps(model), cloudpickle.dumps(model)]
        jobs += [(content, inputs) for content in contents]
        expected += [outputs] * len(contents)
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    run_python(ANSWER, cwd=tmp_path)
    answers = pickle.loads((tmp_path / "answers").read_bytes())
    for (outputs, labels, metadata), wanted in zip(answers, expected, strict=True):
        assert_close(outputs, wanted, rtol=0, atol=0)
        assert (labels, metadata) == (LABELS, METADATA)


def test_every_layer_pickles(rng):
    tf.set_backend("cpu")
    for _, model, inputs in examples(rng):
        assert_close(as_list(copied(model).predict(inputs)), as_list(model.predict(inputs)))


@pytest.mark.parametrize("name", EXPORTS)
def test_a_keras_export_pickles(name):
    tf.set_backend("cpu")
    assert_matches_keras(copied(tf.load_model(KERAS / name)), name)


def test_a_copy_has_weights_of_its_own(rng):
    model, inputs = layers_model(chain, rng)
    before = [model.predict(inputs) for _ in range(3)][-1]
    copy = with_random_weights(copied(model), rng)
    assert not np.allclose(copy.predict(inputs).numpy(), before.numpy())
    assert_close(model.predict(inputs), before, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_copy_goes_on_training_as_the_original_does(optimizer, rng):
    tf.set_backend("cpu")
    x, y = rng.normal(size=(8, 3)), rng.uniform(size=(8, 2))
    model = tf.Sequential([tf.Input((3,)), tf.layers.Dense(2, activation="sigmoid")])
    losses = [name for name in LOSSES if not name.startswith("sparse")]
    model.compile(optimizer, "mse", metrics=["accuracy", *losses])
    model.fit(x, y, epochs=3, verbose=0)
    copy = copied(model)
    for each in (model, copy):
        each.fit(x, y, epochs=2, shuffle=False, verbose=0)
    assert_close(copy.get_weights(), model.get_weights())
