"""`--to webgpu` on Chromium's software adapter: results, the choice of backend, and faults."""

import json
import os

import numpy as np
import pytest
from typer.testing import CliRunner

import tapeflow as tf
from tapeflow.backends.webgpu import dispatches
from tapeflow.backends.webgpu.image import compile_graph
from tapeflow.backends.webgpu.limits import Limits
from tapeflow.cli.main import app
from tapeflow.formats.web import bundle
from tapeflow.formats.web.gpu_linking import _compact
from tests.ops.test_tables import CASES, tensors
from tests.support import assert_close
from tests.web.judge import Call, in_node, planned
from tests.web.test_interface import floats, ints
from tests.web.test_tables import call_of, cause_of_refusal

ROW_STEP = 1 if "TAPEFLOW_TEST_EXAMPLES" in os.environ else 4
# Each device that the page gets is kept in `devices`, so that a test can lose it.
WATCH = """
    const devices = [];
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (options) {
      devices.push(await requestDevice.call(this, options));
      return devices.at(-1);
    };
    const fetched = [];
    const plainFetch = fetch;
    globalThis.fetch = (address) => {
      fetched.push(address.pathname.split('/').pop());
      return plainFetch(address);
    };
    const add = async (model, ...ids) => (await model.run(tensor(ids))).output.data[0];
"""
# A real memory cannot be filled in a test, so the next report of one is made up.
FILL_MEMORY = """
    const { pushErrorScope, popErrorScope } = GPUDevice.prototype;
    const scopes = [];
    let isFull = true;
    GPUDevice.prototype.pushErrorScope = function (kind) {
      scopes.push(kind);
      pushErrorScope.call(this, kind);
    };
    GPUDevice.prototype.popErrorScope = function () {
      const error = popErrorScope.call(this);
      if (scopes.pop() !== 'out-of-memory' || !isFull) return error;
      return Promise.resolve(new GPUOutOfMemoryError('full'));
    };
"""


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A model whose weights take several files, its folder, and the command's report."""
    layers = [
        *(tf.layers.Conv2D(16, 3, padding="same", activation="relu"), tf.layers.DepthwiseConv2D(3)),
        *(tf.layers.Conv2D(32, 3, padding="same"), tf.layers.GlobalAveragePooling2D()),
        tf.layers.Dense(5, activation="softmax", name="y"),
    ]
    model = tf.Sequential([tf.Input((None, None, 3), name="x"), *layers])
    model.save(saved := tmp_path_factory.mktemp("saved"))
    folder = tmp_path_factory.mktemp("classifier")
    flags = ["--to", "webgpu", "--shape", "2,12,12,3", "--shape", "1,7,9,3", "--json"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "SHARD_BYTES", 10_001)
        result = CliRunner().invoke(app, ["convert", str(saved), str(folder), *flags])
    return model, folder, json.loads(result.stdout)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """The folder of a function that adds the table's values at some ids to its state."""
    total, table = tf.variable([10.0]), tf.variable([1.0, 2.0])

    def function(ids):
        total.assign(total + tf.sum(tf.gather(table, ids)))
        return total * 1

    folder = tmp_path_factory.mktemp("counter")
    tf.export_webgpu(function, folder, ints([0]), shapes=[(1,), (2,)])
    return folder


def test_both_backends_give_pythons_results_from_one_set_of_weights(classifier, webgpu, wasm):
    model, folder, report = classifier
    assert report["format"] == "webgpu"
    assert report["size"]["weight_bytes"] < model.count_params() * 4 + 100
    shapes = [(5, 12, 12, 3), (1, 7, 9, 3), (0, 7, 9, 3), (1, 12, 12, 3), (3, 7, 9, 3)]
    runs = [[floats(*shape)] for shape in shapes]
    expected = [[model(tf.tensor(x))] for (x,) in runs]
    assert_close(webgpu.run(folder, *runs), expected, atol=1e-5)
    assert_close(wasm.run(folder, *runs), expected, atol=1e-5)


def test_a_plain_load_takes_the_gpu_and_names_a_software_adapter(classifier, webgpu):
    script = """
        const shares = [];
        const { backend, adapter, run } = await load({ onProgress: (x) => shares.push(x) });
        const { y } = await run(new ImageData(30, 30));
        return { backend, adapter, shape: y.shape, shares, fetched, warnings };
    """
    found = webgpu.in_page(classifier[1], WATCH + script)
    assert (found["backend"], found["shape"]) == ("webgpu", [1, 5])
    assert found["adapter"]["isSoftware"]
    assert f"{found['adapter']['name']} is a software adapter" in found["warnings"][0]
    assert found["fetched"] == ["model-webgpu.bin", *(f"model-weights-{n}.bin" for n in "123")]
    assert found["shares"] == sorted(found["shares"])
    assert found["shares"][-1] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("delete Navigator.prototype.gpu;", "there is no WebGPU here"),
        ("navigator.gpu.requestAdapter = async () => null;", "WebGPU found no adapter"),
    ],
)
def test_without_an_adapter_it_falls_back_unless_told_not_to(change, cause, counter, webgpu):
    script = """
        const [model, error] = [await load(), await failure(load({ backend: 'webgpu' }))];
        return [model.backend, model.adapter, await add(model, 1), fetched, error];
    """
    *facts, error = webgpu.in_page(counter, WATCH + change + script)
    assert facts == ["wasm", None, 12, ["model-relaxed.wasm", "model-weights-1.bin"]]
    assert f"load: {cause}. Without the option backend" in error


