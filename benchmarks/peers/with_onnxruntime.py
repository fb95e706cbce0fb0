"""The inference workloads in ONNX Runtime, with all of its graph optimisations."""

from collections.abc import Callable
from pathlib import Path

import onnxruntime

from benchmarks import files, generation, tfjs
from benchmarks.workloads import Array

NAME = f"ONNX Runtime {onnxruntime.__version__}"
_Run = Callable[[], list[Array]]


def mobilenet(threads: int) -> _Run:
    return _bound(threads, *files.onnx_image_net("mobilenet"))


def resnet18(threads: int) -> _Run:
    return _bound(threads, *files.onnx_image_net("resnet18"))


def encoder(threads: int) -> _Run:
    return _bound(threads, *files.encoder())


def minilm(threads: int) -> _Run:
    return _bound(threads, *files.minilm())


def minilm_int8(threads: int) -> _Run:
    return _bound(threads, *files.minilm(is_int8=True))


def gpt2_file(threads: int) -> Callable[[], Array]:
    return generation.from_file(predictor(threads, files.gpt2()))


gpt2_jit = gpt2_file


def published(threads: int, request: str) -> _Run:
    return _bound(threads, *tfjs.read_request(request))


def predictor(threads: int, path: Path) -> Callable[[list[Array]], list[Array]]:
    """Load a model for inputs of any size."""
    session = _session(threads, path, {})
    names = [x.name for x in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _bound(threads: int, path: Path, inputs: list[Array]) -> _Run:
    """Fix the model's free sizes to those of the inputs, and bind its buffers once."""
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ends = onnxruntime.InferenceSession(path, plain).get_inputs()
    sizes = {
        name: size
        for end, x in zip(ends, inputs, strict=True)
        for name, size in zip(end.shape, x.shape, strict=True)
        if isinstance(name, str)
    }
    session = _session(threads, path, sizes)
    feed = {end.name: x for end, x in zip(ends, inputs, strict=True)}
    outputs, binding = session.run(None, feed), session.io_binding()
    for name, x in feed.items():
        binding.bind_cpu_input(name, x)
    for end, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(end.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run() -> list[Array]:
        session.run_with_iobinding(binding)
        return outputs

    return run


def _session(threads: int, path: Path, sizes: dict[str, int]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
