"""The model files that runtimes are given. Each is fetched or written once, and then cached."""

import hashlib
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from benchmarks import workloads
from benchmarks.workloads import Array

CACHE = platformdirs.user_cache_path("tapeflow") / "benchmarks"
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_TOKENS = 128


class Prediction(NamedTuple):
    path: Path
    inputs: list[Array]


def from_hub(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    found = try_to_load_from_cache(repository, name)
    return Path(found if isinstance(found, str) else hf_hub_download(repository, name))


def cached(name: str, source: bytes, content: Callable[[], bytes]) -> Path:
    """Return the file of that name, which is made anew only when its `source` has changed."""
    path = CACHE / hashlib.sha256(source).hexdigest()[:12] / name
    if not path.exists():
        from tapeflow.core.atomic_write import replacing

        made = content()
        with replacing(path) as file:
            file.write(made)
    return path


def onnx_image_net(name: str) -> Prediction:
    net = getattr(workloads, name)()
    path = _written(f"{name}.onnx", "as_onnx", lambda writer: writer.image_net(net))
    return Prediction(path, [np.ascontiguousarray(net.image.transpose(0, 3, 1, 2))])


def tflite_image_net(name: str, is_int8: bool = False) -> Prediction:
    net, file = getattr(workloads, name)(), f"{name}{'_int8' * is_int8}.tflite"
    path = _written(file, "as_tflite", lambda writer: writer.image_net(net, is_int8))
    return Prediction(path, [net.image])


def encoder() -> Prediction:
    net = workloads.encoder()
    path = _written("encoder.onnx", "as_onnx", lambda writer: writer.encoder(net))
    return Prediction(path, [net.tokens])


def gpt2() -> Path:
    return _written("distilgpt2.onnx", "as_onnx", lambda writer: writer.gpt2(gpt2_weights()))


def gpt2_weights() -> dict[str, Array]:
    from safetensors.numpy import load_file

    weights = load_file(from_hub("distilbert/distilgpt2", "model.safetensors"))
    return {name.removeprefix("transformer."): weight for name, weight in weights.items()}


def minilm(is_int8: bool = False) -> Prediction:
    path = from_hub(MINILM, f"onnx/model{'_quantized' * is_int8}.onnx")
    return Prediction(path, workloads.bert_inputs(workloads.token_ids(MINILM_TOKENS)))


def _written(name: str, writer: str, write: Callable[..., bytes]) -> Path:
    sources = Path(__file__).with_name(f"{writer}.py"), Path(workloads.__file__)
    source = b"".join(path.read_bytes() for path in sources)
    return cached(name, source, lambda: write(importlib.import_module(f"{__name__}.{writer}")))
