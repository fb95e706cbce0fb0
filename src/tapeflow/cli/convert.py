"""`tapeflow convert`: a model in another form, checked against the original."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from tapeflow.cli import compiled, converter_flags, terminal
from tapeflow.cli.figures import byte_count, print_rows
from tapeflow.cli.image_options import (
    NormalizeOption,
    RangeOption,
    ResizeOption,
    SizeOption,
    picture_options,
)
from tapeflow.cli.sample_options import ShapeOption, shape_choices, sizing_from

if TYPE_CHECKING:
    from tapeflow.formats.tfjs.quantization import Quantization
    from tapeflow.formats.web.bundle import Backend
    from tapeflow.tasks.comparison import Difference
    from tapeflow.tasks.conversion import Conversion, Format

# As a share of an output's range. Beyond it, quantising is likely to change answers.
_NOTABLE = 0.05
_ONNX_UNCHECKED = (
    "the file passes onnx.checker, but its numbers were not compared with the original's. "
    "For that, run: pip install onnxruntime"
)


class _Format(StrEnum):
    LAYERS = "layers"
    GRAPH = "graph"
    ONNX = "onnx"
    KERAS = "keras"
    WASM = "wasm"
    WEBGPU = "webgpu"


class _Quantization(StrEnum):
    FLOAT16 = "float16"
    UINT16 = "uint16"
    UINT8 = "uint8"


def convert(
    context: typer.Context,
    model: terminal.ModelArgument,
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="The folder, or the .zip, .onnx or .keras file, to write."
        ),
    ],
    to: Annotated[
        _Format | None,
        typer.Option(
            help="By default, what OUT's suffix says; or layers if TensorFlow.js computes those "
            "rightly, and else graph. wasm compiles it for browsers, with no runtime, and "
            "webgpu also for their GPUs."
        ),
    ] = None,
    quantize: Annotated[
        _Quantization | None,
        typer.Option(help="Store the weights in half the bytes, or with uint8 in a quarter."),
    ] = None,
    size: SizeOption = None,
    shape: ShapeOption = None,
    as_json: terminal.JsonOption = False,
    resize: ResizeOption = None,
    pixel_range: RangeOption = None,
    normalize: NormalizeOption = None,
) -> None:
    """Rewrite a model for browsers, ONNX or Keras, and check the result against the original.

    With --to wasm or webgpu, --shape fixes the sizes, and may be repeated for several. --size,
    --resize, --range and --normalize say how a page's pictures are prepared.

    Otherwise --size and --shape only size the check's inputs: free sizes stay free.
    """
    from tapeflow.tasks.conversion import STEPS, convert_model

    sizing = sizing_from(None, size, shape)
    flags = context.obj
    kind = converter_flags.output_format(flags, cast("Format | None", to and to.value), out)
    packing = converter_flags.packing(
        flags, cast("Quantization | None", quantize and quantize.value)
    )
    choose = partial(converter_flags.choices, flags)
    pictures = picture_options(size, resize, pixel_range, normalize)
    if to in (_Format.WASM, _Format.WEBGPU):
        from tapeflow.tasks.compiling import UNCHECKED

        folder, made = compiled.compile_model(
            model, out, cast("Backend", to.value), shape_choices(shape), packing, pictures, choose
        )
        report, lines = compiled.as_json(folder, made), compiled.summary(folder, made)
        differences, runner, unchecked = made.differences, "Node", UNCHECKED
    elif resize or pixel_range or normalize:
        raise ValueError("--resize, --range and --normalize are for --to wasm and --to webgpu")
    else:
        with terminal.progress("Converting", STEPS) as advance:
            done = convert_model(
                model, out, to=kind, packing=packing, sizing=sizing, choose=choose, advance=advance
            )
        report, lines, differences = _as_json(done), _summary(done), done.differences
        runner, unchecked = "ONNX Runtime" if done.format == "onnx" else "tapeflow", _ONNX_UNCHECKED
    if as_json:
        rows = None if differences is None else list(map(_row, differences))
        terminal.print_json(report | {"differences": rows})
    else:
        for line in lines:
            print(terminal.plain(line))
        if differences:
            _print_differences(differences, runner, report["samples"])
    if differences is None:
        terminal.note(f"warning: {unchecked}")
    elif packing.is_lossy and not all(found.relative <= _NOTABLE for found in differences):
        terminal.note("warning: quantising changes the answers notably; try it on your own data")
    elif not packing.is_lossy and not all(found.is_rounding for found in differences):
        terminal.note("The code is right. On these inputs, the model itself magnifies rounding.")


def _row(x: Difference) -> dict[str, Any]:
    return {"output": x.output, "absolute": x.absolute, "relative": x.relative, "fault": x.fault}


def _as_json(done: Conversion) -> dict[str, Any]:
    return {
        "path": str(done.path),
        "format": done.format,
        "reasons": done.reasons,
        "tfjs": done.tfjs and done.tfjs._asdict(),
        "size": done.size_after and done.size_after._asdict(),
        "samples": done.runs,
    }


def _summary(done: Conversion) -> Iterator[str]:
    if done.tfjs is None or done.size_after is None:
        kind = "an ONNX" if done.format == "onnx" else "a Keras 3"
        yield f"Wrote {done.path}, {kind} model of {byte_count(done.path.stat().st_size)}."
        return
    after = byte_count(done.size_after.weight_bytes)
    before = byte_count(done.size_before.weight_bytes) if done.size_before else after
    was = "" if before == after else f" (the original has {before})"
    yield f"Wrote {done.path}, a {done.format} model with {after} of weights{was}."
    if done.reasons:
        yield "It is a graph, because TensorFlow.js's layers cannot run it:"
        yield from (f"  {reason}" for reason in done.reasons)
    if done.tfjs.works:
        when = "In a browser" if done.path.is_dir() else "Once it is unzipped"
        yield f"{when}, {done.tfjs.loader} opens its model.json, and {done.tfjs.method} runs it."
    else:
        yield f"tapeflow runs it, but {done.tfjs.loader} would refuse it or compute something else:"
        yield from (f"  {problem}" for problem in done.tfjs.problems)


def _print_differences(
    differences: list[Difference], runner: str, samples: list[dict[str, tuple[int, ...]]]
) -> None:
    runs = dict.fromkeys(" + ".join(map(str, shapes.values())) for shapes in samples)
    print(f"Ran it in {runner} against the original, on random inputs of shape {', '.join(runs)}:")
    rows = [
        (f"  {x.output}", x.fault or f"{x.absolute:.2g}", "" if x.fault else f"{x.relative:.2g}")
        for x in differences
    ]
    print_rows([("  Output", "Largest difference", "Relative to its range"), *rows], "<>>")
