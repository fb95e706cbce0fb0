"""`tf.load_model`."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from typing import TypeVar

from tapeflow.core.context import unobserved
from tapeflow.core.deferred import Deferred
from tapeflow.core.errors import ModelFormatError
from tapeflow.core.user_warnings import warn_user
from tapeflow.formats.checkpoints import run_of
from tapeflow.formats.files.advice import advice
from tapeflow.formats.files.fields import Json, expect, field, state_in
from tapeflow.formats.files.limits import (
    MAX_LOOP_ITERATIONS,
    MAX_WEIGHT_BYTES,
    MOST_JSON_BYTES,
    MOST_VALUES_PER_SAMPLE,
)
from tapeflow.formats.files.opening import open_source
from tapeflow.formats.files.other_formats import NotAModelError
from tapeflow.formats.files.recognition import TITLES
from tapeflow.formats.files.shards import listed_shards
from tapeflow.formats.files.source import ReplacedError, Source, shard_parts, without_secrets
from tapeflow.formats.keras.translation import translate
from tapeflow.formats.metadata import labels_in, own_section, read_metadata
from tapeflow.formats.readers import check_choices, read_other
from tapeflow.formats.request import Choices, Request
from tapeflow.formats.state.arrays import ArrayReader
from tapeflow.formats.state.reader import apply_state
from tapeflow.formats.state.structure import NeedsCodeError, check_is_buildable, read_structure
from tapeflow.formats.tfjs.graph_reader import read_definition
from tapeflow.formats.tfjs.topology_reader import check_classes, read_model
from tapeflow.formats.tfjs.training_reader import restore_training
from tapeflow.formats.tfjs.weights import read_weights_and_state
from tapeflow.models.checkpoints import runs
from tapeflow.models.graph_building import with_weights
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model

# How often a load starts again because a save has replaced the model under it.
_MOST_RESTARTS = 10

Result = TypeVar("Result")


def load_model(
    source: str | os.PathLike[str],
    *,
    max_weight_bytes: int = MAX_WEIGHT_BYTES,
    max_loop_iterations: int = MAX_LOOP_ITERATIONS,
    signature: str | None = None,
    tags: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    compact_weights: bool = False,
) -> Model | GraphModel:
    """Open a TF.js, Keras, SavedModel, frozen graph, TFLite or ONNX model.

    Content tells the format, and not a file's name. A damaged or unsupported file raises
    `ModelFormatError`, and one that cannot be reached `OSError`. Nothing in a file is executed.

    Args:
        source: The model's file, its folder, a zip or a tar.gz: as a path, a `file:` URL or an
            http(s) URL. A handle on TF Hub or Kaggle works too. A path may go on inside an
            archive.
        max_weight_bytes: The most memory that the decoded weights may take.
        max_loop_iterations: The most loop iterations and recursive calls in one run of a graph
            model.
        signature: Which function of a SavedModel or a TFLite model to open.
        tags: Which graph of a SavedModel to open.
        outputs: The names of the tensors at which a graph is to end, in place of its own outputs.
        compact_weights: Whether large weights that the file stores in 8 or 16 bits stay that size
            in memory even where that is slower: in 3×3 convolutions, and as TF.js's uint16.
            Elsewhere they do so anyway.

    Returns:
        A `Model` for a Keras or layers model, or else a `GraphModel`. A checkpoint, or a model that
        tapeflow or TF.js saved with its optimizer, comes as it was built, compiled and ready to
        train on. Its `labels` are the class names that its maker stored with it. It computes the
        network alone, without ml5's scaling.
    """
    location = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(location, str):
        raise TypeError(f"load_model: source must be a path or a URL, got {type(source).__name__}")
    limits = {"max_weight_bytes": max_weight_bytes, "max_loop_iterations": max_loop_iterations}
    for name, limit in limits.items():
        if not isinstance(limit, Real) or not limit >= 0:
            raise ValueError(f"load_model: {name} must be a number, 0 or more, got {limit!r}")
    if not isinstance(signature, str | None):
        raise TypeError(f"load_model: signature must be a name, got {signature!r}")
    choices = Choices(signature, _names("tags", tags), _names("outputs", outputs))

    def read(document: Json, files: Source) -> Model | GraphModel:
        if (state := state_in(document)) is not None and _has_shards(state, document, files):
            try:
                return _whole_model_in(
                    document, state, files, max_weight_bytes, max_loop_iterations
                )
            except NeedsCodeError as error:
                cure = f"{error}. To train on, build the model and call model.restore(path)"
                if not document.get("modelTopology"):
                    raise ModelFormatError(f"it holds only a model's state: {cure}") from None
                warn_user(f"load_model: this is the checkpoint's graph, for predicting: {cure}.")
        return model_in(document, files, max_weight_bytes, max_loop_iterations)

    with open_files(location, max_weight_bytes) as files:
        check_choices(files.format, choices)
        if files.format == "tfjs":
            model = _ending_at(read_current(files, read), choices.outputs)
        else:
            request = Request(files, files.name, max_weight_bytes, max_loop_iterations, *choices)
            model = read_other(request)
    if compact_weights:
        for weight in model._weights.values() if isinstance(model, GraphModel) else model.weights:
            if isinstance(data := weight._current()._data, Deferred):
                data.keep_compact()
    return model


def _names(what: str, given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    names = [given] if isinstance(given, str) else given
    if names is None:
        return None
    if not (isinstance(names, Sequence) and names and all(isinstance(x, str) for x in names)):
        raise TypeError(f"load_model: {what} must be a name or a list of names, got {given!r}")
    return tuple(names)


def stored_model(files: Source, choices: Choices) -> tuple[Model | GraphModel, Json | None]:
    """Return the model without any checkpoint's state, and its JSON if it is TF.js's."""
    if files.format != "tfjs":
        return read_other(Request(files, files.name, **choices._asdict())), None
    document = files.document()
    return _ending_at(model_in(document, files), choices.outputs), document


def _ending_at(model: Model | GraphModel, outputs: Sequence[str] | None) -> Model | GraphModel:
    if outputs is None:
        return model
    if not isinstance(model, GraphModel):
        raise ModelFormatError("outputs can be chosen in a graph, but this is a layers model")
    return model.cut(outputs)


def read_current(files: Source, read: Callable[[Json, Source], Result]) -> Result:
    """Call `read` with a TF.js model's JSON and files, and again if a save replaces them."""
    if files.format != "tfjs":
        raise ModelFormatError(f"open this {TITLES[files.format]} with tf.load_model")
    for _ in range(_MOST_RESTARTS):
        with suppress(ReplacedError):
            return read(files.document(), files)
    return read(files.document(), files)


