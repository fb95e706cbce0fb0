"""Workers, each a process of its own, that take turns at being timed."""

import base64
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent


class Job(NamedTuple):
    command: list[str]
    threads: int


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        report = self._answer()
        self.name: str = report["name"]
        # By call and then by output, each flat.
        self.results = [
            [np.frombuffer(base64.b64decode(output), np.float32) for output in call]
            for call in report["results"]
        ]

    def time_calls(self, seconds: float) -> list[float]:
        print(seconds, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        line = self._process.stdout.readline()
        return json.loads(line or sys.exit(f"no answer from {' '.join(self._process.args)}"))


class Ratio(NamedTuple):
    """One worker's time over another's, by round."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, times: Sequence[float], other_times: Sequence[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(times, other_times, strict=True)]
        return cls(statistics.median(ratios), min(ratios), max(ratios))


def python_job(
    library: str, workload: str, threads: int, *arguments: object, calls: int = 4
) -> Job:
    """Describe a worker that reports its first `calls` results. By the fourth, all is compiled."""
    request = json.dumps([library, workload, [threads, *arguments], calls])
    return Job([sys.executable, "-m", "benchmarks.worker", request], threads)


def environment(threads: int) -> dict[str, str]:
    quiet = {"JAX_PLATFORMS": "cpu", "ORT_DISABLE_TELEMETRY": "1"}
    return {**os.environ, "OMP_NUM_THREADS": str(threads), **quiet}


@contextlib.contextmanager
def started(jobs: Sequence[Job]) -> Iterator[list[Worker]]:
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = []
        for command, threads in jobs:
            process = subprocess.Popen(command, cwd=ROOT, env=environment(threads), **pipes)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield list(map(Worker, processes))


def take_turns(
    workers: Sequence[Worker],
    rounds: int,
    seconds: float,
    *,
    pause: float = 0.0,
    summary: Callable[[list[float]], float] = statistics.median,
) -> list[list[float]]:
    """Return each worker's seconds a call, by round. They alternate, to share any noise."""
    times: list[list[float]] = [[] for _ in workers]
    for _ in range(rounds):
        for worker, own in zip(workers, times, strict=True):
            time.sleep(pause)
            own.append(summary(worker.time_calls(seconds)))
    return times
