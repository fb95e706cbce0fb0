"""The files of a compiled model."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Literal, NamedTuple

from tapeflow.backends.native.codegen import wasm
from tapeflow.backends.native.codegen.bands import WINDOW_BYTES
from tapeflow.backends.native.codegen.target import WASM, WASM_RELAXED
from tapeflow.backends.native.image import Image, compile_graph
from tapeflow.compiler.static import StaticGraph
from tapeflow.core.dtypes import Shape
from tapeflow.formats.files.fields import Json
from tapeflow.formats.web import linking
from tapeflow.formats.web.gpu_linking import GpuProgram
from tapeflow.layers.symbolic import OpenShape

Backend = Literal["wasm", "webgpu"]

SCRIPT, TYPES, WORKER = "model.js", "model.d.ts", "model-worker.js"
MODULES = {"model.wasm": WASM, "model-relaxed.wasm": WASM_RELAXED}
SHADERS = "model-webgpu.bin"
FIRST_LINE = "// Written by tapeflow. Convert the model again rather than edit this file.\n"
# Some static hosts take no file over 25 MB.
SHARD_BYTES = 24_000_000
# A plan is right for any number of threads. Tuned for two, it is as fast on one.
_TUNED_THREADS = 2
_STAMP_BYTES = 8
_STACK_BYTES = 1 << 19
_WASM_ONLY_TYPES = "export type Backend = 'wasm';\n"
ARRAYS = {"float32": "Float32Array", "int32": "Int32Array", "bool": "Uint8Array"}


class Interface(NamedTuple):
    """What a page sees of a model, beside its shapes and dtypes."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    # Whether any count of samples may run, so many at a time as a plan's first axis says.
    has_free_batch: bool = False
    labels: Sequence[str] | None = None
    # How a picture becomes the only input.
    picture: Json | None = None


def shard_name(number: int) -> str:
    return f"model-weights-{number + 1}.bin"


class Layout(NamedTuple):
    """Plans, each for other shapes, with their places in one memory, and maybe on a GPU."""

    plans: Sequence[StaticGraph]
    images: Sequence[Image]
    linked: linking.Linked
    gpu: GpuProgram | None


def laid_out(plans: Sequence[StaticGraph], backend: Backend = "wasm") -> Layout:
    """Raise if a kernel has no generated code, or if the plans need too much memory."""
    images = [compile_graph(plan.graph, WASM, _TUNED_THREADS)[0] for plan in plans]
    weights = [[x._array() for x in plan.weights] for plan in plans]
    gpu = GpuProgram([plan.graph for plan in plans], weights) if backend == "webgpu" else None
    return Layout(plans, images, linking.link(images, weights, gpu.digests if gpu else ()), gpu)


def bundle_of(layout: Layout, interface: Interface) -> dict[str, bytes]:
    """Return the files by name, the script last."""
    plans, images, linked, gpu = layout
    codes = [wasm.compile_module(linked.kernels, target) for target in MODULES.values()]
    shaders = _gpu_code(layout, gpu) if gpu else b""
    weights = b"".join(x.content for x in linked.weights.values())
    # Each file holds it, so that a cache cannot mix the files of two conversions.
    digest = hashlib.sha256(weights)
    digest.update(b"".join([linked.tables, *codes, shaders]))
    stamp = digest.digest()[:_STAMP_BYTES]
    tables = wasm.custom_section(b"tables", linked.tables) + wasm.custom_section(b"stamp", stamp)
    modules = {name: code + tables for name, code in zip(MODULES, codes, strict=True)}
    modules |= {SHADERS: shaders + stamp} if gpu else {}
    shards = {
        shard_name(number): weights[start : start + SHARD_BYTES] + stamp
        for number, start in enumerate(range(0, len(weights), SHARD_BYTES))
    }
    described = list(map(_described, plans, images, linked.plans))
    manifest = {
        "inputs": _ends(interface.inputs, "inputs", described, interface.has_free_batch),
        "outputs": _ends(interface.outputs, "outputs", described, interface.has_free_batch),
        "labels": interface.labels,
        "picture": interface.picture,
        "hasFreeBatch": interface.has_free_batch,
        "plans": described,
        "state": [base64.b64encode(x._array().tobytes()).decode() for x in plans[0].state],
        "stamp": stamp.hex(),
        "sizes": {name: len(content) for name, content in (modules | shards).items()},
        "shards": list(shards),
        "limits": dict(zip(MODULES, map(wasm.limits_position, codes), strict=True)),
        "memory": {
            "pool": linking.POOL,
            "mostThreads": linking.MOST_THREADS,
            "tables": linked.tables_address,
            "pieces": linked.pieces_address,
            "end": linked.tables_address + len(linked.tables),
            "stackBytes": _STACK_BYTES,
            "workspaceBytes": WINDOW_BYTES,
        },
    }
    texts = {
        WORKER: FIRST_LINE + _source("worker.js"),
        TYPES: _types(manifest),
        SCRIPT: _script(manifest),
    }
    return {**shards, **modules, **{name: text.encode() for name, text in texts.items()}}