@contextmanager
def open_files(location: str, max_weight_bytes: int = MAX_WEIGHT_BYTES) -> Iterator[Source]:
    """Give a model's files. An error in reading them becomes one that names the file."""
    label = without_secrets(location) if "://" in location else location
    with ExitStack() as cleanup, unobserved():
        try:
            files = open_source(location, max_weight_bytes + MOST_JSON_BYTES, cleanup)
            label = files.label
            yield files
        except NotAModelError as error:
            raise ModelFormatError(f"{label}: {error}. {advice(error, location)}") from None
        except RecursionError:
            raise ModelFormatError(f"{label}: it is nested too deeply") from None
        except (ValueError, TypeError, OverflowError) as error:
            # The layers check their own arguments, and here those came from the file.
            raise ModelFormatError(f"{label}: {error}") from error


def model_in(
    document: Json,
    files: Source,
    max_weight_bytes: int = MAX_WEIGHT_BYTES,
    max_loop_iterations: int = MAX_LOOP_ITERATIONS,
) -> Model | GraphModel:
    """Return the model that TF.js finds in a file, without any checkpoint's state."""
    return _with_records(
        _load(document, files, max_weight_bytes, max_loop_iterations), document, files
    )


def follow_run(model: Model | GraphModel, document: Json) -> None:
    if (run := run_of(document)) is not None:
        runs[model] = run


def _has_shards(state: Json, document: Json, files: Source) -> bool:
    """A checkpoint may be published without those of its state."""
    names = listed_shards(state)
    for name in names:
        with suppress(FileNotFoundError):
            files.size(shard_parts(name))
            return True
    if names:
        files.check_unchanged(document.get("weightsManifest"))
        warn_user(f"load_model: without {names[0]}, the checkpoint has no state of training")
    return not names


def _whole_model_in(
    document: Json, state: Json, files: Source, max_weight_bytes: int, max_loop_iterations: int
) -> Model | GraphModel:
    structure = field(state, "structure", dict, "the state")
    check_is_buildable(structure)
    arrays = ArrayReader(document, files, max_weight_bytes)
    model = read_structure(document, structure, arrays, max_loop_iterations)
    if isinstance(model, Model):
        _restore_keys(model, document)
    apply_state(model, state, arrays)
    return _with_records(model, document, files)


def _with_records(model: Model | GraphModel, document: Json, files: Source) -> Model | GraphModel:
    if isinstance(model, Model):
        _check_output_sizes(model)
        model._user_metadata = document.get("userDefinedMetadata")
    model._metadata = read_metadata(document, files)
    model.labels = labels_in(model._metadata)
    follow_run(model, document)
    return model


def _load(
    document: Json, files: Source, max_weight_bytes: int, max_loop_iterations: int
) -> Model | GraphModel:
    manifest = document.get("weightsManifest")
    # The `format` key is often absent, so the topology decides.
    if "node" in field(document, "modelTopology", dict, "the file"):
        definition = read_definition(document)
        # Unsupported ops are named before any weight is read.
        definition.check(definition.entries(), None)
        manifest = [] if manifest is None else manifest
        weights, _ = read_weights_and_state(manifest, files, max_weight_bytes)
        return with_weights(definition, weights, max_loop_iterations)
    topology, rename_weights = translate(document)
    check_classes(topology)
    weights, state = read_weights_and_state(manifest, files, max_weight_bytes)
    model = read_model(topology, rename_weights(weights))
    _restore_keys(model, document)
    if state_in(document) is None:
        restore_training(model, document, state)
    return model


def _restore_keys(model: Model, document: Json) -> None:
    """Those of a dict of inputs or outputs, which also name the scores."""
    keys = expect(own_section(document).get("keys", {}), dict, "'keys'")
    model._set_keys(keys.get("inputs"), keys.get("outputs"))


def _check_output_sizes(model: Model) -> None:
    networks = (layer for layer in model._all_layers() if isinstance(layer, Model))
    for y in (y for network in networks for call in network._calls for y in call.outputs):
        if math.prod(size or 1 for size in y.shape) > MOST_VALUES_PER_SAMPLE:
            raise ModelFormatError(
                f"layer {y.name!r} gives shape {y.shape}, over the limit of "
                f"{MOST_VALUES_PER_SAMPLE} values"
            )
