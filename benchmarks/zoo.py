"""Times `predict` on published models, beside TensorFlow.js's wasm backend in Node.

The zoo is a folder whose index.json lists the models, with their inputs and tolerances. Its own
check.py makes the inputs, and its fetch.py the models.
"""

import importlib
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import arithmetic, turns
from benchmarks.machine import Limits
from benchmarks.peers import with_tapeflow
from benchmarks.report import Bar, Table, milliseconds, verdict

_WASM = Path(__file__).with_name("wasm")
_GOAL, _MEAN_GOAL = 3, 7
_ROUND_SECONDS = 0.2


def obstacle(folder: Path) -> str | None:
    """Return why the zoo cannot be timed, if it cannot."""
    if not (folder / "index.json").is_file():
        return f"{folder} has no index.json; name the zoo's folder with --zoo"
    if not shutil.which("node") or not (_WASM / "node_modules").is_dir():
        return "it needs Node, and `npm ci` in benchmarks/wasm, which `make bench` runs"
    return None


def measure(
    folder: Path, names: list[str] | None, threads: int, rounds: int, limits: Limits
) -> tuple[Table, list[Bar]]:
    check, fetch = _import_scripts(folder)
    models = {
        model["name"]: model
        for model in check.read_cases(folder, "models")
        if all(spec["dtype"] != "string" for spec in model["inputs"])
    }
    if unknown := set(names or ()) - models.keys():
        sys.exit(f"{', '.join(sorted(unknown))}: not among the zoo's {', '.join(models)}")
    chosen = [models[name] for name in names or models]
    if failures := fetch.fetch(chosen):
        sys.exit(f"could not fetch the zoo's models: {failures}")
    rows, bars, single_ratios = [], [], []
    for model in chosen:
        print(f"Timing {model['name']}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            inputs = list(map(check.make_input, model["inputs"]))
            path = fetch.model_path(model, fetch.DEFAULT_CACHE)
            request = _write_request(Path(scratch), path, inputs)
            work = arithmetic.observed(with_tapeflow.published(threads, request))
            (wasm, ours, single), agrees = _time_model(request, model["outputs"], threads, rounds)
        ratio, single_ratio = (turns.Ratio.of(wasm, times).median for times in (ours, single))
        bars.append(Bar(model["name"], ratio, _GOAL, agrees))
        single_ratios += [single_ratio] if agrees else []
        medians = [milliseconds(statistics.median(times)) for times in (wasm, ours, single)]
        cells = [model["name"], *medians, f"{ratio:.1f}×", f"{single_ratio:.1f}×", f"{_GOAL}×"]
        outcome = verdict(ratio >= _GOAL) if agrees else "outputs disagree"
        rows.append([*cells, outcome, work.share(statistics.median(ours), limits)])
    if ratios := [bar.ratio for bar in bars if bar.agrees]:
        mean, single_mean = map(statistics.geometric_mean, (ratios, single_ratios))
        label = f"Geometric mean of the {len(ratios)} that agree"
        bars.append(Bar(label, mean, _MEAN_GOAL))
        cells = [label, "", "", "", f"{mean:.1f}×", f"{single_mean:.1f}×", f"{_MEAN_GOAL}×"]
        rows.append([*cells, verdict(mean >= _MEAN_GOAL), ""])
    header = ["Model", "wasm ms", "tapeflow ms", "One thread, ms", "Speed", "One thread's speed"]
    return Table("Against TF.js's wasm backend", [*header, "Goal", "Met", "Uses"], rows), bars


def _import_scripts(folder: Path) -> tuple[ModuleType, ModuleType]:
    # The folder is not ours to write bytecode into.
    sys.dont_write_bytecode = True
    sys.path.append(str(folder))
    return importlib.import_module("check"), importlib.import_module("fetch")


def _write_request(folder: Path, model: Path, inputs: list[np.ndarray]) -> str:
    """Describe a prediction in a file that both Python and Node can read."""
    specs = []
    for index, array in enumerate(inputs):
        array.tofile(file := folder / f"{index}.bin")
        specs.append({"shape": array.shape, "dtype": array.dtype.name, "file": str(file)})
    request = folder / "request.json"
    request.write_text(json.dumps({"model": str(model), "inputs": specs}))
    return str(request)


def _time_model(
    request: str, outputs: list[dict], threads: int, rounds: int
) -> tuple[list[list[float]], bool]:
    jobs = [turns.Job(["node", str(_WASM / "worker.mjs"), request], 1)]
    jobs += [turns.python_job("tapeflow", "published", count, request) for count in (threads, 1)]
    with turns.started(jobs) as workers:
        wasm, *ours = workers
        agrees = all(
            own.shape == theirs.shape and np.allclose(own, theirs, rtol=0, atol=spec["atol"])
            for worker in ours
            for call in worker.results
            for own, theirs, spec in zip(call, wasm.results[0], outputs, strict=True)
        )
        return turns.take_turns(workers, rounds, _ROUND_SECONDS), agrees
