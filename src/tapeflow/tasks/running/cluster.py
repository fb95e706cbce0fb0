"""Scoring files with Ray Data, on workers that need not see them.

A task on this machine reads each file. A worker scores a copy of it, with the scorer that a local
run uses. Rows hold pickles, so that Arrow has no names or arrays to convert.
"""

import math
import pickle
import re
import tempfile
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tapeflow.backends.native.threads import set_num_threads
from tapeflow.compiler.mode import get_jit_mode, set_jit_mode
from tapeflow.core.backend import get_backend, set_backend
from tapeflow.core.extras import import_extra
from tapeflow.core.user_warnings import warn_user
from tapeflow.core.version import __version__
from tapeflow.tasks.running.ray_session import ray_session
from tapeflow.tasks.running.scoring import Result, Scorer

# Decoding a file takes one thread, so many small workers beat a few large ones.
_CPUS_PER_WORKER = 1
_MOST_FILES_PER_BLOCK = 64
# Several each, so that all workers end at about the same time.
_BLOCKS_PER_WORKER = 4
_READERS = 2
# Ray replaces a worker that dies at work, but by default not one that dies as it starts.
_MOST_FAILED_STARTS = 3
# Well below the 2 GiB of an Arrow cell.
_MOST_BYTES_SENT = 2**29

Row = dict[str, Any]


@contextmanager
def scoring_on_ray(
    scorer: Scorer, files: Sequence[Path], address: str
) -> Iterator[Iterator[Result]]:
    """Start or join Ray, and give what `scorer.score(files)` would."""
    with ray_session(address) as ray:
        results = _results(ray, scorer, files)
        try:
            yield results
        except ray.exceptions.RayError as error:
            raise ChildProcessError(f"--ray: {_cause(error)}") from error
        finally:
            results.close()


def _results(ray: Any, scorer: Scorer, files: Sequence[Path]) -> Generator[Result, None, None]:
    sources = [_source(path) for path in files]
    sent = [(path, source) for path, source in zip(files, sources, strict=True) if source]
    rows = iter(_dataset(ray, scorer, sent).iter_rows() if sent else ())
    for path, source in zip(files, sources, strict=True):
        result, warned = pickle.loads(next(rows)["outcome"]) if source else (None, [])
        for category, message in warned:
            warnings.warn(message, category, stacklevel=1)
        if result is None:
            # What cannot be sent is tried here, which also gives a local run's words for the cause.
            (result,) = scorer.score([path])
            if source and result.error is None:
                warn_user("Ray's processes may not read some files, which are scored here instead")
        yield result


def _source(path: Path) -> Path | None:
    """Return where another process finds the file, unless it is missing, a pipe or too large."""
    try:
        is_sent = path.is_file() and path.stat().st_size <= _MOST_BYTES_SENT
        return path.resolve() if is_sent else None
    except OSError:
        return None


def _dataset(ray: Any, scorer: Scorer, sent: list[tuple[Path, Path]]) -> Any:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    context.max_consecutive_actor_init_deaths = _MOST_FAILED_STARTS
    room = int(ray.cluster_resources().get("CPU", 0)) // _CPUS_PER_WORKER
    if not room:
        warn_user("the Ray cluster has no CPUs, so this waits until it gets some")
    workers = min(max(room, 1), len(sent))
    blocks = max(math.ceil(len(sent) / _MOST_FILES_PER_BLOCK), workers * _BLOCKS_PER_WORKER)
    names = [{"paths": pickle.dumps(paths)} for paths in sent]
    contents = ray.data.from_items(names, override_num_blocks=min(blocks, len(sent))).map(
        _read,
        compute=ray.data.TaskPoolStrategy(size=_READERS),
        # A head node often offers none, and the workers may hold all that there are.
        num_cpus=0,
        label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    )
    stored = ray.put(pickle.dumps(scorer))
    return contents.map(
        _Worker,
        fn_constructor_args=(__version__, get_backend(), get_jit_mode(), stored),
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=workers),
        num_cpus=_CPUS_PER_WORKER,
    )


def _read(row: Row) -> Row:
    path, source = pickle.loads(row["paths"])
    try:
        content = source.read_bytes()
    except OSError:
        content = None
    return {"file": pickle.dumps((path, content))}


class _Worker:
    """Holds one copy of the model, for all the files that come its way."""

    def __init__(self, version: str, backend: str, jit_mode: Any, stored: Any) -> None:
        ray = import_extra("ray", "ray", "--ray")
        if version != __version__:
            raise ValueError(f"a worker has tapeflow {__version__}, and this machine {version}")
        set_num_threads(int(ray.get_runtime_context().get_assigned_resources()["CPU"]))
        set_backend(backend)
        set_jit_mode(jit_mode)
        self._scorer: Scorer = pickle.loads(ray.get(stored))

    def __call__(self, row: Row) -> Row:
        path, content = pickle.loads(row["file"])
        outcome = (None, []) if content is None else self._score(path, content)
        return {"outcome": pickle.dumps(outcome)}

    def _score(self, path: Path, content: bytes) -> tuple[Result, list[tuple[type[Warning], str]]]:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("default", UserWarning)
            copy = Path(folder, path.name)
            copy.write_bytes(content)
            (result,) = self._scorer.score([copy])

        def renamed(text: str) -> str:
            return text.replace(str(copy), str(path))

        error = None if result.error is None else renamed(result.error)
        assumed = tuple(map(renamed, result.assumed))
        warned = [(warning.category, renamed(str(warning.message))) for warning in seen]
        return replace(result, file=str(path), error=error, assumed=assumed), warned


def _cause(error: Exception) -> str:
    """Ray's message holds the worker's whole traceback."""
    lines = str(error).strip().splitlines()
    if missing := [line for line in lines if "No module named" in line]:
        return f"{missing[-1].strip()}. Each machine needs tapeflow {__version__} installed."
    raised = [line for line in lines if re.match(r"[\w.]+Error: ", line)]
    return f"a worker failed: {raised[-1] if raised else lines[0]}"
