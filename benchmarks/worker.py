"""Runs one workload in one library. It reports its first results, then times a round on request.

A request is a line with the round's length in seconds, and the answer a line with each call's.
"""

import base64
import importlib
import json
import sys
import time
from collections.abc import Callable

import numpy as np


def time_calls(run: Callable[[], object], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return times


def _encoded(result: object) -> list[str]:
    outputs = result if isinstance(result, list) else [result]
    return [base64.b64encode(np.asarray(x).astype(np.float32).tobytes()).decode() for x in outputs]


def main(library: str, workload: str, arguments: list, checked_calls: int) -> None:
    peer = importlib.import_module(f"benchmarks.peers.with_{library}")
    run = getattr(peer, workload)(*arguments)
    results = [_encoded(run()) for _ in range(checked_calls)]
    print(json.dumps({"name": peer.NAME, "results": results}), flush=True)
    for line in sys.stdin:
        print(json.dumps(time_calls(run, float(line))), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
