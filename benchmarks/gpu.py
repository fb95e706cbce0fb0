"""What a call asks of a GPU, beside TF.js's WebGPU backend. On a card, also how long it takes."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import browser, fetching, published, speed, tfjs, turns, workloads
from benchmarks.peers.with_tapeflow import image_model
from benchmarks.report import Row, Table, figure, milliseconds, verdict
from tapeflow.backends.webgpu.device import Device

COUNTS_TITLE = "A call on WebGPU"
_TIMES_TITLE = "Times on a card"
_MOST_DISPATCHES = 0.5
_NETS = {"mobilenet-v2": workloads.mobilenet, "resnet-18": workloads.resnet18}
_PUBLISHED = {model.name: model for model in published.MODELS}
SUBJECTS = [*_NETS, *_PUBLISHED]
_FLAGS = [
    *("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"),
    # SwiftShader would spend most of its time compiling this.
    "--enable-dawn-features=disable_workgroup_init",
    # TF.js reads some values through a canvas, which must then be on the same adapter.
    *("--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-angle=swiftshader"),
    # Chromium would take a long call on SwiftShader for a hung card.
    "--disable-gpu-watchdog",
]


class _Case(NamedTuple):
    title: str
    peer: str
    goal: float
    tolerance: float = speed.TOLERANCE


# By default PyTorch rounds a convolution's operands to TF32.
_TF32_TOLERANCE = 1e-2
CASES = {
    "mobilenet": _Case("MobileNetV2, batch 1", "cuda", 1, _TF32_TOLERANCE),
    "resnet18": _Case("ResNet-18, batch 1", "cuda", 1, _TF32_TOLERANCE),
    "product": _Case(f"Product of {workloads.PRODUCT_SIZE}² matrices", "cuda", 0.5),
    "cnn_step": _Case("Small CNN training step", "tapeflow", 5),
}


def obstacle() -> str | None:
    try:
        Device()
    except (ImportError, RuntimeError) as error:
        return str(error)
    return None


def card() -> str | None:
    """Return the adapter's name, unless it is a software one, whose times would say nothing."""
    device = Device()
    return None if device.is_software else device.name


def count(names: list[str]) -> Table:
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        browser.pages(Path(scratch), _FLAGS) as act,
        ThreadPoolExecutor(1) as beside,
    ):
        files = [_written(name, Path(scratch, name)) for name in names]
        counting = [beside.submit(_counts, _in_python, *given) for given in files]
        for name, given, ours in zip(names, files, counting, strict=True):
            print(f"Counting {name}", file=sys.stderr)
            try:
                theirs = _counts(partial(_in_page, act), *given)
            except RuntimeError as error:
                print(f"  TF.js fails: {str(error).splitlines()[0]}", file=sys.stderr)
            else:
                rows.append(counts_row(name, ours.result(), theirs))
    header = ["Model", "Share of TF.js's dispatches", "Dispatches", "Submissions"]
    return Table(COUNTS_TITLE, [*header, "kB uploaded", "kB downloaded"], rows)


def counts_row(name: str, ours: dict[str, int], theirs: dict[str, int]) -> Row:
    share = ours["dispatches"] / theirs["dispatches"]
    cells = [f"{ours[key]} / {theirs[key]}" for key in ("dispatches", "submissions")]
    cells += [
        " / ".join(figure(x[key] / 1000) for x in (ours, theirs))
        for key in ("uploaded", "downloaded")
    ]
    return Row([name, f"{share:.2f}", *cells], verdict("half", share <= _MOST_DISPATCHES))


def _written(name: str, folder: Path) -> tuple[Path, np.ndarray]:
    """Return a model's file and its input. A seeded net is saved as a graph, which TF.js fuses."""
    if name in _NETS:
        image_model(net := _NETS[name]()).save(folder, format="graph")
        return folder / "model.json", net.image
    fetching.fetch([entry := _PUBLISHED[name]])
    shutil.copytree(fetching.model_path(entry).parent, folder)
    return folder / "model.json", entry.input()


def _counts(run: Callable[..., Any], model: Path, x: np.ndarray) -> dict[str, int]:
    """A dry run gives nothing if a value that was read back could have changed its course."""
    return run(model, x, is_dry=True) or run(model, x, is_dry=False)


def _in_python(model: Path, x: np.ndarray, is_dry: bool) -> dict[str, int] | None:
    request = tfjs.write_request(model.parent, model, [x])
    command = [sys.executable, "-m", "benchmarks.counting", request, *["--dry"] * is_dry]
    return json.loads(subprocess.check_output(command, cwd=turns.ROOT))


def _in_page(
    act: Callable[..., Any], model: Path, x: np.ndarray, is_dry: bool
) -> dict[str, int] | None:
    folder = f"/{model.parent.name}"
    x.tofile(model.with_name("input.bin"))
    request = {
        "runtime": "tfjs",
        "backend": "webgpu",
        "model": f"{folder}/{model.name}",
        "inputs": [{"file": f"{folder}/input.bin", "shape": x.shape, "dtype": x.dtype.name}],
        "isLayers": "node" not in json.loads(model.read_bytes())["modelTopology"],
        "isDry": is_dry,
    }
    try:
        act("tfjs", "start", request)
        return act("tfjs", "countCall")
    except RuntimeError:
        if not is_dry:
            raise
        return None


def time_cases(names: list[str], adapter: str, threads: int, rounds: int) -> Table:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    has_cuda = not subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode
    rows = []
    for name in names:
        title, peer, goal, tolerance = CASES[name]
        libraries = ["webgpu", peer] if has_cuda or peer != "cuda" else ["webgpu"]
        times = speed.time_libraries(name, libraries, threads, rounds, tolerance=tolerance)
        (_, ours), *others = times.items()
        row = Row([title, milliseconds(statistics.median(ours)), "", "", ""])
        for library, theirs in others:
            ratio = turns.Ratio.of(theirs, ours).median
            cells = [library, milliseconds(statistics.median(theirs)), f"{ratio:.2f}×"]
            row = Row([*row.cells[:2], *cells], verdict(f"{goal:g}×", ratio >= goal))
        rows.append(row)
    return Table(_TIMES_TITLE, ["Workload", f"ms on {adapter}", "Peer", "Its ms", "Speed"], rows)
