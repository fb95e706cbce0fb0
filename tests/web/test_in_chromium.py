"""A compiled model in a real page, under a policy that allows no `eval` and no blob scripts."""

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.tasks.images.preprocessing import ImageRecipe
from tests.support import assert_close
from tests.web.pages import serving
from tests.web.test_pictures import noise, write_identity

RECIPE = ImageRecipe((24, 20), "crop", (0, 255))
PICTURE = noise(8, 6).resize((128, 96))
X = np.sin(np.arange(4800, dtype=np.float32)).reshape(1, 40, 40, 3)
RUN = """async (address) => {
    const model = await (await import(address)).load({ threads: 2 });
    const data = Float32Array.from({ length: 4800 }, (_, index) => Math.sin(index));
    const seen = new Set();
    for (let call = 0; call < 100; call++) {
      seen.add((await model.run({ data, shape: [1, 40, 40, 3] })).y.data.join());
      if (!call) await new Promise((resolve) => setTimeout(resolve, 300));
    }
    model.dispose();
    return [model.threads, model.relaxedSimd, [...seen].map((x) => x.split(',').map(Number))];
}"""


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """Give the browser, two origins that serve one folder, and the model's result."""
    layers = [
        *(tf.layers.Conv2D(16, 3, activation="relu"), tf.layers.DepthwiseConv2D(3)),
        *(tf.layers.Conv2D(24, 1), tf.layers.Flatten(), tf.layers.Dense(5, name="y")),
    ]
    model, folder = tf.Sequential([tf.Input(X.shape[1:]), *layers]), tmp_path_factory.mktemp("site")
    tf.export_wasm(model, folder / "model")
    write_identity(folder / "identity", RECIPE)
    PICTURE.save(folder / "picture.png")
    (folder / "index.html").write_text("<!doctype html>")
    (folder / "worker.js").write_text(f"({RUN})('./model/model.js').then(postMessage)")
    with serving(folder) as origin, serving(folder) as other:
        yield browser, origin, other, model.predict(X)


@pytest.mark.parametrize(
    ("page", "place", "threads"),
    [
        ("", "page", 1),
        ("?isolated", "page", 2),
        ("?isolated", "worker", 2),
        ("?isolated", "cdn", 1),
    ],
)
def test_a_model_runs_with_and_without_threads(page, place, threads, site):
    browser, origin, other, expected = site
    scripts = {
        "page": f"({RUN})('{origin}/model/model.js')",
        "cdn": f"({RUN})('{other}/model/model.js')",
        "worker": """new Promise((resolve) => {
            new Worker('worker.js', { type: 'module' }).onmessage = ({ data }) => resolve(data);
        })""",
    }
    browser("open", f"{origin}/{page}", 800)
    count, is_relaxed, results = browser("evaluate", scripts[place])
    assert (count, is_relaxed) == (threads, True)
    assert_close(np.array(results), expected.numpy(), atol=1e-4)
    assert browser("faults") == []


def test_an_image_a_canvas_and_a_video_are_taken_as_they_are(site):
    browser, origin, other, _ = site
    script = """async (other) => {
        const model = await (await import('/identity/model.js')).load();
        const imageAt = (src) => Object.assign(new Image(), { src, width: 10, height: 10 });
        const [image, foreign] = [imageAt('picture.png'), imageAt(`${other}/picture.png`)];
        const video = Object.assign(document.createElement('video'), { muted: true });
        const errors = [await model.run(video).catch(String)];
        await Promise.all([image.decode(), foreign.decode()]);
        errors.push(await model.run(foreign).catch(String));
        const canvas = Object.assign(document.createElement('canvas'), { width: 128, height: 96 });
        const context = canvas.getContext('2d');
        video.srcObject = canvas.captureStream();
        context.drawImage(image, 0, 0);
        await video.play();
        const bitmap = await createImageBitmap(image);
        const frame = new VideoFrame(bitmap, { timestamp: 0 });
        const samples = [];
        const pixels = context.getImageData(0, 0, 128, 96);
        for (const x of [image, canvas, pixels, bitmap, frame, video]) {
          samples.push([...(await model.run(x)).y.data]);
        }
        return [errors, samples];
    }"""
    browser("open", f"{origin}/", 800)
    (unready, tainted), samples = browser("evaluate", f"({script})('{other}')")
    assert "has no pixels yet" in unready
    assert "the picture cannot be read" in tainted
    assert np.abs(np.array(samples) - RECIPE.sample(PICTURE).ravel()).max() <= 1
