"""The parts of the benchmark that need no peer installed."""

import base64
import io
import json
import sys
import tarfile

import numpy as np
import pytest

from benchmarks import (
    arithmetic,
    fetching,
    files,
    generation,
    gpu,
    manual,
    runtimes,
    serving,
    tfjs,
    turns,
    workloads,
    zoo,
)
from benchmarks.peers import with_tapeflow
from benchmarks.published import MODELS, Published
from benchmarks.report import MEAN, PARTIAL, Row, Table, column, figure, tables_in


@pytest.mark.parametrize(("name", "multiply_adds"), [("mobilenet", 3.0e8), ("resnet18", 1.81e9)])
def test_the_arithmetic_counted_is_that_of_the_net_which_runs(name, multiply_adds):
    counted = getattr(arithmetic, name)()
    assert counted == arithmetic.observed(getattr(with_tapeflow, name)(2))
    assert counted.flops == pytest.approx(2 * multiply_adds, rel=0.01)


def test_a_worker_reports_its_results_and_then_times_each_round():
    with turns.started([turns.python_job("tapeflow", "eager_chain", 1, calls=2)]) as workers:
        (times,) = turns.take_turns(workers, rounds=3, seconds=0)
    expected = with_tapeflow.eager_chain(1)().flatten().tolist()
    assert [output.tolist() for (output,) in workers[0].results] == [expected] * 2
    assert len(times) == 3


def test_a_peers_process_serves_one_workload_after_another():
    def process_id(workload):
        job = turns.python_job("tapeflow", workload, 1, calls=1)._replace(is_peer=True)
        with turns.started([job]) as (worker,):
            return worker._process.pid, worker.results[0][0].size

    try:
        (first, size), (second, other_size) = map(process_id, ("eager_chain", "adam_step"))
    finally:
        turns.end_peers()
    assert (first, size, other_size) == (second, 64, 1)


def test_a_worker_that_dies_is_named():
    job = turns.Job([sys.executable, "-c", "pass"], 1)
    with pytest.raises(SystemExit, match=r"no answer from .* -c pass"), turns.started([job]):
        pass


def test_a_missing_index_and_an_unknown_model_are_explained(tmp_path):
    with pytest.raises(SystemExit, match=r"--zoo: .* has no index\.json"):
        zoo.choose(None, tmp_path)
    with pytest.raises(SystemExit, match=r"irises: not among .*iris"):
        zoo.choose(["irises"], None)


def test_an_input_is_the_same_each_time_and_spans_its_range():
    model = Published("m", "p@1", "model.json", (2, 9, 7, 3), -5, 250, "int32")
    x = model.input()
    assert (x.shape, x.dtype, x.min(), x.max()) == (model.shape, "int32", -5, 250)
    assert np.array_equal(x, model.input())


def script_of(literal):
    return f"!function(f){{module.exports=f()}}({{1:[function(e,a){{a.exports={literal}}},{{}}]}})"


DOCUMENT = {"a": [True, False, None, -0.5, 1000, "b:c!"], "weightsManifest": [{"paths": ["w"]}]}
PACKAGES = {
    "m/net.json": {"m/net.json": json.dumps(DOCUMENT), "m/w": "weights"},
    "m/net.min.js": {
        "m/net.min.js": script_of(
            '{a:[!0,!1,null,-.5,1e3,"b:c!"],weightsManifest:[{paths:["w"]}]}'
        ),
        "m/w.min.js": script_of(f'"{base64.b64encode(b"weights").decode()}"'),
    },
}


@pytest.mark.parametrize("path", PACKAGES)
def test_a_model_is_taken_out_of_its_package_once(path, tmp_path, monkeypatch):
    def pack(package, folder):
        with tarfile.open(tmp_path / "p.tgz", "x:gz") as archive:
            for name, text in PACKAGES[path].items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        return tmp_path / "p.tgz"

    monkeypatch.setattr(fetching, "CACHE", tmp_path)
    monkeypatch.setattr(fetching, "_pack", pack)
    model = Published("m", "@scope/p@1", path, (1,))
    for _again in range(2):
        fetching.fetch([model])
    assert fetching.model_path(model).read_text() == json.dumps(DOCUMENT)
    assert fetching.model_path(model).with_name("w").read_text() == "weights"


@pytest.mark.parametrize(
    ("outputs", "agrees"),
    [
        ([[100.005, 0], [0.01]], True),
        ([[100, 0.02], [0.01]], False),
        ([[100, 0], [0.0101]], False),
        ([[100, np.nan], [0.01]], False),
        ([[100, 0], [0.01, 0.01]], False),
        ([[100, 0]], False),
    ],
)
def test_each_output_must_agree_by_its_own_range(outputs, agrees):
    references = [np.array([100.0, 0.0]), np.array([0.01])]
    assert tfjs.agree(list(map(np.array, outputs)), references, 1e-4) == agrees


