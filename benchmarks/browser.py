"""Times compiled models in headless Chromium, beside the runtimes that pages use today."""

import base64
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tapeflow as tf
from benchmarks import fetching, files, published, tfjs, turns, workloads
from benchmarks.peers.with_tapeflow import image_model
from benchmarks.report import DISAGREES, MEAN, Row, Table, figure, milliseconds, verdict
from tapeflow.formats.web.bundle import download_bytes

SPEED_TITLE = "Compiled models in Chromium"
_COSTS_TITLE = "Downloads and the first answer in Chromium"
_PEERS = {"tfjs": "TF.js", "onnxruntime": "ONNX Runtime Web", "litert": "LiteRT.js"}
_LEAST_GOAL, _MEAN_GOAL, _THREADS_GOAL, _START_GOAL = 1.1, 1.8, 1.6, 0.5
_MOST_CODE_BYTES = 300_000
_ROUND_SECONDS, _WARM_UP_SECONDS, _STARTS = 0.25, 0.6, 3
_FLAGS = [
    *("--headless", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    # Pages take turns, and each must run as if it were in front.
    "--disable-renderer-backgrounding",
]


class Subject(NamedTuple):
    model: Any
    inputs: list[np.ndarray]
    # The file that its maker published, if there is one.
    source: Path | None = None


def _published(entry: published.Published) -> Subject:
    fetching.fetch([entry])
    return Subject(tf.load_model(path := fetching.model_path(entry)), [entry.input()], path)


def _mobilenet() -> Subject:
    net = workloads.mobilenet()
    return Subject(image_model(net), [net.image])


def _minilm() -> Subject:
    path, inputs = files.minilm()
    return Subject(tf.load_model(path), [x.astype(np.int32) for x in inputs], path)


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "mobilenet-v2": _mobilenet,
    **{x.name: lambda x=x: _published(x) for x in (*published.MODELS, *published.MEDIAPIPE)},
    "minilm": _minilm,
}


class _Timed(NamedTuple):
    """One runtime on one model. The times are by round."""

    seconds: list[float]
    first_answer: float
    agrees: bool


def obstacle() -> str | None:
    return tfjs.obstacle() or (None if shutil.which("chromium") else "it needs Chromium")


def measure(names: list[str], rounds: int) -> list[Table]:
    speeds, costs, counted = [], [], []
    with tempfile.TemporaryDirectory() as scratch, pages(Path(scratch), ["--disable-gpu"]) as act:
        print(f"Chromium {act('', 'version')}", file=sys.stderr)
        for name in names:
            print(f"Timing {name} in Chromium", file=sys.stderr)
            subject, folder = SUBJECTS[name](), Path(scratch, name)
            timed = _time(act, subject, _requests(subject, folder), rounds)
            row, ratio = _speed_row(name, timed)
            speeds.append(row)
            counted += [ratio] if ratio else []
            costs.append(_cost_row(name, subject, folder / "tapeflow", timed))
            shutil.rmtree(folder)
    if counted:
        mean = statistics.geometric_mean(counted)
        cells = [f"{MEAN} of {len(counted)}", f"{mean:.2f}×", *[""] * (len(_PEERS) + 2)]
        speeds.append(Row(cells, verdict(f"{_MEAN_GOAL}×", mean >= _MEAN_GOAL)))
    header = ["Model", "Speed", "tapeflow ms", *(f"{x} ms" for x in _PEERS.values()), "Two threads"]
    sizes = ["Model", "Code kB", "Weights kB", "The source's kB"]
    starts = ["First answer ms", "The quickest peer's ms"]
    return [Table(SPEED_TITLE, header, speeds), Table(_COSTS_TITLE, sizes + starts, costs)]


def _speed_row(name: str, timed: dict[str, _Timed]) -> tuple[Row, float | None]:
    """Return the row, and its speed if that is against a peer that gives the right results."""
    ours, threaded = timed["tapeflow"], timed["threads"]
    if not (ours.agrees and threaded.agrees):
        sys.exit(f"{name}: the compiled model does not give Python's results")
    peers = [timed[peer] for peer in _PEERS if peer in timed]
    right = [peer for peer in peers if peer.agrees]
    ratios = (turns.Ratio.of(peer.seconds, ours.seconds).median for peer in right or peers)
    ratio, gain = min(ratios, default=None), turns.Ratio.of(ours.seconds, threaded.seconds).median

    def cell(runtime: str) -> str:
        if runtime not in timed:
            return ""
        text = milliseconds(statistics.median(timed[runtime].seconds))
        return text if timed[runtime].agrees else f"{text} {DISAGREES}"

    cells = [
        name if right or not peers else f"{name} {DISAGREES}",
        f"{ratio:.2f}×" if ratio else "",
        *map(cell, ("tapeflow", *_PEERS)),
        f"{gain:.2f}×",
    ]
    goals = [verdict(f"{_LEAST_GOAL}×", ratio >= _LEAST_GOAL)] if ratio else []
    goals.append(verdict(f"threads {_THREADS_GOAL}×", gain >= _THREADS_GOAL))
    return Row(cells, "; ".join(goals)), ratio if right else None


