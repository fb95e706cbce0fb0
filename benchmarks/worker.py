"""Runs one workload in one library. It reports its first results, then times a round on request."""

import importlib
import json
import os
import statistics
import sys
import time

CHECKED_CALLS = 10
_WARM_UP_SECONDS = 0.1
_ROUND_SECONDS = 0.5


def main(library: str, workload: str, threads: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    peer = importlib.import_module(f"benchmarks.peers.with_{library}")
    run = getattr(peer, workload)(threads)
    results = [run() for _ in range(CHECKED_CALLS)]
    plain = [result.tolist() if hasattr(result, "tolist") else result for result in results]
    print(json.dumps({"version": peer.VERSION, "results": plain}), flush=True)
    for _ in sys.stdin:
        for seconds in (_WARM_UP_SECONDS, _ROUND_SECONDS):
            times, end = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                run()
                times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
