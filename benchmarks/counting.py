"""Prints what a model's warm call asks of WebGPU, under the limits of a page.

It wraps the functions of `wgpu`, as wasm/counting.mjs wraps a browser's. A dry run compiles and
runs no shader, and reads zeros. It prints null if any work came after a read.
"""

import argparse
import json
import os
import warnings
from collections import Counter
from typing import Any
from unittest import mock

import tapeflow as tf
from benchmarks import tfjs
from tapeflow.backends.webgpu.device import current_device
from tapeflow.backends.webgpu.limits import Limits

# Mesa's software adapter would spend most of its time optimising shaders.
os.environ.setdefault("GALLIVM_PERF", "nopt")


class _WorkAfterRead(BaseException):
    pass


def _counting(counts: Counter[str], is_dry: bool) -> None:
    from wgpu.backends import wgpu_native as native

    def wrap(owner: Any, name: str, key: str, amount: Any = lambda *_: 1) -> None:
        function = getattr(owner, name)

        def counted(*arguments: Any) -> Any:
            if is_dry and key == "dispatches" and counts["downloaded"]:
                raise _WorkAfterRead
            counts[key] += amount(*arguments)
            return function(*arguments)

        setattr(owner, name, counted)

    # The functions of the C library itself cannot be replaced.
    names = [f"wgpuComputePassEncoder{x}" for x in ("SetPipeline", "SetBindGroup")]
    names.append(dispatch := "wgpuComputePassEncoderDispatchWorkgroups")
    functions = {name: mock.Mock() if is_dry else getattr(native.lib, name) for name in names}
    native.lib = mock.Mock(names, **functions)
    own = current_device()
    device = own.raw
    if is_dry:
        for name in ("create_shader_module", "create_compute_pipeline", "create_bind_group"):
            setattr(device, name, mock.Mock())
        read = own.read
        own.read = lambda parts: [part * 0 for part in read(parts)]
    wrap(native.lib, dispatch, "dispatches")
    wrap(device.queue, "submit", "submissions")
    wrap(device.queue, "write_buffer", "uploaded", lambda buffer, offset, words: words.nbytes)
    wrap(own, "read", "downloaded", lambda parts: sum(nbytes for _, nbytes in parts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counting", description=__doc__)
    parser.add_argument("request")
    parser.add_argument("--dry", action="store_true")
    options, counts = parser.parse_args(), Counter[str]()
    path, (x,) = tfjs.read_request(options.request)
    # Eager first calls would need shaders that no later call does.
    tf.set_jit_mode("always")
    with warnings.catch_warnings(action="ignore"):
        tf.set_backend("webgpu")
    current_device().limits = Limits()
    _counting(counts, options.dry)
    model = tf.load_model(path)
    try:
        for _ in ("compiling", "warm"):
            counts.clear()
            results = model.predict(x)
            for y in results if isinstance(results, list) else [results]:
                y.numpy()
    except (_WorkAfterRead, ValueError, IndexError):
        if not options.dry:
            raise
        counts = None
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
