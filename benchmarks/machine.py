"""The machine: what it is, and the limits that it sets on any library."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native.codegen import cache, machine
from tapeflow.backends.native.codegen.dsl import Builder

# Enough independent sums to hide the latency of two multiply-add units, within 16 registers.
_SUMS = 12
_LOOPS = 10_000_000
# Several times any processor's cache.
_BUFFER_BYTES = 1 << 30
_ATTEMPTS = 10


class Limits(NamedTuple):
    """Per second, on all of the threads together."""

    flops: float
    bytes: float


class _MultiplyAdds:
    """A loop of nothing but multiply-adds in registers."""

    def emit(self, k: Builder) -> None:
        half = k.constant(0.5)
        sums = [k.variable(k.constant(float(start))) for start in range(_SUMS)]
        for _ in k.loop(k.begin, k.end):
            for total in sums:
                total.value = total.value.multiply_add(half, half)
        for total in sums:
            k.statement(f"store volatile {total.value}, ptr %words, align 4")


def pin(threads: int) -> None:
    """Keep this process, and all that it starts, on that many CPUs."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def description() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = found[1] if found else platform.machine()
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor} ({cache.current_target().name}), {system}"


def measure_limits(threads: int) -> Limits:
    target = next(iter(machine.runnable_targets().values()))
    code = machine.LoadedCode(cache.generate(_MultiplyAdds(), target))
    # Calling through CFUNCTYPE releases the GIL, as does NumPy's maximum.
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)(code.address)
    result = np.empty(target.lanes, np.float32)
    loops = [partial(loop, result.ctypes.data, None, 0, _LOOPS)] * threads
    flops = 2 * target.lanes * _SUMS * _LOOPS * threads / _best_seconds(loops)
    parts = np.array_split(np.ones(_BUFFER_BYTES // 4, np.float32), threads)
    return Limits(flops, _BUFFER_BYTES / _best_seconds([part.max for part in parts]))


def _best_seconds(tasks: Sequence[Callable[[], object]]) -> float:
    times = []
    with ThreadPoolExecutor(len(tasks)) as pool:
        for _ in range(_ATTEMPTS):
            start = time.perf_counter()
            list(pool.map(lambda task: task(), tasks))
            times.append(time.perf_counter() - start)
    return min(times)