def test_counts_on_webgpu_stand_beside_tfjs():
    ours = {"dispatches": 3, "submissions": 2, "uploaded": 1500, "downloaded": 16}
    cells, goal = gpu.counts_row("net", ours, ours | {"dispatches": 5})
    assert cells[:5] == ["net", "0.60", "3 / 5", "2 / 2", "1.50 / 1.50"] and "MISSED" in goal


def test_the_manual_has_a_row_for_each_published_model():
    page = manual.PAGE.read_text(encoding="utf-8")
    assert [model.name for model in MODELS if f"\n| {model.name} " not in page] == []


def page_of(**tables):
    marked = (
        f"<!-- table: {title} -->\n\n" + results_of(title, rows).partition("\n\n")[2]
        for title, rows in tables.items()
    )
    return "Text\n\n" + "\n".join(marked) + "\n| unmarked |\n"


def results_of(title, rows):
    return Table(title, ["Row", "Speed"], [Row(row.split(":")) for row in rows]).markdown()


def test_a_report_replaces_only_the_tables_that_it_has(capsys):
    page = page_of(Times=["a:1", "b:2"], Sizes=["c:3"])
    updated = manual.with_tables(page, "A machine.\n\n" + results_of("Times", ["d:4"]))
    assert updated == page_of(Times=["d:4"], Sizes=["c:3"])
    assert capsys.readouterr().err == "Left as it was: Sizes\n"


def test_a_part_of_a_table_replaces_only_its_own_rows():
    page = page_of(Times=["a:1", ":2", "b:3", ":4", ":5", "c:6"])
    updated = manual.with_tables(page, results_of("Times" + PARTIAL, ["b:7", ":8", "d:9"]))
    assert updated == page_of(Times=["a:1", ":2", "b:7", ":8", "c:6", "d:9"])


def test_a_part_of_a_table_never_outdates_its_mean():
    page = page_of(Times=["a:1", "b:4", f"{MEAN} of 2:2"])
    results = results_of("Times" + PARTIAL, ["a:9", f"{MEAN} of 1:9"])
    assert manual.with_tables(page, results) == page


def test_a_model_is_held_to_its_fastest_peer_that_agrees():
    comparison = runtimes.Comparison()
    comparison.add("a", [2], {"openvino": [1], "onnxruntime": [8], "litert": [9]}, {"openvino"})
    comparison.add("b", [4], {"openvino": [1], "onnxruntime": [8]}, set())
    comparison.add("c", [1], {"litert": [0.1]}, {"litert"})
    (table,) = tables_in(comparison.table().markdown()).values()
    assert column(table, "Speed") == {
        "a": "4.00×",
        "b": "0.25×",
        "c (disagrees)": "0.10×",
        "The weakest: b": "0.25×",
        "Geometric mean of 2": "1.00×",
    }


def test_the_sentences_are_distinct_and_of_many_lengths():
    sentences = serving.real_sentences()
    assert len(set(sentences)) == 1000
    assert len({len(sentence.split()) for sentence in sentences}) > 40


def test_each_generation_continues_the_prompt_with_its_own_cache():
    def predict(inputs):
        ids, mask, positions, *past = inputs
        assert past[0].shape[2] == positions[0, 0] == mask.size - ids.size
        logits = np.eye(50)[(ids + 1) % 50]
        return [logits, *(np.zeros((1, 1, mask.size, 1)) for _ in past)]

    generate, last = (
        generation.from_file(predict),
        workloads.token_ids(generation.PROMPT_TOKENS)[0, -1],
    )
    assert [generate().argmax(), generate().argmax()] == [
        (last + generation.NEW_TOKENS + 1) % 50
    ] * 2


def test_the_encoders_file_computes_what_its_layers_do(tmp_path, monkeypatch):
    net = workloads.encoder()
    small = net._replace(tokens=net.tokens[:, :5], blocks=net.blocks[:2])
    monkeypatch.setattr(workloads, "encoder", lambda: small)
    monkeypatch.setattr(files, "CACHE", tmp_path)
    path, (tokens,) = files.encoder()
    found = with_tapeflow.predictor(2, path)(tokens)
    np.testing.assert_allclose(found.numpy(), with_tapeflow.encoder(2)(), atol=1e-4)


def test_a_file_is_made_anew_only_when_its_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CACHE", tmp_path)
    contents = iter([b"first", b"second"])
    paths = [files.cached("m", source, contents.__next__) for source in (b"a", b"a", b"b")]
    assert [path.read_bytes() for path in paths] == [b"first", b"first", b"second"]


def test_a_table_becomes_markdown_without_its_goals():
    table = Table("Times", ["a", "b", "c"], [Row(list(map(figure, (0.25, 99.99, 1234.5))), "met")])
    assert (
        table.markdown()
        == "## Times\n\n| a | b | c |\n| --- | --- | --- |\n| 0.250 | 100 | 1,234 |\n"
    )
