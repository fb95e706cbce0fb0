import pickle

import numpy as np
import pytest
from PIL import Image

import tapeflow as tf
from tapeflow import layers
from tapeflow.tasks.images.preprocessing import ImageRecipe
from tapeflow.tasks.running.scoring import Scorer, Settings
from tapeflow.tasks.running.tiling import ALIGNMENT, Tiling, run_in_tiles
from tests.support import assert_close


def test_a_result_does_not_depend_on_the_files_before_it(rng, tmp_path):
    model = tf.Sequential([tf.Input((8, 8, 3)), layers.Conv2D(8, 3), layers.BatchNormalization()])
    Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(path := tmp_path / "a.png")
    scorer = Scorer(model, Settings(is_compiled=True))
    results = [*scorer.score([path] * 3), *pickle.loads(pickle.dumps(scorer)).score([path])]
    assert len({y.tobytes() for result in results for y in result.outputs.values()}) == 1
    assert tf.get_jit_mode() == "auto"


def test_a_stateful_model_starts_each_file_afresh(tmp_path):
    model = tf.Sequential([tf.Input((2, 1), batch_size=1), layers.SimpleRNN(2, stateful=True)])
    np.save(path := tmp_path / "a.npy", np.ones((3, 2, 1)))
    first, second = ([*r.outputs.values()] for r in Scorer(model, Settings()).score([path] * 2))
    assert first[0].shape == (3, 2)
    assert_close(first, second)


def test_a_graph_is_not_cut_along_an_axis_that_is_no_batch(tmp_path):
    tf.export(lambda x: x - tf.mean(x, 0), tf.Input((2,)), tmp_path / "model")
    np.save(path := tmp_path / "a.npy", x := np.arange(1200.0).reshape(600, 2))
    (result,) = Scorer(tf.load_model(tmp_path / "model"), Settings()).score([path])
    assert_close([*result.outputs.values()], [x - x.mean(0)])


@pytest.mark.parametrize("margin", [16, 32, 96])
@pytest.mark.parametrize("length", [1, 255, 256, 257, 289, 480, 481, 1000, 1537])
def test_tiles_cover_the_picture_with_one_shape(length, margin):
    pixels, boxes = np.arange(length).reshape(-1, 1, 1), []

    def run(box):
        boxes.append(box)
        tile = pixels[box[1] : box[3]].copy()
        tile[: margin * (box[1] > 0)] = tile[len(tile) - margin * (box[3] < length) :] = -1
        return tile

    assert_close(run_in_tiles(run, length, 1, Tiling(1, margin)), pixels)
    assert {top % ALIGNMENT for _, top, _, _ in boxes} == {0}
    (side,) = {bottom - top for _, top, _, bottom in boxes}
    assert (length - side) % ALIGNMENT == 0


def upscaler(x):
    return layers.UpSampling2D()(layers.Conv2D(3, 5, padding="same", activation="relu")(x))


def hourglass(x):
    return layers.UpSampling2D()(layers.Conv2D(3, 3, strides=2, padding="same")(x))


def centred(x):
    return x - layers.GlobalAveragePooling2D(keepdims=True)(x)


@pytest.mark.parametrize(
    ("body", "height", "is_tiled"),
    [(upscaler, 301, True), (hourglass, 302, True), (hourglass, 301, False), (centred, 301, False)],
)
def test_a_large_picture_gives_what_the_whole_would(body, height, is_tiled, rng, tmp_path):
    x = tf.Input((None, None, 3))
    model = tf.Model(x, body(x))
    pixels = rng.integers(0, 256, (height, 502, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.bmp")
    scorer = Scorer(model, Settings(ImageRecipe(None, "stretch", (0, 1))))
    (result,) = scorer.score([path])
    assert_close([*result.outputs.values()], [model.predict(pixels[None] / 255).numpy()], atol=1e-5)
    assert any(scorer._tilings.values()) == is_tiled
