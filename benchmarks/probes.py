"""Measurements that need a new process. Each imports what it measures, and returns plain data."""

import importlib
import json
import re
import sys
import time
from pathlib import Path

_IMAGE_SHAPE = (1, 224, 224, 3)
_SIZE_COUNT = 200
# Compiling can be put off until a shape has come a few times.
_FIRST_CALLS, _WARM_CALLS = 4, 2


def import_seconds() -> float:
    importlib.import_module("numpy")
    start = time.perf_counter()
    importlib.import_module("tapeflow")
    return time.perf_counter() - start


def predictions(path: str, count: int) -> dict[str, float]:
    """Load an image model and use it. The time of day marks the last answer."""
    import numpy as np

    import tapeflow as tf

    model, image = tf.load_model(path), np.ones(_IMAGE_SHAPE, np.float32)
    for _ in range(count):
        model.predict(image).numpy()
    return {"answered_at": time.time(), "peak": _peak_bytes()}


def training(library: str, workload: str, threads: int) -> dict[str, float]:
    peer = importlib.import_module(f"benchmarks.peers.with_{library}")
    step = getattr(peer, workload)(threads)
    losses = [step() for _ in range(5)]
    return {"first_loss": losses[0], "peak": _peak_bytes()}


def changing_shapes(backend: str, sets: int) -> dict[str, object]:
    """Run sets of images through a small encoder and decoder, none the size of another."""
    import numpy as np

    import tapeflow as tf

    tf.set_backend(backend)
    tf.set_seed(0)
    model = tf.Sequential(
        [
            tf.Input((None, None, 3)),
            tf.layers.Conv2D(16, 3, padding="same", activation="relu"),
            tf.layers.MaxPooling2D(2),
            tf.layers.SeparableConv2D(32, 3, padding="same", activation="relu"),
            tf.layers.Conv2D(32, 3, padding="same", activation="relu"),
            tf.layers.UpSampling2D(2),
            tf.layers.Conv2D(3, 3, padding="same"),
        ]
    )
    rng, sides = np.random.default_rng(0), range(48, 128)
    sizes = rng.permutation([(height, width) for height in sides for width in sides])
    picture = rng.random((1, sides.stop, sides.stop, 3), np.float32)
    seconds, peaks, sums = [], [], []
    for chosen in np.split(sizes[: sets * _SIZE_COUNT], sets):
        start = time.perf_counter()
        for height, width in chosen:
            sums.append(float(np.abs(model.predict(picture[:, :height, :width]).numpy()).sum()))
        seconds.append(time.perf_counter() - start)
        peaks.append(_peak_bytes())
    return {"count": _SIZE_COUNT, "seconds": seconds[0], "peaks": peaks, "sums": sums}


def changing_lengths(threads: int, lengths: list[int]) -> dict[str, object]:
    """Run MiniLM at each length. Return what its first calls there take beyond warm ones."""
    from benchmarks import files, workloads
    from benchmarks.peers import with_tapeflow

    predict, extra = with_tapeflow.predictor(threads, files.minilm().path), []
    for length in lengths:
        inputs, times = workloads.bert_inputs(workloads.token_ids(length)), []
        for _ in range(_FIRST_CALLS + _WARM_CALLS):
            start = time.perf_counter()
            predict(inputs).numpy()
            times.append(time.perf_counter() - start)
        extra.append(sum(times[:_FIRST_CALLS]) - _FIRST_CALLS * min(times[_FIRST_CALLS:]))
    return {"extra_seconds": extra, "peak": _peak_bytes()}


def embeddings(library: str, threads: int, path: str) -> dict[str, object]:
    """Load MiniLM and embed tokenised sentences, one at a time and unpadded."""
    import numpy as np

    from benchmarks import files, workloads

    peer, model = importlib.import_module(f"benchmarks.peers.with_{library}"), files.minilm().path
    sentences = [workloads.bert_inputs(np.int64([x])) for x in json.loads(Path(path).read_text())]
    start = time.perf_counter()
    predict = peer.predictor(threads, model)
    results = [np.asarray(predict(inputs)).mean(-2).ravel() for inputs in sentences]
    return {"seconds": time.perf_counter() - start, "embeddings": np.array(results).tolist()}


def resident_bytes(path: str, width: int) -> int:
    """Return the memory that the process holds once a model of vectors is warm."""
    import numpy as np

    import tapeflow as tf

    model = tf.load_model(path)
    for _ in range(_FIRST_CALLS):
        model.predict(np.ones((1, width), np.float32)).numpy()
    return _status_bytes("VmRSS") if sys.platform == "linux" else _peak_bytes()


def pool_use(threads: int) -> dict[str, float]:
    """Return how many CPUs one model keeps busy as the thread count changes, and then at rest."""
    import tapeflow as tf
    from benchmarks.peers import with_tapeflow
    from benchmarks.worker import time_calls

    def busy_cpus(run: object) -> float:
        wall, cpu = time.perf_counter(), time.process_time()
        time_calls(run, 1)
        return (time.process_time() - cpu) / (time.perf_counter() - wall)

    predict = with_tapeflow.mobilenet(threads)
    for _ in range(4):
        predict()
    tf.set_num_threads(1)
    one = busy_cpus(predict)
    tf.set_num_threads(threads)
    return {"one": one, "all": busy_cpus(predict), "idle": busy_cpus(lambda: time.sleep(1))}


def _peak_bytes() -> int:
    # On Linux, the peak that getrusage reports starts from the parent's.
    if sys.platform == "linux":
        return _status_bytes("VmHWM")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _status_bytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)))
