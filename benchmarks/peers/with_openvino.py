"""The inference workloads in OpenVINO: float32, its latency mode, and one reused request."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import files, generation, tfjs
from benchmarks.workloads import Array

# Importing OpenVINO sends an event through this package, unless it cannot be imported.
# `make bench` leaves it out, and this covers any other environment.
sys.modules["openvino_telemetry"] = None
openvino = importlib.import_module("openvino")

NAME = f"OpenVINO {openvino.__version__.partition('-')[0]}"
_Run = Callable[[], list[Array]]


def mobilenet(threads: int) -> _Run:
    return _bound(threads, *files.onnx_image_net("mobilenet"))


def resnet18(threads: int) -> _Run:
    return _bound(threads, *files.onnx_image_net("resnet18"))


def encoder(threads: int) -> _Run:
    return _bound(threads, *files.encoder())


def minilm(threads: int) -> _Run:
    return _bound(threads, *files.minilm())


def gpt2_file(threads: int) -> Callable[[], Array]:
    request = _request(threads, files.gpt2(), None)
    return generation.from_file(lambda x: request.infer(x, share_inputs=True).to_tuple())


gpt2_jit = gpt2_file


def published(threads: int, request: str) -> _Run:
    try:
        return _bound(threads, *tfjs.read_request(request))
    except RuntimeError as error:
        # Such as an operator of MediaPipe's own. The last line says which.
        sys.exit(f"  {str(error).strip().splitlines()[-1]}")


def _bound(threads: int, path: Path, inputs: list[Array]) -> _Run:
    request = _request(threads, path, [x.shape for x in inputs])
    for tensor, x in zip(request.input_tensors, inputs, strict=True):
        tensor.data[...] = x
    request.infer()
    outputs = [tensor.data for tensor in request.output_tensors]

    def run() -> list[Array]:
        request.infer(share_outputs=True)
        return outputs

    return run


def _request(threads: int, path: Path, shapes: list[tuple[int, ...]] | None) -> object:
    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape(dict(enumerate(map(openvino.PartialShape, shapes))))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # It would take bfloat16 or float16 on a CPU that has them.
        "INFERENCE_PRECISION_HINT": "f32",
        # It would take one thread for each core, though it may have been given two of one.
        "ENABLE_HYPER_THREADING": True,
    }
    return core.compile_model(model, "CPU", settings).create_infer_request()
