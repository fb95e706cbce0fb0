"""`tapeflow convert --to wasm` and `--to webgpu`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapeflow.cli import terminal
from tapeflow.cli.figures import byte_count

if TYPE_CHECKING:
    from tapeflow.formats.files.recognition import FormatName
    from tapeflow.formats.request import Choices
    from tapeflow.formats.web.bundle import Backend
    from tapeflow.formats.web.planning import Shapes
    from tapeflow.tasks.compiling import Compiled
    from tapeflow.tasks.images.in_pages import PictureOptions
    from tapeflow.tasks.packing import Packing


def compile_model(
    location: str,
    out: str,
    backend: Backend,
    shapes: Sequence[Shapes],
    packing: Packing,
    pictures: PictureOptions,
    choose: Callable[[FormatName], Choices],
) -> tuple[Path, Compiled]:
    from tapeflow.formats import ml5
    from tapeflow.formats.export.refusal import ExportError
    from tapeflow.formats.files.locations import local_path
    from tapeflow.formats.loading import open_files, stored_model
    from tapeflow.formats.web.folder import check_folder, write_bundle
    from tapeflow.tasks.compiling import compile_for_pages

    folder = local_path(out) if out else None
    if folder is None or folder.suffix.lower() in (".zip", ".onnx", ".keras", ".js", ".wasm"):
        raise ValueError(f"--to {backend} writes a folder, but OUT is {out!r}")
    if packing.needs_repacking or packing.shard_bytes:
        raise ValueError(
            f"--to {backend} takes --quantize, but no patterns, shard size or metadata"
        )
    check_folder(folder)
    quantize: Any = packing.quantize
    with terminal.progress("Compiling", 2) as advance:
        with open_files(location) as files:
            model, _ = stored_model(files, choose(files.format))
        advance(1)
        try:
            compiled = compile_for_pages(model, shapes, quantize, pictures, backend)
        except ExportError as error:
            raise ValueError(error.cause) from error
        write_bundle(folder, compiled.files)
        advance(1)
    if ml5.META_KEY in model._metadata and compiled.recipe is None:
        terminal.note("warning: the compiled model is the network alone, without ml5's scaling")
    return folder, compiled


def as_json(folder: Path, done: Compiled) -> dict[str, Any]:
    from tapeflow.formats.web.bundle import download_bytes

    code, weights = download_bytes(done.files, done.backend)
    size = {"code_bytes": code, "weight_bytes": weights}
    if done.backend == "webgpu":
        size["fallback_code_bytes"], _ = download_bytes(done.files)
    return {
        "path": str(folder),
        "format": done.backend,
        "size": size,
        "samples": [dict(zip(done.interface.inputs, x, strict=True)) for x in done.shapes],
        "free_batch": done.interface.has_free_batch,
        "assumed": list(done.recipe.assumed) if done.recipe else [],
    }


def summary(folder: Path, done: Compiled) -> Iterator[str]:
    from tapeflow.formats.web.bundle import download_bytes

    code, weights = map(byte_count, download_bytes(done.files, done.backend))
    yield f"Wrote {folder}, of which a page downloads {code} of code and {weights} of weights."
    if done.backend == "webgpu":
        fallback = byte_count(download_bytes(done.files)[0])
        yield f"Without WebGPU it runs as WebAssembly, with {fallback} of code and those weights."
        yield "Only the WebAssembly is checked here: Node cannot run shaders."
    inputs, _, has_free_batch, *_ = done.interface
    for shapes in done.shapes:
        shown = [("any", *shape[1:]) if has_free_batch else shape for shape in shapes]
        pairs = zip(inputs, shown, strict=True)
        yield f"It takes {', '.join(f'{name} [{_listed(shape)}]' for name, shape in pairs)}."
    if done.recipe is not None:
        yield "It also takes an image, a canvas or a video as it is."
        yield from done.recipe.assumed
    yield "In a page: import { load } from './model.js'; await (await load()).run(input)"


def _listed(sizes: Sequence[object]) -> str:
    return ", ".join(map(str, sizes))