def test_the_backend_is_an_option(counter, webgpu):
    assert webgpu.in_page(counter, "return (await load({ backend: 'wasm' })).backend") == "wasm"
    script = "return Promise.all(given.map((options) => failure(load(options))))"
    errors = in_node(counter, script, [{"backend": "webgl"}, {"backends": 1}, {"threads": 0}])
    assert "backend must be 'webgpu' or 'wasm'" in errors[0]
    assert "'backends' is not one of backend, threads" in errors[1]
    assert "threads must be a whole number" in errors[2]


def test_runs_that_overlap_take_turns_with_the_state(counter, webgpu):
    script = """
        const model = await load();
        const ids = Int32Array.of(0);
        const first = model.run(tensor(ids)).then(({ output }) => output.data[0]);
        ids[0] = 9;
        const seen = [first, add(model, 1, 1), failure(add(model, 0, 9)), add(model, 0)];
        model.reset();
        seen.push(add(model, 1));
        model.dispose();
        return Promise.all([...seen, failure(add(model, 1))]);
    """
    assert webgpu.in_page(counter, WATCH + script) == [
        *(11, 15, "RangeError: run: gather: index 9 is out of range for size 2", 16, 12),
        "Error: run: the model has been disposed of",
    ]


def test_a_lost_device_costs_neither_weights_nor_state(counter, webgpu):
    script = """
        const model = await load();
        const seen = [await add(model, 0)];
        // This one is lost while its results are on their way.
        const { mapAsync } = GPUBuffer.prototype;
        GPUBuffer.prototype.mapAsync = function (...range) {
          queueMicrotask(() => devices[0].destroy());
          return mapAsync.apply(this, range);
        };
        seen.push(await add(model, 1), model.backend, devices.length);
        navigator.gpu.requestAdapter = async () => null;
        devices.at(-1).destroy();
        seen.push(await add(model, 1), model.backend, model.adapter, await add(model, 0));
        return [seen, fetched, warnings.at(-1)];
    """
    seen, fetched, warning = webgpu.in_page(counter, WATCH + script)
    assert seen == [11, 13, "webgpu", 2, 15, "wasm", None, 16]
    assert fetched == ["model-webgpu.bin", "model-weights-1.bin", "model-relaxed.wasm"]
    assert "found no adapter, so the model runs as WebAssembly" in warning


def test_a_full_memory_gives_wasm_or_an_error(counter, webgpu):
    script = """
        const errors = [await failure(load({ backend: 'webgpu' }))];
        const fallen = await load();
        isFull = false;
        const [free, insisting] = [await load(), await load({ backend: 'webgpu' })];
        const seen = [fallen.backend, await add(fallen, 0), await add(insisting, 0)];
        seen.push(await add(free, 0), free.backend);
        isFull = true;
        seen.push(await add(free, 1), free.backend);
        errors.push(await failure(add(insisting, 1)));
        isFull = false;
        return [[...seen, await add(insisting, 1), insisting.backend], [...errors, warnings[0]]];
    """
    seen, messages = webgpu.in_page(counter, WATCH + FILL_MEMORY + script)
    assert seen == ["wasm", 11, 11, 11, "webgpu", 13, "wasm", 13, "webgpu"]
    assert all("the GPU's memory is full" in message for message in messages)


def test_a_stale_file_is_named_and_is_no_cause_to_fall_back(counter, webgpu):
    script = """
        const read = async (name) => new Uint8Array(await (await fetch(name)).arrayBuffer());
        const spoilt = (bad) => async (name) => (await read(name)).fill(0, name === bad ? -1 : 1e9);
        const errors = await Promise.all(given.map((x) => failure(load({ files: spoilt(x) }))));
        return [errors, (await load({ files: read })).backend];
    """
    names = ["model-webgpu.bin", "model-weights-1.bin"]
    errors, backend = webgpu.in_page(counter, script, names)
    assert backend == "webgpu"
    for name, error in zip(names, errors, strict=True):
        assert f"load: {name} is cut short" in error


