"""What tapeflow costs besides a warm call: start-up, new shapes, memory, and a shared machine."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import turns, workloads
from benchmarks.peers import with_tapeflow
from benchmarks.report import Row, Table, figure, verdict
from benchmarks.speed import TOLERANCE, WORKLOADS

TITLE = "Start-up, memory and sharing"
_MEGABYTE = 1e6
_ROUND_SECONDS = 0.25


class Cost(NamedTuple):
    title: str
    value: float
    unit: str
    goal: float
    # What else was measured, if the goal is to match that.
    peer: str = ""
    is_minimum: bool = False

    def row(self) -> Row:
        bound = (figure(self.goal) if self.peer else f"{self.goal:g}") + self.unit
        is_met = self.value >= self.goal if self.is_minimum else self.value <= self.goal
        cells = [self.title, figure(self.value) + self.unit, self.peer and f"{self.peer}: {bound}"]
        return Row(cells, verdict(f"at {'least' if self.is_minimum else 'most'} {bound}", is_met))


class Session(NamedTuple):
    threads: int
    rounds: int
    folder: Path

    def probe(self, *request: object, code_cache: str | None = None) -> Any:
        """Run a probe with its bytecode cached, and with a new code cache unless one is named."""
        variables = turns.environment(self.threads)
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        variables["TAPEFLOW_NUM_THREADS"] = str(self.threads)
        variables["TAPEFLOW_CACHE_DIR"] = code_cache or tempfile.mkdtemp(dir=self.folder)
        command = [sys.executable, "-m", "benchmarks.probes", json.dumps(request)]
        return json.loads(subprocess.check_output(command, cwd=turns.ROOT, env=variables))

    def saved_mobilenet(self) -> str:
        path = self.folder / "mobilenet"
        if not path.exists():
            with_tapeflow.image_model(workloads.mobilenet()).save(path)
        return str(path)


def startup(session: Session) -> Iterator[Cost]:
    path, warm = session.saved_mobilenet(), str(session.folder / "code")

    def first_answer(code_cache: str | None) -> float:
        start = time.time()
        return session.probe("predictions", path, 1, code_cache=code_cache)["answered_at"] - start

    first_answer(warm)
    seconds = statistics.median(session.probe("import_seconds") for _ in range(session.rounds))
    yield Cost("`import tapeflow`, after NumPy", seconds * 1000, " ms", 150)
    for state, code_cache in (("empty", None), ("warm", warm)):
        seconds = statistics.median(first_answer(code_cache) for _ in range(session.rounds))
        yield Cost(
            f"New process to MobileNetV2's first answer, {state} code cache", seconds, " s", 1
        )


def shapes(session: Session) -> Iterator[Cost]:
    native, cpu = (session.probe("changing_shapes", *run) for run in (("native", 2), ("cpu", 1)))
    if not np.allclose(native["sums"][: len(cpu["sums"])], cpu["sums"], rtol=TOLERANCE):
        sys.exit("shapes: the native and cpu backends disagree")
    count, (first, second) = native["count"], native["peaks"]
    title = f"{count} images of {count} sizes, empty code cache"
    yield Cost(title, native["seconds"], " s", cpu["seconds"], "`cpu`")
    title = f"Peak memory after {count} more sizes, over that before"
    yield Cost(title, second / first, "×", 1.1)


def memory(session: Session) -> Iterator[Cost]:
    peak = session.probe("predictions", session.saved_mobilenet(), 20)["peak"]
    yield Cost("Peak memory, loading and running MobileNetV2", peak / _MEGABYTE, " MB", 250)
    for workload, title in (
        ("cnn_step", "the small CNN"),
        ("wide_adam_step", "the MLP of 14M weights"),
        ("mobilenet_step", f"MobileNetV2 at batch {workloads.MOBILENET_BATCH}"),
    ):
        ours, theirs = (
            session.probe("training", library, workload, session.threads)
            for library in ("tapeflow", "torch")
        )
        if not math.isclose(ours["first_loss"], theirs["first_loss"], rel_tol=TOLERANCE):
            sys.exit(f"{workload}: PyTorch and tapeflow disagree")
        own, goal = ours["peak"] / _MEGABYTE, theirs["peak"] / _MEGABYTE
        yield Cost(f"Peak memory, training {title}", own, " MB", goal, "PyTorch")


def batch(session: Session) -> Iterator[Cost]:
    for name, title, size in (("mobilenet", "MobileNetV2", 1), ("cnn_step", "Small CNN step", 64)):
        jobs = [turns.python_job("tapeflow", name, session.threads, n) for n in (10 * size, size)]
        with turns.started(jobs) as workers:
            ratio = turns.Ratio.of(*turns.take_turns(workers, session.rounds, _ROUND_SECONDS))
        yield Cost(f"{title}, time at batch {10 * size} over batch {size}", ratio.median, "×", 11)


def sharing(session: Session) -> Iterator[Cost]:
    threads = session.threads
    for name in ("mobilenet", "adam_step"):
        jobs = [turns.python_job("tapeflow", name, count) for count in (threads, 1)]
        spin = [sys.executable, "-c", "while True: pass"]
        with turns.started(jobs) as workers, subprocess.Popen(spin) as busy:
            try:
                # By the mean, since a median would hide the calls that stall.
                times = turns.take_turns(
                    workers, session.rounds, _ROUND_SECONDS, summary=statistics.mean
                )
            finally:
                busy.kill()
        title = f"{WORKLOADS[name].title}, beside a busy process: time on {threads} threads over 1"
        yield Cost(title, turns.Ratio.of(*times).median, "×", 1.5)
    cpus = session.probe("pool_use", threads)
    yield Cost("CPU time in the second after the last call", cpus["idle"] * 1000, " ms", 10)
    yield Cost("CPUs busy after `set_num_threads(1)`", cpus["one"], "", 1.05)
    title = f"CPUs busy after `set_num_threads({threads})`"
    yield Cost(title, cpus["all"], "", 0.75 * threads, is_minimum=True)


CHECKS = {check.__name__: check for check in (startup, shapes, memory, batch, sharing)}


def measure(title: str, checks: list[Callable], threads: int, rounds: int) -> Table:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for check in checks:
            print(f"Measuring {check.__name__}", file=sys.stderr)
            rows += [cost.row() for cost in check(Session(threads, rounds, Path(folder)))]
    return Table(title, ["Measure", "tapeflow", "Compared with"], rows)
