"""Holds the backend `webgpu` to the results recorded from TensorFlow.js, on all cores.

Usage: webgpu.py SHARED_FOLDER [--all]

A software adapter takes a tenth of a second to compile a shader, and seconds to run a large model.
So without --all it takes a fixed share, which needs under four minutes on two cores.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SHARED, IS_ALL = Path(sys.argv[1]), sys.argv[2:] == ["--all"]
# The share is every so-manyth case of each set, and these models.
STRIDES = {
    "conformance": {"ops": 4, "kernels": 4, "grads": 4},
    "zoo": {"layers": 4, "training": 4},
}
MODELS = ["movenet-lightning", "blazeface", "esrgan-slim-x2", "vscode-language"]
# Mesa's optimiser takes longer than it saves, and each process has one core.
MESA = {"GALLIVM_PERF": "nopt", "LP_NUM_THREADS": "1", "XDG_RUNTIME_DIR": tempfile.gettempdir()}


def write_share(corpus, name, stride, folder):
    with gzip.open(SHARED / corpus / f"{name}.jsonl.gz") as cases:
        share = cases.readlines()[:: 1 if IS_ALL else stride]
    (folder / f"{name}.jsonl.gz").write_bytes(gzip.compress(b"".join(share), 1))


def jobs(folder):
    """Yield lists of commands. Those in one list share their shaders, so they take turns."""
    replay, check = SHARED / "conformance" / "replay.py", SHARED / "zoo" / "check.py"
    for corpus, strides in STRIDES.items():
        for name, stride in strides.items():
            write_share(corpus, name, stride, folder)
            given = [name, "--cases", folder]
            is_zoo = corpus == "zoo"
            yield [[check, *given]] if is_zoo else [[replay, *given], [replay, "--jit", *given]]
    index = json.loads((SHARED / "zoo" / "index.json").read_bytes())
    for name in [model["name"] for model in index["models"]] if IS_ALL else MODELS:
        yield [[check, "--only", name, "models"]]


def passes(commands):
    statuses = []
    for script, *arguments in commands:
        command = [sys.executable, "-B", "-W", "ignore", script, "--backend", "webgpu", *arguments]
        began = time.monotonic()
        done = subprocess.run(command, env=MESA | os.environ, stdout=subprocess.PIPE, text=True)
        name = " ".join(x for x in arguments if isinstance(x, str) and x != "--cases")
        print(
            f"webgpu, {name} ({time.monotonic() - began:.0f} s): {done.stdout}".strip(), flush=True
        )
        statuses.append(done.returncode)
    return not any(statuses)


with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
    results = list(pool.map(passes, jobs(Path(folder))))
sys.exit(not all(results))