def test_bools_and_random_numbers(tmp_path, webgpu):
    seen = tf.variable([False, True, False, False, False])

    def function(keep):
        seen.assign(seen | keep)
        return [~seen, tf.random_uniform((99,))]

    masks = np.array([[1, 0, 0, 1, 0], [0, 0, 1, 0, 0]], bool)
    tf.export_webgpu(function, tmp_path, masks[0])
    (unseen, first), (later, second) = webgpu.run(tmp_path, *([keep] for keep in masks))
    assert np.array([unseen, later]).tolist() == [[0, 0, 1, 0, 1], [0, 0, 0, 0, 1]]
    assert abs(first.mean() - 0.5) < 0.15
    assert (first != second).all()


def test_a_call_is_one_submission_and_many_share_a_mapping(tmp_path, webgpu):
    tf.export_webgpu(lambda x: [-x, x[:, :2] > 0], tmp_path, tf.Input((1_500_000,)))
    script = """
        const model = await load();
        const counts = { submit: 0, mapAsync: 0 };
        for (const [{ prototype }, name] of [[GPUQueue, 'submit'], [GPUBuffer, 'mapAsync']]) {
          const plain = prototype[name];
          prototype[name] = function (...given) {
            counts[name]++;
            return plain.apply(this, given);
          };
        }
        const x = new Float32Array(7_500_000).map((_, index) => index);
        const [y, signs] = Object.values(await model.run(tensor(x, 5, 1_500_000)));
        return [counts, y.data.every((value, index) => value === -index), [...signs.data]];
    """
    assert webgpu.in_page(tmp_path, script) == [{"submit": 5, "mapAsync": 2}, True, [0, *[1] * 9]]


def test_sizes_that_depend_on_data(tmp_path, webgpu):
    def function(x):
        return [tf.boolean_mask(x, x[:, 0] > 0).T, tf.boolean_mask(x > 0, x[:, 0] > 0)]

    tf.export_webgpu(function, tmp_path, floats(6, 3))
    runs = [[floats(6, 3)], [-np.ones((6, 3), "f4")]]
    assert_close(webgpu.run(tmp_path, *runs), [function(tf.tensor(x)) for (x,) in runs])


def test_chromium_accepts_the_shaders_of_the_op_tables(webgpu, rng, monkeypatch):
    """Its compiler is stricter than wgpu's, above all about sizes that are written as literals."""
    rows = [(case, tensors(case, rng)) for case in CASES[::ROW_STEP] if case.inputs]
    graphs = [planned([call_of(*row)])[0].graph for row in rows if not cause_of_refusal(*row)]
    shaders = {x for graph in graphs for x in compile_graph(graph, Limits()).shaders}
    monkeypatch.setattr(dispatches, "_SMALLEST_SPECIALISED", 0)
    shaders |= {x for graph in graphs for x in compile_graph(graph, Limits()).shaders}
    assert len(shaders) > 100
    assert webgpu.complaints(list(map(_compact, shaders))) == []


def test_weights_are_widened_from_each_stored_form(webgpu, rng):
    exact, is_kept = rng.normal(size=(40, 33)).astype("f4"), rng.random((40, 33)) < 0.3
    halves = np.append(exact.ravel()[3:], [6e-8, -0.0, 65504]).astype("f2").reshape(exact.shape)
    forms = [exact, halves.astype("f4"), np.round(exact * 8) / 7, (exact * 9).astype("i4")]
    weights = map(tf.variable, [*forms, *(x * is_kept for x in forms), is_kept])

    def look_up(weight):
        return Call(
            weight.dtype, lambda ids: tf.gather(weight, ids), [tf.range(0, 40, 1, "int32")], 0
        )

    webgpu.check(list(map(look_up, weights)))


def looping(n):
    return tf.while_loop(lambda i: i < n, lambda i: i + 2, 0)


@pytest.mark.parametrize(
    ("function", "example", "cause"),
    [
        (tf.linalg.inv, tf.Input((2,), batch_size=2), "there is no shader for float64"),
        (looping, ints(4), "there is no shader for a while_loop"),
        (tf.exp, tf.Input((6000,), batch_size=6000), "can bind only 134,217,728"),
    ],
)
def test_what_no_shader_can_do_is_refused(function, example, cause, tmp_path):
    with pytest.raises(ValueError, match=f"export_webgpu: .*{cause}.* the model to wasm"):
        tf.export_webgpu(function, tmp_path, example)
    assert not any(tmp_path.iterdir())


def test_converting_to_wasm_again_leaves_no_shaders(tmp_path):
    tf.export_webgpu(tf.neg, tmp_path, floats(2))
    tf.export_wasm(tf.neg, tmp_path, floats(2))
    assert not (tmp_path / "model-webgpu.bin").exists()
    assert "gpu" not in (tmp_path / "model.js").read_text().lower()
