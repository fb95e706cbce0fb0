"""Timing a model, and finding where its time goes."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tapeflow.backends.native.threads import get_num_threads
from tapeflow.core.dtypes import Shape
from tapeflow.core.monitoring import KernelProfile
from tapeflow.core.profiling import profile
from tapeflow.formats.loading import load_model
from tapeflow.tasks.trials import Lengths, Sizing, predict, try_samples

_LENGTHS = Lengths(224, 32)
# A shape is compiled by its third call.
_WARMING_CALLS = 2
_FEWEST_CALLS = 5
_PROFILES = 3
# The kernels that a fused step is known by. The rest is elementwise work and copying.
_HEAVY = re.compile(
    r"Conv|MatMul|Pool|Resize|Softmax|Gather|Scatter|Segment|^(Arg)?(Max|Min)$|^(Sum|Mean|Prod)$"
)
_LIGHT_WORK = "Elementwise and copies"
# Outside plans too, these run generated code.
_GENERATED_ALONE = re.compile(r"Conv|Pool|NonMaxSuppression")


class Work(NamedTuple):
    """The steps of one call that do the same main work."""

    name: str
    # The lighter kernels in those steps.
    fused: list[str]
    # In a plan, or called one by one from Python: as generated code, or in NumPy.
    runs: Literal["compiled", "eager", "numpy"]
    steps: int
    ms: float
    # Of the time in all kernels.
    share: float


class Latency(NamedTuple):
    median: float
    min: float
    p10: float
    p90: float


class Benchmark(NamedTuple):
    inputs: dict[str, Shape]
    assumed: list[str]
    batch_size: int
    threads: int
    load_ms: float
    first_answer_ms: float
    # What the next calls took beyond their steady time, which is mostly compiling.
    compile_ms: float
    calls: int
    latency_ms: Latency
    samples_per_second: float
    profile: list[Work]


def benchmark(
    location: str,
    sizing: Sizing,
    seconds: float,
    advance: Callable[[int], None] = lambda count: None,
) -> Benchmark:
    """Time steady calls for about `seconds`. `advance` is told of each percent of those."""
    start = time.perf_counter()
    model = load_model(location)
    load_ms = (time.perf_counter() - start) * 1000
    trial = try_samples(model, sizing, 1, _LENGTHS)

    def call() -> float:
        start = time.perf_counter()
        predict(model, trial.inputs)
        return (time.perf_counter() - start) * 1000

    warming = [call() for _ in range(_WARMING_CALLS)]
    times: list[float] = []
    spent, percent = 0.0, 0
    while spent < seconds or len(times) < _FEWEST_CALLS:
        times.append(call())
        spent += times[-1] / 1000
        if (reached := int(100 * spent / max(seconds, spent))) > percent:
            advance(reached - percent)
            percent = reached
    latency = Latency(*map(float, np.percentile(times, [50, 0, 10, 90])))
    profiles = [grouped_work(profile(call).kernels) for _ in range(_PROFILES)]
    batch_size = next((len(x) for x in trial.inputs.values() if x.ndim), 1)
    return Benchmark(
        {name: x.shape for name, x in trial.inputs.items()},
        trial.assumed,
        batch_size,
        get_num_threads(),
        load_ms,
        trial.seconds * 1000,
        max(sum(warming) - len(warming) * latency.median, 0),
        len(times),
        latency,
        batch_size * 1000 / latency.median,
        # Other processes only ever add time.
        min(profiles, key=lambda rows: sum(row.ms for row in rows)),
    )


def grouped_work(kernels: Sequence[KernelProfile]) -> list[Work]:
    """Add up a profile's steps by their main work, slowest first."""
    groups: defaultdict[tuple[str, bool], list[KernelProfile]] = defaultdict(list)
    for kernel in kernels:
        heavy = sorted({name for name in kernel.name.split("+") if _HEAVY.search(name)})
        name = " + ".join(heavy) or (_LIGHT_WORK if kernel.is_generated else kernel.name)
        groups[name, kernel.is_generated].append(kernel)
    total, rows = sum(kernel.kernel_time_ms for kernel in kernels) or 1, []
    for (name, is_compiled), steps in groups.items():
        parts = dict.fromkeys(part for step in steps for part in step.name.split("+"))
        fused = [part for part in parts if part not in name.split(" + ")]
        ms = sum(step.kernel_time_ms for step in steps)
        row = Work(name, fused, "compiled", len(steps), ms, ms / total)
        if not is_compiled:
            row = row._replace(runs="eager" if _GENERATED_ALONE.search(name) else "numpy")
        rows.append(row)
    return sorted(rows, key=lambda row: -row.ms)
