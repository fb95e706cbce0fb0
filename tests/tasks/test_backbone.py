import numpy as np
import pytest

import tapeflow as tf
from tapeflow import layers
from tapeflow.tasks.images.preprocessing import image_recipe
from tapeflow.tasks.retraining.backbone import cut_backbone
from tests.support import assert_close


def conv(filters=6, size=3, **options):
    return layers.Conv2D(filters, size, **{"activation": "relu", **options})


def pool():
    return layers.GlobalAveragePooling2D()


def dense(units, activation=None):
    return layers.Dense(units, activation)


# The layers up to the features, the layers after them, and the axes to average.
SPLITS = {
    "dense": lambda: ([conv(), pool()], [dense(3, "softmax")], ()),
    "logits": lambda: ([conv(), layers.Flatten()], [dense(3)], ()),
    "hidden layers": lambda: (
        [conv(), pool()],
        [dense(5, "relu"), layers.Dropout(0.5), dense(4, "relu"), dense(1, "sigmoid")],
        (),
    ),
    "no convolution": lambda: ([layers.Flatten(), dense(5, "relu")], [dense(3, "softmax")], ()),
    "1x1 on an image": lambda: ([conv()], [conv(3, 1), pool(), layers.Softmax()], (1, 2)),
    "1x1 after a pool": lambda: (
        [conv(), layers.AveragePooling2D(6)],
        [conv(3, 1, activation=None), layers.Flatten()],
        (1, 2),
    ),
    "no classifier": lambda: ([conv(), conv(7, 1)], [], (1, 2)),
    "no classifier, pooled": lambda: ([conv(), conv(7, 1), pool()], [], ()),
}


def cut(model, end=None):
    return cut_backbone(model, image_recipe(model), end)


def as_graph(model, folder):
    model.save(folder, format="graph")
    return tf.load_model(folder)


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("kind", ["layers", "graph"])
def test_the_features_are_what_feeds_the_classifier(name, kind, rng, tmp_path):
    body, head, axes = SPLITS[name]()
    model = tf.Sequential([tf.Input((8, 8, 3)), *body, *head])
    x = rng.random((2, 8, 8, 3), np.float32)
    expected = tf.Model(model.inputs, body[-1].output).predict(x).numpy().mean(axes)
    backbone = cut(as_graph(model, tmp_path) if kind == "graph" else model)
    assert_close(backbone.model.predict(x), expected, atol=1e-5)


def test_channels_that_come_first_are_not_averaged(rng):
    first = {"data_format": "channels_first"}
    body = [conv(activation=None, **first), layers.ReLU()]
    head = [conv(2, 1, activation=None, **first), layers.GlobalMaxPooling2D(**first)]
    model = tf.Sequential([tf.Input((3, 9, 9)), *body, *head])
    x = rng.random((2, 3, 9, 9), np.float32)
    assert_close(cut(model).model.predict(x), body[1](body[0](x)).numpy().mean((2, 3)))


def test_a_name_reaches_into_nested_models_and_new_names_do_not_clash(rng):
    inner = tf.Sequential([tf.Input((8, 8, 3)), conv(name="features"), conv(4), pool()], name="net")
    model = tf.Sequential([inner, dense(2)])
    backbone, x = cut(model, "features"), rng.random((2, 8, 8, 3), np.float32)
    assert backbone.is_pooled
    assert_close(backbone.model.predict(x), inner.layers[0](x).numpy().mean((1, 2)))
    assert backbone.model.layers[-1].name == "new_features"
    assert_close(cut(model, "net").model.predict(x), inner.predict(x))
    with pytest.raises(ValueError, match=r"named 'feetures'\. Did you mean 'features'"):
        cut(model, "feetures")


def test_of_several_outputs_the_classifiers_is_followed():
    start = tf.Input((8, 8, 3))
    image = conv(name="image")(start)
    pooled = layers.GlobalAveragePooling2D(name="pooled")(image)
    assert cut(tf.Model(start, [image, dense(2, "softmax")(pooled)])).end == "pooled"
    with pytest.raises(ValueError, match="2 outputs and none is a classifier's"):
        cut(tf.Model(start, [image, pooled]))
