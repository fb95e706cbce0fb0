"""How many threads the native backend uses."""

import math
import os
import threading
from functools import cache

from tapeflow.core.discovery import importing
from tapeflow.kernels.checks import integer

_MOST_THREADS = 1024
_chosen: int | None = None


def set_num_threads(count: int) -> None:
    """Set how many threads generated code uses. Results do not change.

    Args:
        count: From 1 to 1024. It includes the calling thread, so 1 uses no other.
    """
    global _chosen
    _chosen = _checked("set_num_threads: count", integer("set_num_threads", "count", count))


def get_num_threads() -> int:
    """Tell how many threads generated code uses.

    Returns:
        The count that was set, or else TAPEFLOW_NUM_THREADS, or else that of the usable CPUs.
    """
    return _chosen or default_count()


@cache
def default_count() -> int:
    # On first need, as pathlib would make importing tapeflow a twentieth slower.
    with importing:
        from tapeflow.backends.native.quota import own_quota

    if text := os.environ.get("TAPEFLOW_NUM_THREADS"):
        return _checked("TAPEFLOW_NUM_THREADS", int(text) if text.strip().isdigit() else text)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min(allowed or 1, own_quota())))


def _checked(name: str, count: int | str) -> int:
    if isinstance(count, str) or not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"{name} must be a whole number from 1 to {_MOST_THREADS}, got {count!r}")
    return count


# Made here, as a hook that a late import registers during a fork would run only in part.
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not start with LLVM half way through another thread's work.
    os.register_at_fork(
        before=llvm_lock.acquire,
        after_in_parent=llvm_lock.release,
        after_in_child=llvm_lock.release,
    )
    # A forked worker often pins itself to fewer CPUs.
    os.register_at_fork(after_in_child=default_count.cache_clear)
