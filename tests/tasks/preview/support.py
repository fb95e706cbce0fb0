"""Small models, pictures and servers for the tests of the preview."""

import io
import threading
from contextlib import contextmanager

import numpy as np
from PIL import Image

import tapeflow as tf
from tapeflow.tasks.images.preprocessing import image_recipe
from tapeflow.tasks.preview.model_files import load_with_files
from tapeflow.tasks.preview.server import listen
from tapeflow.tasks.preview.site import preview_site

LABELS = ["<img src=x onerror=alert(1)>", "</script><b>dog", "&amp;"]


def classifier():
    layers = [tf.layers.Flatten(), tf.layers.Dense(len(LABELS), activation="softmax")]
    model = tf.Sequential([tf.Input((6, 5, 3)), *layers])
    model.labels = LABELS
    return model


def upscaler():
    return tf.Sequential([tf.Input((None, None, 3)), tf.layers.UpSampling2D()])


def random_pixels(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def site_for(location, tfjs=None, **flags):
    model, files = load_with_files(str(location))
    return preview_site(str(location), model, files, image_recipe(model, **flags), tfjs)


@contextmanager
def running(site):
    with listen(site, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