def _cost_row(name: str, subject: Subject, folder: Path, timed: dict[str, _Timed]) -> Row:
    code, weights = download_bytes({path.name: path.read_bytes() for path in folder.iterdir()})
    source = subject.model.count_params() * 4
    if (path := subject.source) is not None:
        parts = path.parent.iterdir() if path.suffix == ".json" else [path]
        source = sum(file.stat().st_size for file in parts)
    first = timed["tapeflow"].first_answer
    quickest = min((timed[peer].first_answer for peer in _PEERS if peer in timed), default=first)
    cells = [name, *(figure(size / 1000) for size in (code, weights, source))]
    goals = [
        verdict("code", code < _MOST_CODE_BYTES),
        verdict("weights", weights <= source),
        verdict("start", first <= _START_GOAL * quickest),
    ]
    return Row([*cells, milliseconds(first), milliseconds(quickest)], "; ".join(goals))


def _requests(subject: Subject, folder: Path) -> dict[str, dict[str, Any]]:
    """Write each runtime's best form of the model, and describe how a page runs it."""
    model, inputs, source = subject
    folder.mkdir()
    shapes = {end.name: x.shape for end, x in zip(model.inputs, inputs, strict=True)}
    tf.export_wasm(model, folder / "tapeflow", shapes=shapes)
    forms, suffix = {"tapeflow": "tapeflow/model.js"}, source and source.suffix
    # A form that cannot be written leaves that peer out.
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        if suffix == ".json" and isinstance(model, tf.GraphModel):
            shutil.copytree(source.parent, folder / "tfjs")
        else:
            model.save(
                folder / "tfjs", **{} if isinstance(model, tf.GraphModel) else {"format": "graph"}
            )
        forms["tfjs"] = "tfjs/model.json"
    with contextlib.suppress(ValueError):
        if suffix == ".onnx":
            shutil.copyfile(source, folder / "model.onnx")
        else:
            tf.export_onnx(model, folder / "model.onnx")
        forms["onnxruntime"] = "model.onnx"
    if suffix == ".tflite":
        forms["litert"] = shutil.copyfile(source, folder / "model.tflite").name
    described = []
    for index, x in enumerate(inputs):
        x.tofile(folder / f"{index}.bin")
        described.append(
            {"file": f"/{folder.name}/{index}.bin", "shape": x.shape, "dtype": x.dtype.name}
        )
    requests = {
        runtime: {
            "runtime": runtime,
            "model": f"/{folder.name}/{path}",
            "inputs": described,
            "threads": 1,
        }
        for runtime, path in forms.items()
    }
    return {**requests, "threads": requests["tapeflow"] | {"threads": 2}}


def _time(
    act: Callable[..., Any], subject: Subject, requests: dict[str, Any], rounds: int
) -> dict[str, _Timed]:
    results = subject.model.predict(
        subject.inputs if len(subject.inputs) > 1 else subject.inputs[0]
    )
    listed = results if isinstance(results, list) else [results]
    expected = [y.numpy().astype(np.float32).ravel() for y in listed]
    timed = {}
    for name, request in requests.items():
        try:
            starts = [
                act(name, "start", request) for _ in range(1 if name == "threads" else _STARTS)
            ]
            found = [np.frombuffer(base64.b64decode(y), np.float32) for y in act(name, "results")]
        except RuntimeError as error:
            print(f"  {name} fails: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        # V8 optimises wasm only once it has run for a while.
        act(name, "timeCalls", _WARM_UP_SECONDS)
        agrees = tfjs.agree_in_any_order(found, expected)
        timed[name] = _Timed([], statistics.median(starts), agrees)
    for _ in range(rounds):
        for name, own in timed.items():
            own.seconds.append(statistics.median(act(name, "timeCalls", _ROUND_SECONDS)))
    for name in requests:
        act(name, "close")
    return timed


@contextlib.contextmanager
def pages(folder: Path, own_flags: list[str]) -> Iterator[Callable[..., Any]]:
    # Chromium's sandbox does not start as root.
    flags = _FLAGS + own_flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    script = Path(__file__).with_name("wasm") / "pages.mjs"
    command, pipe = ["node", script, folder, shutil.which("chromium"), *flags], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as node:

        def act(*request: object) -> Any:
            print(json.dumps(request), file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            if "error" in reply:
                raise RuntimeError(reply["error"])
            return reply.get("result")

        yield act
