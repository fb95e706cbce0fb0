"""Runs one library's workloads, one at a time. Each line that it reads gets a line in answer.

A workload with its arguments is built and answered with its first results. A number is a round's
length in seconds, and the answer is each call's. `null` frees the workload.
"""

import base64
import gc
import importlib
import json
import sys
import time
from collections.abc import Callable

import numpy as np

_NAP_SECONDS, _MOST_NAPS = 0.01, 50


def time_calls(run: Callable[[], object], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return times


def _wait_for_rest() -> None:
    """Let the library's threads stop spinning, or they would slow the next library's turn."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 10:
            return


def _encoded(result: object) -> list[str]:
    outputs = result if isinstance(result, list) else [result]
    return [base64.b64encode(np.asarray(x).astype(np.float32).tobytes()).decode() for x in outputs]


def main(library: str) -> None:
    peer, run = importlib.import_module(f"benchmarks.peers.with_{library}"), None
    for line in sys.stdin:
        match json.loads(line):
            case [workload, arguments, checked_calls]:
                run = getattr(peer, workload)(*arguments)
                results = [_encoded(run()) for _ in range(checked_calls)]
                answer = {"name": peer.NAME, "results": results}
            case None:
                run, answer = None, gc.collect()
            case seconds:
                answer = time_calls(run, seconds)
        _wait_for_rest()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
