"""Times tapeflow beside its peers, each in its own process, after checking that they agree."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import tapeflow as tf

WORKLOADS = {
    "mobilenet": ("MobileNetV2, 224×224, batch 1", ["onnxruntime", "torch", "jax"]),
    "adam_step": ("Adam step, 784-128-10, batch 64", ["torch", "jax"]),
    "resnet18": ("ResNet-18, 224×224, batch 1", ["onnxruntime", "torch", "jax"]),
    "cnn_step": ("Small CNN training step", ["torch", "jax"]),
    "lstm_step": ("LSTM training step", ["torch", "jax"]),
    "transformer_step": ("Transformer block training step", ["torch", "jax"]),
    "tile_gradient": ("Jitted gradient through tile", ["torch", "jax"]),
    "eager_chain": ("Eager gradient of small ops", ["torch"]),
}
# Of the largest result. The training losses of ten steps show that the updates agree too.
_TOLERANCE = 1e-4
# Long enough for the last library's threads to stop spinning.
_PAUSE_SECONDS = 0.3


def measure(workload: str, threads: int, rounds: int) -> dict[str, list[float]]:
    """Return each library's median seconds per round. They take turns, to share any noise."""
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "JAX_PLATFORMS": "cpu"}
    workers, expected = {}, None
    with contextlib.ExitStack() as stack:
        for library in ("tapeflow", *WORKLOADS[workload][1]):
            worker = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", library, workload, str(threads)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=Path(__file__).parent.parent,
                env=environment,
                text=True,
            )
            report = json.loads(_answer(stack.enter_context(worker), library))
            results = np.array(report["results"])
            expected = results if expected is None else expected
            gap = np.abs(results - expected).max() / np.abs(expected).max()
            if not gap <= _TOLERANCE:
                sys.exit(f"{workload}: {library} and tapeflow disagree, by {gap:.2g}")
            workers[f"{library} {report['version']}"] = worker
        times: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(rounds):
            for name, worker in workers.items():
                time.sleep(_PAUSE_SECONDS)
                print(file=worker.stdin, flush=True)
                times[name].append(float(_answer(worker, name)))
    return times


def _answer(worker: "subprocess.Popen[str]", name: str) -> str:
    return worker.stdout.readline() or sys.exit(f"{name} stopped without an answer")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=tf.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    for workload in [options.only] if options.only else WORKLOADS:
        times = measure(workload, options.threads, options.rounds)
        title = f"{WORKLOADS[workload][0]}; threads: {options.threads}; results agree"
        table = Table("library", "median ms", "tapeflow's speed", "range of rounds", title=title)
        ours = next(iter(times.values()))
        for name, seconds in times.items():
            ratios = [theirs / own for theirs, own in zip(seconds, ours, strict=True)]
            table.add_row(
                name,
                f"{statistics.median(seconds) * 1000:.3f}",
                f"{statistics.median(ratios):.2f}×",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
            )
        Console().print(table)


if __name__ == "__main__":
    main()
