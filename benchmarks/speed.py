"""Times each workload in tapeflow and in its peers, after checking that they agree."""

import statistics
import sys
from typing import NamedTuple

import numpy as np

from benchmarks import arithmetic, files, generation, turns
from benchmarks.machine import Limits
from benchmarks.report import Row, Table, milliseconds, verdict

# Of the largest result.
TOLERANCE = 1e-4


class Workload(NamedTuple):
    title: str
    goal: float
    peers: tuple[str, ...]
    # Ten losses show that a training step's updates agree too.
    checked_calls: int = 10
    tolerance: float = TOLERANCE
    # Made to show what one optimisation can do, so it says little about real programs.
    is_synthetic: bool = False


TITLE = "Against the fastest peer"
_ONNX = ("openvino", "onnxruntime")
_IMAGES = (*_ONNX, "litert", "inductor")
_TRAINING = ("torch", "inductor", "jax")
_TOKENS = f"DistilGPT-2, {generation.NEW_TOKENS} tokens"
WORKLOADS = {
    "mobilenet": Workload("MobileNetV2, batch 1", 1.25, _IMAGES, 4),
    "resnet18": Workload("ResNet-18, batch 1", 1.1, _IMAGES, 4),
    "encoder": Workload("Transformer encoder, 512 tokens", 1.4, (*_ONNX, "inductor"), 4),
    "minilm": Workload(f"MiniLM, {files.MINILM_TOKENS} tokens", 1.4, _ONNX, 4),
    "gpt2_file": Workload(f"{_TOKENS}, from ONNX", 1.2, _ONNX, 3),
    "gpt2_jit": Workload(f"{_TOKENS}, under `jit`", 1.2, _ONNX, 2),
    # One step of its output: LiteRT rounds as tapeflow does on x86, but not on every CPU.
    "mobilenet_int8": Workload("MobileNetV2 in int8", 1, ("litert",), 4, tolerance=2 / 255),
    # Each product rounds its input by its own range, which amplifies a last bit to nearly as much
    # as quantising changes the result. That is a tenth.
    "minilm_int8": Workload("MiniLM in int8", 1, ("onnxruntime",), 4, tolerance=0.1),
    "adam_step": Workload("MLP training step", 1.5, _TRAINING),
    "wide_adam_step": Workload("MLP training step, 14M weights", 1.5, _TRAINING),
    "cnn_step": Workload("Small CNN training step", 2, _TRAINING),
    # `torch.compile` does not take `nn.LSTM`.
    "lstm_step": Workload("LSTM training step", 1, ("torch", "jax")),
    "transformer_step": Workload("Transformer block training step", 1, _TRAINING),
    "example_gradients": Workload("Per-example gradients, small CNN", 1, ("torch", "inductor"), 4),
    "tile_gradient": Workload("Jitted gradient, 2M elements", 5, _TRAINING, 4, is_synthetic=True),
    "eager_arrays": Workload("Eager gradient, 600k values", 1, ("torch",)),
    "eager_chain": Workload("Eager gradient of small ops", 1, ("torch",)),
}
_ROUND_SECONDS = 0.25


def measure(names: list[str], threads: int, rounds: int, limits: Limits) -> list[Table]:
    best, synthetic, every = [], [], []
    for name in names:
        title, goal, others, calls, tolerance, is_synthetic = WORKLOADS[name]
        times = time_libraries(name, ["tapeflow", *others], threads, rounds, calls, tolerance)
        ours, *peers = times
        ratios = {peer: turns.Ratio.of(times[peer], times[ours]) for peer in peers}
        fastest = min(peers, key=ratios.__getitem__)
        ratio, seconds = ratios[fastest].median, statistics.median(times[ours])
        cells = [title, milliseconds(seconds), fastest]
        cells += [milliseconds(statistics.median(times[fastest])), f"{ratio:.2f}×"]
        share = getattr(arithmetic, name)().share(seconds, limits)
        row = Row([*cells, share], verdict(f"{goal:g}×", ratio >= goal))
        (synthetic if is_synthetic else best).append(row)
        for peer, (median, low, high) in ratios.items():
            cells = [title if peer == peers[0] else "", peer]
            cells += [milliseconds(statistics.median(times[peer])), f"{median:.2f}×"]
            every.append(Row([*cells, f"{low:.2f} to {high:.2f}"]))
    header = ["Workload", "tapeflow ms", "Fastest peer", "Its ms", "Speed", "Uses"]
    return [
        Table(TITLE, header, best),
        Table("A synthetic case", header, synthetic),
        Table("Against each peer", ["Workload", "Peer", "ms", "Speed", "Range over rounds"], every),
    ]


def time_libraries(
    name: str,
    libraries: list[str],
    threads: int,
    rounds: int,
    calls: int = 4,
    tolerance: float = TOLERANCE,
) -> dict[str, list[float]]:
    """Return each library's times by round. The others must agree with the first."""
    print(f"Timing {name}", file=sys.stderr)
    jobs = [turns.python_job(library, name, threads, calls=calls) for library in libraries]
    with turns.started(jobs) as workers:
        ours = np.array(workers[0].results)
        for peer in workers[1:]:
            gap = np.abs(np.array(peer.results) - ours).max() / np.abs(ours).max()
            if not gap <= tolerance:
                sys.exit(f"{name}: {peer.name} and tapeflow disagree, by {gap:.2g}")
        times = turns.take_turns(workers, rounds, _ROUND_SECONDS)
    return {worker.name: seconds for worker, seconds in zip(workers, times, strict=True)}
