"""Times `predict` on published models, beside TF.js's wasm backend and the native runtimes."""

import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import arithmetic, fetching, runtimes, tfjs, turns
from benchmarks.machine import Limits
from benchmarks.peers import with_tapeflow
from benchmarks.published import MEDIAPIPE, MODELS, PALM_DETECTORS, Published
from benchmarks.report import DISAGREES, MEAN, Row, Table, milliseconds, verdict

TITLE = "Published models, against TF.js's wasm backend"
# For the speed on all threads.
_GOAL, _MEAN_GOAL = 3, 7
_ROUND_SECONDS = 0.2


def choose(names: list[str] | None, folder: Path | None) -> list[Published]:
    """Return the named models, or all, of our own list or of the index.json in `folder`."""
    listed = _indexed(folder) if folder else (*MODELS, *MEDIAPIPE, *PALM_DETECTORS)
    models = {model.name: model for model in listed}
    if unknown := set(names or ()) - models.keys():
        sys.exit(f"{', '.join(sorted(unknown))}: not among {', '.join(models)}")
    return [models[name] for name in names or models]


def _indexed(folder: Path) -> list[Published]:
    if not (index := folder / "index.json").is_file():
        sys.exit(f"--zoo: {folder} has no index.json")
    models, tolerances = [], {model.name: model.tolerance for model in MODELS}
    for entry in json.loads(index.read_bytes())["models"]:
        (x,), path = entry["inputs"], entry["files"][entry["model"]]["from"]
        if x["dtype"] != "string":
            given = tuple(x["shape"]), *x["range"], x["dtype"]
            model = Published(entry["name"], entry["package"], path, *given)
            models.append(model._replace(tolerance=tolerances.get(model.name, model.tolerance)))
    return models


def prepare(models: list[Published]) -> str | None:
    """Fetch the models. Return why they cannot be timed, if they cannot."""
    try:
        return tfjs.obstacle() or fetching.fetch(models)
    except OSError as error:
        return str(error)


def measure(models: list[Published], threads: int, rounds: int, limits: Limits) -> list[Table]:
    rows, agreeing, native = [], [], runtimes.Comparison()
    for model in models:
        print(f"Timing {model.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            times, wrong = _time_model(model, threads, rounds, Path(scratch))
        ours, one_thread, wasm = (times.pop(name, None) for name in ("tapeflow", "alone", "wasm"))
        if times:
            native.add(model.name, ours, times, wrong)
        if wasm:
            alone, together = (turns.Ratio.of(wasm, own).median for own in (one_thread, ours))
            agrees, seconds = "wasm" not in wrong, statistics.median(ours)
            agreeing += [(alone, together)] if agrees else []
            cells = [model.name if agrees else f"{model.name} {DISAGREES}"]
            cells += [f"{alone:.1f}×", f"{together:.1f}×", milliseconds(statistics.median(wasm))]
            cells += [milliseconds(seconds), _work(model, threads).share(seconds, limits)]
            rows.append(Row(cells, verdict(f"{_GOAL}×", together >= _GOAL) if agrees else ""))
    if agreeing:
        alone, together = map(statistics.geometric_mean, zip(*agreeing, strict=True))
        label = f"{MEAN} of the {len(agreeing)} that agree"
        cells = [label, f"{alone:.1f}×", f"{together:.1f}×", "", "", ""]
        rows.append(Row(cells, verdict(f"{_MEAN_GOAL}×", together >= _MEAN_GOAL)))
    header = ["Model", "Speed on one thread", f"Speed on {threads}", "wasm ms"]
    return [native.table(), Table(TITLE, [*header, f"tapeflow ms on {threads}", "Uses"], rows)]


def _work(model: Published, threads: int) -> arithmetic.Work:
    predict = with_tapeflow.predictor(threads, fetching.model_path(model))
    return arithmetic.observed(lambda: predict(model.input()))


def _time_model(
    model: Published, threads: int, rounds: int, folder: Path
) -> tuple[dict[str, list[float]], set[str]]:
    """Return each worker's times by round, and the peers whose results are not tapeflow's."""
    request = tfjs.write_request(folder, fetching.model_path(model), [model.input()])
    jobs = {"tapeflow": turns.python_job("tapeflow", "published", threads, request)}
    if not model.is_tflite:
        jobs["alone"] = turns.python_job("tapeflow", "published", 1, request)
        jobs["wasm"] = tfjs.job(request)
    with contextlib.ExitStack() as stack:
        workers = dict(zip(jobs, stack.enter_context(turns.started([*jobs.values()])), strict=True))
        calls = [call for name in jobs if name != "wasm" for call in workers[name].results]
        if model.takes_images:
            workers |= runtimes.start(stack, model, threads, folder)
        wrong = {
            peer
            for peer in workers.keys() - {"tapeflow", "alone"}
            if not all(_agrees(model, peer, call, workers[peer].results[0]) for call in calls)
        }
        times = turns.take_turns([*workers.values()], rounds, _ROUND_SECONDS)
    return dict(zip(workers, times, strict=True)), wrong


def _agrees(model: Published, peer: str, ours: list, theirs: list) -> bool:
    if peer == "wasm":
        return tfjs.agree(ours, theirs, model.tolerance)
    return tfjs.agree_in_any_order(theirs, ours)
