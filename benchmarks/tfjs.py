"""A saved model's prediction in TensorFlow.js's wasm backend, which runs one thread in Node."""

import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks import turns

_WASM = Path(__file__).with_name("wasm")
# An output that is all but zero, such as the score of something absent, is mostly rounding.
_LEAST_TOLERANCE = 1e-6
# Runtimes differ in their approximations of exp and erf.
_RUNTIMES_TOLERANCE = 1e-3


def obstacle() -> str | None:
    """Return why TensorFlow.js cannot run, if it cannot."""
    if not shutil.which("node") or not (_WASM / "node_modules").is_dir():
        return "it needs Node, and `npm ci` in benchmarks/wasm, which `make bench` runs"
    return None


def write_request(folder: Path, model: Path, inputs: list[np.ndarray]) -> str:
    """Describe a prediction in a file that both Python and Node can read."""
    specs = []
    for index, array in enumerate(inputs):
        array.tofile(file := folder / f"{index}.bin")
        specs.append({"shape": array.shape, "dtype": array.dtype.name, "file": str(file)})
    request = folder / "request.json"
    request.write_text(json.dumps({"model": str(model.absolute()), "inputs": specs}))
    return str(request)


def read_request(request: str) -> tuple[Path, list[np.ndarray]]:
    model, specs = json.loads(Path(request).read_text()).values()
    return Path(model), [np.fromfile(x["file"], x["dtype"]).reshape(x["shape"]) for x in specs]


def job(request: str) -> turns.Job:
    return turns.Job(["node", str(_WASM / "worker.mjs"), request], 1)


def agree(outputs: list[np.ndarray], references: list[np.ndarray], tolerance: float) -> bool:
    """Whether each output is its reference, to that share of the reference's range from zero."""
    if [y.shape for y in outputs] != [y.shape for y in references]:
        return False
    spans = (y.max(initial=0) - y.min(initial=0) for y in references)
    return all(
        np.abs(y - reference).max(initial=0) <= max(tolerance * span, _LEAST_TOLERANCE)
        for y, reference, span in zip(outputs, references, spans, strict=True)
    )


def agree_in_any_order(outputs: list[np.ndarray], references: list[np.ndarray]) -> bool:
    """Like `agree`, for another runtime, which may list a model's outputs in its own order."""
    return all(any(agree([y], [x], _RUNTIMES_TOLERANCE) for y in outputs) for x in references)
