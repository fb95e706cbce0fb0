"""Cutting a trained model where its features are, and joining a new classifier to it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image

from tapeflow import layers
from tapeflow.core.dtypes import Array
from tapeflow.layers.base import Layer
from tapeflow.layers.symbolic import Input, SymbolicTensor
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model
from tapeflow.tasks.images.preprocessing import ImageRecipe
from tapeflow.tasks.retraining.model_steps import Step, Steps, steps_of


@dataclass(frozen=True)
class Backbone:
    """`model` gives a vector for each picture, from the output of the base's layer `end`."""

    model: Model
    end: str
    is_pooled: bool
    is_graph: bool

    def with_classifier(self, kernel: Array, bias: Array) -> Model:
        """Return the model that goes on to `softmax(features @ kernel + bias)`."""
        name = _unused_name("classes", self.model)
        dense = layers.Dense(len(bias), "softmax", kernel_initializer="zeros", name=name)
        scores = dense(self.model.output)
        dense.set_weights([kernel, bias])
        return Model(self.model.inputs, scores, name=_unused_name("classifier", self.model))


def cut_backbone(base: Model | GraphModel, recipe: ImageRecipe, end: str | None) -> Backbone:
    """Cut `base` after the layer or node `end`, or else before its classifier.

    The backbone shares its weights with `base`.
    """
    steps = steps_of(base)
    step = _feature_step(steps) if end is None else _named_step(steps, end)
    if isinstance(base, GraphModel):
        declared = base._inputs[base._required[0]]
        start: SymbolicTensor = Input(
            recipe.sample(Image.new("RGB", (1, 1))).shape,
            batch_size=declared.shape[0] if declared.shape else None,
            name=base._required[0].node,
            dtype=declared.dtype or "float32",
        )
        cut = Model(start, base.cut(step.name)(start))
    else:
        assert step.placeholder is not None
        cut = Model(base.inputs, step.placeholder)
    features, name = cut.output, _unused_name("features", cut)
    shape = features.shape
    if len(shape) < 2 or shape[0] != cut.input.shape[0]:
        raise ValueError(
            f"{step.name!r} gives shape {shape}, which is not a row for each picture. Name another "
            "layer with --features."
        )
    is_pooled = len(shape) in (3, 4) and sum(size != 1 for size in shape[1:]) > 1
    if is_pooled:
        features = _pool(len(shape), step.is_channels_first, name)(features)
    elif len(shape) > 2:
        features = layers.Flatten(name=name)(features)
    return Backbone(Model(cut.inputs, features), step.name, is_pooled, isinstance(base, GraphModel))


def _pool(rank: int, is_channels_first: bool, name: str) -> Layer:
    if rank == 3:
        return layers.GlobalAveragePooling1D(name=name)
    layout = "channels_first" if is_channels_first else "channels_last"
    return layers.GlobalAveragePooling2D(data_format=layout, name=name)


def _feature_step(steps: Steps) -> Step:
    for output in steps.outputs:
        if classifier := _classifier_before(output):
            return _before_hidden_layers(classifier.sources[0])
    if len(steps.outputs) != 1:
        raise ValueError(
            f"the model has {len(steps.outputs)} outputs and none is a classifier's. Name the "
            "layer whose output is the features with --features."
        )
    # A model that was published without its classifier gives features itself.
    return steps.outputs[0]


def _classifier_before(output: Step) -> Step | None:
    """Return the last dense layer or 1x1 convolution, if what follows it makes scores or logits."""
    has_scores, is_linear = False, True
    for step in _chain(output):
        has_scores = has_scores or step.gives_scores
        is_linear = is_linear and step.role != "other" and step.activation == "linear"
        if step.role in ("dense", "pointwise"):
            return step if has_scores or is_linear else None
        if step.role == "convolution":
            break
    return None


def _before_hidden_layers(features: Step) -> Step:
    """Pass over the hidden dense layers of a head on a convolutional net.

    They have kept only what tells the old classes apart.
    """
    for step in _chain(features):
        if step.role in ("pool", "pointwise", "convolution"):
            break
        if step.role == "dense" and _follows_convolution(step):
            features = step.sources[0]
    return features


def _chain(step: Step) -> Iterator[Step]:
    """Yield `step` and those before it, back to the input or to where branches join."""
    while len(step.sources) == 1:
        yield step
        step = step.sources[0]


def _follows_convolution(step: Step) -> bool:
    pending, seen = [step], {step}
    while pending:
        if (step := pending.pop()).role in ("convolution", "pointwise"):
            return True
        pending += [source for source in step.sources if source not in seen]
        seen.update(step.sources)
    return False


def _named_step(steps: Steps, name: str) -> Step:
    """A graph's names are long, so the parts after any slash will do."""
    named = [step for step in steps.in_order if step.sources]
    matches = [step for step in named if step.name == name] or [
        step for step in named if step.name.endswith(f"/{name}")
    ]
    if len(matches) > 1:
        raise ValueError(
            f"--features: {name!r} fits {len(matches)} results, from {matches[0].name!r} to "
            f"{matches[-1].name!r}"
        )
    if not matches:
        names = [step.name for step in named]
        close = [x for x in names if name in x][-1:] or difflib.get_close_matches(name, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The last ones are {names[-4:]}."
        raise ValueError(f"--features: no layer or node is named {name!r}. {hint}")
    return matches[0]


def _unused_name(name: str, model: Model) -> str:
    taken = {layer.name for layer in model._all_layers()} | {model.input.name}
    while name in taken:
        name = f"new_{name}"
    return name
