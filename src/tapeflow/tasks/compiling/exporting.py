"""`tf.export_wasm` and `tf.export_webgpu`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tapeflow.core.dtypes import Shape
from tapeflow.core.user_warnings import warn_user
from tapeflow.formats.export.functions import subject_of_function
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.web.bundle import Backend
from tapeflow.formats.web.folder import check_folder, write_bundle
from tapeflow.formats.web.planning import ANY_INPUT, Quantization, Shapes
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model
from tapeflow.tasks.compiling import UNCHECKED, compile_for_pages
from tapeflow.tasks.images.in_pages import PictureOptions
from tapeflow.tasks.images.preprocessing import checked_normalization, checked_range


def export_wasm(
    model: Model | GraphModel | Callable[..., Any],
    path: str | os.PathLike[str],
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    quantize: Literal["float16", "uint8"] | None = None,
    resize: Literal["crop", "stretch", "pad"] | None = None,
    pixel_range: tuple[float, float] | None = None,
    normalize: tuple[Any, Any] | None = None,
) -> None:
    """Compile a model or a function to WebAssembly, with a `model.js` that needs no runtime.

    The result runs in Node against Python before it is written. Without Node, a warning says that
    it could not. A ValueError names what cannot be compiled: strings, a kernel of your own, and
    sizes that depend on data and have no bound.

    Args:
        model: A layers or graph model, or a function of tensors as `tf.export` takes.
        path: A folder, which any static host can serve. Other files in it stay.
        example_inputs: Only for a function, as in `tf.export`.
        shapes: The input's shape, or a dict of shapes by input. A list of those compiles for each,
            with one set of weights. It is needed for free sizes other than the batch, which takes
            any count if the samples are independent.
        quantize: "float16" or "uint8" stores kernels and embeddings in fewer bytes.
        resize: How a picture that a page passes is fitted, if not as the model's metadata says.
        pixel_range: What black and white become in such a picture.
        normalize: A mean and a std for its pixels from 0 to 1, each a number or one per channel.
    """
    _export("wasm", model, path, example_inputs, shapes, quantize, resize, pixel_range, normalize)


def export_webgpu(
    model: Model | GraphModel | Callable[..., Any],
    path: str | os.PathLike[str],
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    quantize: Literal["float16", "uint8"] | None = None,
    resize: Literal["crop", "stretch", "pad"] | None = None,
    pixel_range: tuple[float, float] | None = None,
    normalize: tuple[Any, Any] | None = None,
) -> None:
    """Compile a model or a function to WebGPU's shaders, with WebAssembly to fall back on.

    Its `model.js` is used as that of `tf.export_wasm` is. Converting needs no GPU, so only the
    WebAssembly is run against Python. A ValueError also names a kernel that has no shader, such as
    a `while_loop`, and a tensor that is too large for some GPUs.

    Args:
        model: A layers or graph model, or a function of tensors as `tf.export` takes.
        path: A folder, which any static host can serve. Other files in it stay.
        example_inputs: Only for a function, as in `tf.export`.
        shapes: The inputs' shapes, or a list of choices of them, as in `tf.export_wasm`.
        quantize: "float16" or "uint8" stores kernels and embeddings in fewer bytes.
        resize: How a picture that a page passes is fitted, if not as the model's metadata says.
        pixel_range: What black and white become in such a picture.
        normalize: A mean and a std for its pixels from 0 to 1, each a number or one per channel.
    """
    _export("webgpu", model, path, example_inputs, shapes, quantize, resize, pixel_range, normalize)


def _export(
    backend: Backend,
    model: Model | GraphModel | Callable[..., Any],
    path: str | os.PathLike[str],
    example_inputs: Any,
    shapes: Any,
    quantize: Quantization | None,
    resize: Literal["crop", "stretch", "pad"] | None,
    pixel_range: tuple[float, float] | None,
    normalize: tuple[Any, Any] | None,
) -> None:
    caller = f"export_{backend}"
    if not callable(model):
        raise TypeError(f"{caller}: expected a model or a function, got {type(model).__name__}")
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
        raise TypeError(f"{caller}: path must name a folder on disk, got {path!r}")
    if resize not in (None, "crop", "stretch", "pad"):
        raise ValueError(f"{caller}: resize must be 'crop', 'stretch' or 'pad', got {resize!r}")
    is_model = isinstance(model, Model | GraphModel)
    if is_model == (example_inputs is not None):
        raise TypeError(f"{caller}: a function needs example_inputs, and a model takes shapes")
    pictures = PictureOptions(
        None,
        resize,
        pixel_range and checked_range(list(pixel_range)),
        normalize and checked_normalization(*(np.ravel(x).tolist() for x in normalize)),
    )
    if any(pictures) and not is_model:
        raise TypeError(f"{caller}: only a model takes pictures, and this is a function")
    check_folder(folder := Path(path).expanduser())
    source: Any = model if is_model else subject_of_function(model, example_inputs)
    try:
        compiled = compile_for_pages(source, _listed(shapes), quantize, pictures, backend)
    except ExportError as error:
        error.caller = caller
        raise
    write_bundle(folder, compiled.files)
    if compiled.differences is None:
        warn_user(f"{caller}: {UNCHECKED}")


def _listed(shapes: Any) -> list[Shapes]:
    def checked(shape: Any) -> Shape:
        sizes = np.asarray(shape if isinstance(shape, list | tuple) else None)
        if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind != "i" or sizes.min() < 0)):
            raise ExportError(f"a shape is a tuple of sizes such as (1, 128), but got {shape!r}")
        return tuple(sizes.tolist())

    is_several = isinstance(shapes, list | tuple) and shapes and not np.isscalar(shapes[0])
    choices = shapes if is_several else [] if shapes is None else [shapes]
    by_name = (x if isinstance(x, Mapping) else {ANY_INPUT: x} for x in choices)
    return [{name: checked(shape) for name, shape in x.items()} for x in by_name]
