"""`tf.profile`."""

import gc
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tapeflow.core.context import listeners
from tapeflow.core.memory import memory
from tapeflow.core.monitoring import KernelProfile, Recorder
from tapeflow.pickles import pickled


@pickled
@dataclass(frozen=True)
class Profile:
    """What `profile` found. Printing it gives a table by kernel, slowest first.

    `new_tensors` and `new_bytes` are what the function left behind, and `peak_bytes` is the most
    that its kernels' outputs took at one time.
    """

    result: Any
    kernels: list[KernelProfile]
    new_tensors: int
    new_bytes: int
    peak_bytes: int

    @property
    def kernel_names(self) -> list[str]:
        """The names in `kernels`, each once, in the order of their first calls."""
        return list(dict.fromkeys(kernel.name for kernel in self.kernels))

    def __str__(self) -> str:
        by_name = defaultdict(list)
        for kernel in self.kernels:
            by_name[kernel.name].append(kernel)
        rows = [
            (
                sum(k.kernel_time_ms for k in calls),
                len(calls),
                sum(k.bytes_added for k in calls),
                name,
            )
            for name, calls in by_name.items()
        ]
        lines = ["{:10.3f} {:6} {:14,}  {}".format(*row) for row in sorted(rows, reverse=True)]
        return "\n".join([f"{'ms':>10} {'calls':>6} {'bytes':>14}  kernel", *lines])


def profile(f: Callable[[], Any]) -> Profile:
    """Call `f`, and report the time and bytes of each kernel that it runs on this thread.

    A compiled plan reports each of its steps. Call `f` once before, to leave compiling out.

    Args:
        f: A function of no arguments, which is called once.

    Returns:
        What `f` returned, a record of each kernel in running order, and the memory that it took.

    >>> report = tf.profile(lambda: tf.sin(tf.ones([10])))
    >>> [(kernel.name, kernel.bytes_added) for kernel in report.kernels], report.new_bytes
    ([('Fill', 40), ('Sin', 40)], 40)
    """
    if not callable(f):
        raise TypeError(f"profile: expected a function, got a {type(f).__name__}")
    # Garbage that happened to be collected during the call would count against it.
    gc.collect()
    recorder, outer, before = Recorder(), listeners.recorder, memory()
    try:
        listeners.recorder = listeners.transfers = recorder
        result = f()
    finally:
        listeners.recorder = listeners.transfers = outer
    if outer is not None:
        for kernel in recorder.kernels:
            outer.add(kernel)
    after = memory()
    growth = after.num_tensors - before.num_tensors, after.num_bytes - before.num_bytes
    return Profile(result, recorder.kernels, *growth, recorder.peak_bytes)
