"""Guessing the pixel values that a model takes, when its file does not say."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from PIL import Image

from tapeflow.core.dtypes import Array
from tapeflow.layers.preprocessing import Normalization, Rescaling
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model
from tapeflow.tasks.predicting import predict_once

# What black and white become.
Range = tuple[float, float]
BYTES: Range = (0.0, 255.0)
UNIT: Range = (0.0, 1.0)
SIGNED: Range = (-1.0, 1.0)

_TRIAL_SIDE = 64
_Step = tuple[Literal["scale", "shift"], Array]
_RESIZING_LAYERS = ("Resizing", "CenterCrop", "Cropping2D", "Identity", "Permute", "Reshape")
_RESIZING_OPS = ("Cast", "Identity", "Reshape", "ResizeBilinear", "Transpose")


def likely_range(model: Model | GraphModel) -> tuple[Range, str | None]:
    """Return the range, and the sign in the model that points to it, if there is one."""
    if model.inputs[0].dtype == "int32":
        return BYTES, "the input is integers"
    steps = _graph_steps(model) if isinstance(model, GraphModel) else _layer_steps(model)
    for kind, values in steps:
        largest = np.abs(values).max(initial=0)
        # No model shrinks values from 0 to 1 so much, or moves them so far.
        if 0 < largest < 1 / 32 if kind == "scale" else largest > 16:
            return BYTES, "the model rescales its input"
    if (found := _range_kept_best(model)) is not None:
        return found, "a trial picture comes back well with those"
    return UNIT, None


def trial_picture(side: int) -> Image.Image:
    """Return smooth patches of colour, from dark to bright."""
    patches = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(patches).resize((side, side), Image.Resampling.BICUBIC)


def _range_kept_best(model: Model | GraphModel) -> Range | None:
    """An upscaler or a denoiser returns what it was given, and most closely in its own range."""
    shapes = [end.shape and end.shape[1:] for end in (*model.inputs, *model.outputs)]
    if shapes != [(None, None, 3)] * 2:
        return None
    given = np.asarray(trial_picture(_TRIAL_SIDE), np.float32) / 255
    errors = {}
    for black, white in (UNIT, SIGNED, BYTES):
        x = (black + given[None] * (white - black)).astype(model.inputs[0].dtype)
        try:
            (y,) = predict_once(model, {model.inputs[0].name: x}, False).values()
            blocks = y.reshape(_TRIAL_SIDE, y.shape[1] // _TRIAL_SIDE, _TRIAL_SIDE, -1, 3)
        except ValueError:
            return None
        error = np.abs((blocks.mean((1, 3)) - black) / (white - black) - given).mean()
        errors[black, white] = float(np.nan_to_num(error, nan=1))
    best = min(errors, key=errors.__getitem__)
    # A model that only resamples keeps all ranges alike.
    if errors[best] > 0.05 or max(errors.values()) - errors[best] < 1e-5:
        return None
    # Next to values up to 255 a bias hardly counts, so a net that was trained on those does
    # nearly as well from 0 to 1. One that was trained from 0 to 1 needs its biases.
    return BYTES if errors[BYTES] < 1.25 * errors[best] else best


def _layer_steps(model: Model) -> Iterator[_Step]:
    """Yield the arithmetic by constants with which the model starts."""
    for layer in model.layers:
        name = type(layer).__name__
        if isinstance(layer, Model):
            yield from _layer_steps(layer)
            if not all(_is_preprocessing(type(inner).__name__) for inner in layer.layers):
                return
        elif isinstance(layer, GraphModel):
            yield from _graph_steps(layer)
            return
        elif isinstance(layer, Rescaling):
            yield "scale", np.asarray(layer.scale)
            yield "shift", np.asarray(layer.offset)
        elif isinstance(layer, Normalization):
            yield "shift", layer._moments[0].numpy()
        elif not _is_preprocessing(name):
            return


def _is_preprocessing(name: str) -> bool:
    return name in (*_RESIZING_LAYERS, "Rescaling", "Normalization") or name.startswith("Random")


def _graph_steps(model: GraphModel) -> Iterator[_Step]:
    carriers = {model.inputs[0].node.partition(":")[0]}
    for node in model._definition.graph.needed(model._outputs):
        sources = [port.node for port in node.inputs]
        if not carriers.intersection(sources):
            continue
        constants = [model._weights[name] for name in sources if name in model._weights]
        if node.op in _RESIZING_OPS:
            carriers.add(node.name)
        elif constants and node.op in ("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Div"):
            carriers.add(node.name)
            values = constants[0].numpy()
            if node.op.endswith("Div"):
                yield "scale", 1 / values[values != 0]
            else:
                yield "scale" if node.op == "Mul" else "shift", values
