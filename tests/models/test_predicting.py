import copy

import numpy as np
import pytest

import tapeflow as tf
from tapeflow import layers
from tapeflow.backends.native import eager
from tapeflow.core.context import one_off
from tests.examples import as_list, branched, chain, inputs_for
from tests.support import assert_close


@pytest.mark.parametrize("make", [chain, branched])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_batches_join_up_to_the_inferred_shapes(make, count, rng):
    model = make()
    x = inputs_for(model, rng, count)
    outputs = as_list(model.predict(x, batch_size=3))
    assert [y.shape for y in outputs] == [(count, *y.shape[1:]) for y in model.outputs]
    assert_close(outputs, as_list(model([tf.tensor(item) for item in x])), atol=1e-5)


def test_a_shape_is_compiled_when_it_comes_again():
    runs = []

    class Counting(layers.Layer):
        def compute_output_shape(self, input_shape):
            return input_shape

        def call(self, inputs, training=False):
            runs.append(len(inputs))
            return inputs * 2

    model = tf.Sequential([Counting()])
    assert [model.predict([[n]]).item() for n in range(5)] == [0, 2, 4, 6, 8]
    assert runs == [1, 1]


def test_compiled_predictions_follow_weights_layers_and_copies():
    model = tf.Sequential([tf.Input((2,)), layers.Dense(2, kernel_initializer="ones")])

    def answers(net):
        return {net.predict([[1, 2]]).tolist()[0][0] for _ in range(3)}

    assert answers(model) == {3}
    twin = copy.deepcopy(model)
    model.set_weights([np.full((2, 2), 3), [1, 1]])
    assert (answers(model), answers(twin)) == ({10}, {3})
    model.add(layers.ReLU(4))
    assert answers(model) == {4}


def test_inputs_go_by_name_and_errors_name_them(rng):
    model = branched()
    image, extra = inputs_for(model, rng)
    assert_close(model.predict({"extra": extra, "image": image}), model.predict([image, extra]))
    with pytest.raises(tf.ShapeError, match=r"input 'image' must have shape .* x\[None\]"):
        model.predict([image[0], extra])
    with pytest.raises(tf.DTypeError, match="input 'extra' must be float32, got string"):
        model.predict([image, extra.astype(str)])


def test_gradients_flow_through_predict():
    model = tf.Sequential([tf.Input((2,)), layers.Dense(3, kernel_initializer="ones")])
    assert_close(
        tf.grad(lambda x: model.predict(x, batch_size=2))(tf.ones((5, 2))), np.full((5, 2), 3)
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.Dense(0, name="head"), "head: units must be at least 1"),
        (lambda: layers.Dense(1, "rellu"), "unknown activation 'rellu'"),
        (lambda: layers.Conv2D(1, 3, name="c")(tf.Input((5,))), r"c: needs \(batch, height"),
        (lambda: layers.MaxPooling2D(3)(tf.Input((2, 2, 1))), "does not fit"),
        (lambda: layers.Add()([tf.Input((2,)), tf.Input((3,))]), "cannot add"),
        (lambda: tf.Model(tf.Input((1,)), tf.Input((1,), name="other")), "need 'other'"),
        (
            lambda: tf.Sequential([tf.Input((1,)), *(layers.ReLU(name="a") for _ in "12")]),
            "named 'a'",
        ),
    ],
)
def test_a_model_that_cannot_work_is_refused_as_it_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_an_integer_input_drops_no_fraction():
    model = tf.Sequential([tf.Input((2,), dtype="int32", name="ids"), layers.Embedding(4, 2)])
    assert model.predict([[1, 2]]).shape == (1, 2, 2)
    with pytest.raises(tf.DTypeError, match=r"input 'ids' must be int32, but holds 1\.5"):
        model.predict([[1.5, 2]])


def test_a_graph_model_predicts_in_batches_and_on_datasets(rng, tmp_path):
    tf.export(lambda x: x * 2, tf.Input((3,)), tmp_path)
    model, x = tf.load_model(tmp_path), rng.normal(size=(5, 3))
    assert_close(model.predict(x, batch_size=2), x * 2)
    assert_close(model.predict(tf.data.array([(row, 0) for row in x]).batch(2)), x * 2)


def test_small_images_of_many_sizes_make_no_plans_and_give_what_cpu_gives(rng):
    layers = [tf.layers.Conv2D(4, 3, padding="same"), tf.layers.MaxPooling2D(2)]
    model = tf.Sequential([tf.Input((None, None, 3)), *layers, tf.layers.DepthwiseConv2D(3)])
    images = [rng.normal(size=(1, size, size + 1, 3)) for size in range(8, 20)]
    eager.plan_for.cache_clear()
    found = [model.predict(image) for image in images]
    assert eager.plan_for.cache_info().currsize == 0
    model.predict(np.zeros((1, 400, 400, 3)))
    assert eager.plan_for.cache_info().currsize > 0
    tf.set_backend("cpu")
    assert_close(found, [model.predict(image) for image in images])


@pytest.mark.parametrize("pad", ["same", "valid", 2, [(0, 0), (3, 0), (0, 1), (0, 0)]], ids=str)
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), ((3, 2), 1), (1, 2)], ids=str)
@pytest.mark.parametrize("convolve", [tf.conv2d, tf.depthwise_conv2d])
@pytest.mark.parametrize("cost", [0, 10**9], ids=["planned", "numpy"])
def test_a_one_off_convolution_gets_its_border_right(
    convolve, strides, dilations, pad, cost, rng, monkeypatch
):
    monkeypatch.setattr("tapeflow.backends.native.one_off._COST_OF_A_PLAN", cost)
    x, filter = rng.normal(size=(2, 19, 21, 3)), rng.normal(size=(3, 2, 3, 2))
    with one_off():
        found = convolve(x, filter, strides, pad, dilations=dilations)
    tf.set_backend("cpu")
    assert_close(found, convolve(x, filter, strides, pad, dilations=dilations), atol=1e-5)
