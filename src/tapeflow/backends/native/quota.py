"""The share of the CPUs' time that a container allows this process."""

import contextlib
import math
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def own_quota() -> float:
    return cpu_quota(_CGROUPS, _own_cgroup())


def cpu_quota(root: Path, group: str) -> float:
    """Return the CPUs' worth of time that a control group and its parents allow."""
    quota = math.inf
    for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
        with contextlib.suppress(OSError, ValueError):
            allowed, period = (root / folder / "cpu.max").read_text().split()
            quota = min(quota, int(allowed) / int(period))
    with contextlib.suppress(OSError, ValueError):
        files = (root / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period"))
        share, whole = (int(file.read_text()) for file in files)
        quota = min(quota, share / whole) if share > 0 else quota
    return quota


def _own_cgroup() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::"):
                return line.removeprefix("0::")
    return "/"
