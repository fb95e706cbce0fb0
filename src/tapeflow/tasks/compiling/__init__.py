"""Compiling a model or a function for browsers, and checking the result."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from tapeflow.core.context import unobserved
from tapeflow.core.dtypes import Shape
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.subject import Subject
from tapeflow.formats.web import planning
from tapeflow.formats.web.bundle import Backend, Interface, bundle_of, laid_out
from tapeflow.formats.web.node import OLDEST_NODE, node_command, node_judge
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model
from tapeflow.tasks.comparison import Difference
from tapeflow.tasks.compiling.check import Check
from tapeflow.tasks.compiling.job import Job
from tapeflow.tasks.images.in_pages import PictureOptions
from tapeflow.tasks.images.preprocessing import ImageRecipe

UNCHECKED = (
    f"the compiled code was not run against Python, as that needs Node {OLDEST_NODE} or later"
)


class Compiled(NamedTuple):
    files: dict[str, bytes]
    backend: Backend
    interface: Interface
    # For each plan, those of its inputs.
    shapes: list[list[Shape]]
    recipe: ImageRecipe | None
    # From Python's results. None if there is no Node, and empty if the results are random.
    differences: list[Difference] | None


def compile_for_pages(
    source: Model | GraphModel | Subject,
    choices: Sequence[planning.Shapes] = (),
    quantize: planning.Quantization | None = None,
    pictures: PictureOptions = PictureOptions(),  # noqa: B008
    backend: Backend = "wasm",
) -> Compiled:
    if quantize not in (None, *get_args(planning.Quantization)):
        raise ExportError(f"compiled weights can be 'float16' or 'uint8', but not {quantize!r}")
    if len(choices) > planning.MOST_PLANS:
        raise ExportError(f"{len(choices)} shapes are over the limit of {planning.MOST_PLANS}")
    with unobserved():
        job = Job(source, choices, pictures)
        exact, names = planning.traced_alike(job.subject, job.shapes)
        plans = [planning.with_quantized(plan, quantize) for plan in exact]
        # What is too large is refused here, before anything runs it.
        layout = laid_out(list(map(planning.optimized, plans)), backend)
        interface = job.interface(names)
        files = bundle_of(layout, interface)
        differences = None
        if (command := node_command()) is not None:
            with node_judge(command) as judge, tempfile.TemporaryDirectory() as scratch:
                check = Check(job, names, judge, Path(scratch))
                differences = check.differences(files, exact, plans)
    return Compiled(files, backend, interface, job.shapes, job.recipe, differences)
