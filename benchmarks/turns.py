"""Workers, each a process of its own, that take turns at being timed."""

import atexit
import base64
import contextlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent
# glibc then keeps freed memory, as do the allocators that peers' tuning guides advise. Otherwise
# a peer would pay for page faults or not, by what its process had run before.
_PEER_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_idle_peers: dict[tuple, "subprocess.Popen[str]"] = {}


class Job(NamedTuple):
    command: list[str]
    threads: int
    # What a Python worker is asked to build.
    request: str | None = None
    # A peer's process serves all of its workloads, as it can take seconds to start.
    is_peer: bool = False


class NoAnswer(SystemExit):
    """A worker has died, and has said why on the terminal."""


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
        return self.ask(seconds)

    def ask(self, request: object) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise NoAnswer(f"no answer from {' '.join(self._process.args)}")
        return json.loads(line)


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
    request = json.dumps([workload, [threads, *arguments], calls])
    command = [sys.executable, "-m", "benchmarks.worker", library]
    return Job(command, threads, request, is_peer=library not in ("tapeflow", "webgpu"))


def environment(threads: int) -> dict[str, str]:
    quiet = {"JAX_PLATFORMS": "cpu", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return {**os.environ, "OMP_NUM_THREADS": str(threads), **quiet}


@contextlib.contextmanager
def started(jobs: Sequence[Job]) -> Iterator[list[Worker]]:
    """Build the jobs' workloads, all at once. A peer can have only one of them."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_process(job)) for job in jobs]
        workers = list(map(Worker, processes))
        yield workers
        for job, worker in zip(jobs, workers, strict=True):
            if job.is_peer:
                worker.ask(None)


@contextlib.contextmanager
def _process(job: Job) -> Iterator["subprocess.Popen[str]"]:
    key = *job.command, job.threads
    if not (process := _idle_peers.pop(key, None)):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = environment(job.threads) | (_PEER_VARIABLES if job.is_peer else {})
        process = subprocess.Popen(job.command, cwd=ROOT, env=variables, **pipes)
    with contextlib.ExitStack() as ending:
        ending.callback(_end, process)
        if job.request:
            print(job.request, file=process.stdin, flush=True)
        yield process
        if job.is_peer:
            _idle_peers[key] = process
            ending.pop_all()


@atexit.register
def end_peers() -> None:
    while _idle_peers:
        _end(_idle_peers.popitem()[1])


def _end(process: "subprocess.Popen[str]") -> None:
    with process:
        process.kill()


def take_turns(
    workers: Sequence[Worker],
    rounds: int,
    seconds: float,
    *,
    summary: Callable[[list[float]], float] = statistics.median,
) -> list[list[float]]:
    """Return each worker's seconds a call, by round. They alternate, to share any noise."""
    times: list[list[float]] = [[] for _ in workers]
    for _ in range(rounds):
        for worker, own in zip(workers, times, strict=True):
            own.append(summary(worker.time_calls(seconds)))
    return times
