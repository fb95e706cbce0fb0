"""The inference workloads in LiteRT, whose interpreter hands the graph to XNNPACK."""

from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from benchmarks import files, tfjs
from benchmarks.workloads import Array

NAME = f"LiteRT {metadata.version('ai-edge-litert')}"
_Run = Callable[[], list[Array]]


def mobilenet(threads: int) -> _Run:
    return _bound(threads, *files.tflite_image_net("mobilenet"))


def resnet18(threads: int) -> _Run:
    return _bound(threads, *files.tflite_image_net("resnet18"))


def mobilenet_int8(threads: int) -> _Run:
    return _bound(threads, *files.tflite_image_net("mobilenet", is_int8=True))


def published(threads: int, request: str) -> _Run:
    return _bound(threads, *tfjs.read_request(request))


def _bound(threads: int, path: Path, inputs: list[Array]) -> _Run:
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    for end, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(end["index"], x)
    views = [interpreter.tensor(end["index"]) for end in interpreter.get_output_details()]

    def run() -> list[Array]:
        interpreter.invoke()
        return [view() for view in views]

    return run
