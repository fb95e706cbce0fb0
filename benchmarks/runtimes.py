"""A published image model beside the native runtimes, each with its best form of the model."""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path

import tapeflow as tf
from benchmarks import fetching, files, tfjs, turns
from benchmarks.published import Published
from benchmarks.report import DISAGREES, MEAN, Row, Table, milliseconds, verdict

TITLE = "Published image models, against the fastest runtime"
_PEERS = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "litert": "LiteRT"}
_LEAST_GOAL, _MEAN_GOAL = 1.1, 1.6


def start(
    stack: contextlib.ExitStack, model: Published, threads: int, folder: Path
) -> dict[str, turns.Worker]:
    """Return a worker for each runtime that can run the model. They last as long as `stack`."""
    path, inputs, workers = fetching.model_path(model), [model.input()], {}
    exported, own = _exported(model), path if path.suffix == ".tflite" else None
    forms = {"openvino": [own, exported], "onnxruntime": [exported], "litert": [own]}
    for peer, choices in forms.items():
        for form in filter(None, choices):
            request = tfjs.write_request(folder, form, inputs)
            job = turns.python_job(peer, "published", threads, request, calls=2)
            try:
                (workers[peer],) = stack.enter_context(turns.started([job]))
                break
            except turns.NoAnswer:
                print(f"  {_PEERS[peer]} cannot run {form.name}", file=sys.stderr)
    return workers


def _exported(model: Published) -> Path | None:
    def export() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            tf.export_onnx(
                tf.load_model(fetching.model_path(model)), path := Path(folder, "m.onnx")
            )
            return path.read_bytes()

    try:
        return files.cached(f"{model.name}.onnx", f"{tf.__version__} {model}".encode(), export)
    except ValueError as error:
        print(f"  {error}", file=sys.stderr)
        return None


class Comparison:
    """Gathers a row for each model, and sums them up."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._ratios: dict[str, float] = {}

    def add(
        self, name: str, ours: list[float], peers: dict[str, list[float]], wrong: set[str]
    ) -> None:
        """Take the times by round. The speed is against the fastest peer that is not `wrong`."""
        right = peers.keys() - wrong
        ratio = min(turns.Ratio.of(peers[peer], ours).median for peer in right or peers)
        cells = [name if right else f"{name} {DISAGREES}", f"{ratio:.2f}×"]
        cells.append(milliseconds(statistics.median(ours)))
        for peer in _PEERS:
            text = milliseconds(statistics.median(peers[peer])) if peer in peers else ""
            cells.append(f"{text} {DISAGREES}" if peer in wrong else text)
        self._rows.append(Row(cells, verdict(f"{_LEAST_GOAL}×", ratio >= _LEAST_GOAL)))
        if right:
            self._ratios[name] = ratio

    def table(self) -> Table:
        rows, ratios = list(self._rows), self._ratios
        if ratios:
            weakest, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
            for label, ratio, goal in (
                (f"The weakest: {weakest}", ratios[weakest], _LEAST_GOAL),
                (f"{MEAN} of {len(ratios)}", mean, _MEAN_GOAL),
            ):
                cells = [label, f"{ratio:.2f}×", *[""] * (len(_PEERS) + 1)]
                rows.append(Row(cells, verdict(f"{goal}×", ratio >= goal)))
        times = [f"{name} ms" for name in ("tapeflow", *_PEERS.values())]
        return Table(TITLE, ["Model", "Speed", *times], rows)
