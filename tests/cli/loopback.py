"""Running a command in a network namespace that has only loopback, and cleaning up after it."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

AS_ROOT = [] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def require_namespace():
    try:
        trial = subprocess.run([*ISOLATED, "true"], capture_output=True, text=True, timeout=60)
        problem = trial.stderr.strip() or "unshare failed" if trial.returncode else None
    except OSError as error:
        problem = error
    if problem:
        reason = f"no network namespace can be made, and Ray runs only in one: {problem}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def isolated(command, **options):
    """Give the running process. It leads a session, whose process groups are all stopped after."""
    require_namespace()
    with subprocess.Popen([*ISOLATED, *command], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for pid in members(process):
                with suppress(ProcessLookupError):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)


def members(process):
    """Return the command line, by id, of each live process in the session that `process` leads."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(folder.name)) == process.pid:
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace")
    # One that has ended, but has not been waited for, has no command line.
    return {pid: command for pid, command in found.items() if command}


def listening_addresses(process):
    """Return the local address of each TCP listener in the namespace, as the kernel spells it."""
    tables = Path(f"/proc/{process.pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}


def packets_without_route(process):
    """Count the tries to reach anything but loopback. Aiming a UDP socket counts too."""
    net = Path(f"/proc/{process.pid}/net")
    names, values = (line.split() for line in (net / "snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])