def download_bytes(files: Mapping[str, bytes], backend: Backend = "wasm") -> tuple[int, int]:
    """Return how much code a page gets, at most, and how many weights."""
    sizes = {name: len(content) for name, content in files.items()}
    code = sizes[WORKER] + max(sizes[x] for x in MODULES) if backend == "wasm" else sizes[SHADERS]
    weights = sum(size for name, size in sizes.items() if name.endswith(".bin") and name != SHADERS)
    return sizes[SCRIPT] + code, weights


def _gpu_code(layout: Layout, gpu: GpuProgram) -> bytes:
    """Shaders repeat one another, and few hosts would compress them."""
    program = gpu.described(layout.linked.weights) | {
        "plans": list(map(_described, layout.plans, layout.images, gpu.plans)),
        "state": [x.dtype for x in layout.plans[0].state],
    }
    return zlib.compress(json.dumps(program, separators=(",", ":")).encode(), 9)


def _described(plan: StaticGraph, image: Image, linked: Json) -> Json:
    def tensors(side: str, slots: list[int]) -> list[Json]:
        found = (image.slots[slot] for slot in slots)
        pairs = zip(found, linked[side], strict=True)
        return [{"shape": x.shape, "dtype": x.dtype, "address": at} for x, at in pairs]

    inputs, outputs = tensors("inputs", image.inputs), tensors("outputs", image.outputs)
    kept = len(inputs) - len(plan.state)
    count, later = kept - plan.keys, iter(outputs[len(plan.shapes) :])
    for y, shape in zip(outputs, plan.shapes, strict=False):
        if None in shape:
            y |= {"openShape": shape, "shapeAddress": next(later)["address"]}
    return linked | {
        "inputs": inputs[:count],
        "keys": inputs[count:kept],
        "state": [[x["address"], y["address"]] for x, y in zip(inputs[kept:], later, strict=True)],
        "outputs": outputs[: len(plan.shapes)],
    }


def _ends(names: Sequence[str], side: str, plans: list[Json], has_free_batch: bool) -> list[Json]:
    """Describe the inputs or the outputs, with None for each size that is not always the same."""
    ends = []
    for position, name in enumerate(names):
        tensors = [plan[side][position] for plan in plans]
        shape = _common([x.get("openShape", x["shape"]) for x in tensors])
        shape = (None, *shape[1:]) if has_free_batch else shape
        ends.append({"name": name, "shape": shape, "dtype": tensors[0]["dtype"]})
    return ends


def _common(shapes: Sequence[Shape]) -> OpenShape:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=False))


def _script(manifest: Json) -> str:
    # A bundler copies the files that it finds named in just this way.
    addresses = "".join(
        f"  '{name}': () => new URL('./{name}', import.meta.url),\n" for name in manifest["sizes"]
    )
    parts = ["loading.js", "inputs.js", "running.js", "wasm.js", "threads.js"]
    parts += ["pictures.js"] if manifest["picture"] else []
    parts += ["webgpu.js", "widening.js", "either.js"] if _has_gpu(manifest) else ["wasm_only.js"]
    header = f"const manifest = {_literal(manifest)};\nconst addresses = {{\n{addresses}}};\n"
    code = (re.sub(r"(?m)^ *//.*\n+", "", _source(name)) for name in parts)
    return "\n".join([FIRST_LINE + header, *code])


def _types(manifest: Json) -> str:
    def members(side: str, kind: str) -> str:
        ends = manifest[side]
        return "".join(
            f"  {_literal(x['name'])}: {kind.format(ARRAYS[x['dtype']])};\n" for x in ends
        )

    given = "Input<{}>" + (" | Picture" if manifest["picture"] else "")
    only = f" | Inputs[{_literal(manifest['inputs'][0]['name'])}]"
    return (
        f"{FIRST_LINE}export interface Inputs {{\n{members('inputs', given)}}}\n\n"
        f"export interface Outputs {{\n{members('outputs', 'Tensor<{}>')}}}\n\n"
        f"export type Given = Inputs{only if len(manifest['inputs']) == 1 else ''};\n\n"
        f"{_source('webgpu.d.ts') if _has_gpu(manifest) else _WASM_ONLY_TYPES}\n"
        f"{_source('model.d.ts')}"
    )


def _has_gpu(manifest: Json) -> bool:
    return SHADERS in manifest["sizes"]


def _literal(value: object) -> str:
    """A model's names stay text, also in a script that is pasted into a page."""
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")


def _source(name: str) -> str:
    return (files(__package__) / "js" / name).read_text("utf-8")
