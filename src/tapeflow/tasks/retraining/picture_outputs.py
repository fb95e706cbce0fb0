"""A model's output for each of many picture files."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.data.prefetching import prefetched
from tapeflow.models.graph_model import GraphModel
from tapeflow.models.model import Model
from tapeflow.tasks.images.preprocessing import ImageRecipe
from tapeflow.tasks.predicting import MANY_CALLS, predict_once

# From a description and a total, to the function that counts what is done.
Progress: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@dataclass
class PictureOutputs:
    rows: dict[Path, Array] = field(default_factory=dict)
    # Equal for files that give the model the same input.
    digests: dict[Path, bytes] = field(default_factory=dict)
    # Why each of the other files could not be read.
    skipped: dict[Path, str] = field(default_factory=dict)


def picture_outputs(
    model: Model | GraphModel,
    recipe: ImageRecipe,
    paths: Sequence[Path],
    batch_size: int,
    advance: Callable[[int], None],
) -> PictureOutputs:
    found, compiles = PictureOutputs(), len(paths) >= MANY_CALLS

    def batches() -> Iterator[dict[Path, Array]]:
        samples = _samples(recipe, paths, found)
        while batch := dict(islice(samples, batch_size)):
            yield batch

    for batch in prefetched(batches(), 2):
        samples = list(batch.values())
        # A full last batch reuses the compiled plan, and suits a graph whose batch is fixed.
        samples += samples[-1:] * (batch_size - len(samples))
        [rows] = predict_once(model, {model.inputs[0].name: np.stack(samples)}, compiles).values()
        found.rows.update(zip(batch, rows, strict=False))
        advance(len(batch))
    return found


def _samples(
    recipe: ImageRecipe, paths: Sequence[Path], found: PictureOutputs
) -> Iterator[tuple[Path, Array]]:
    for path in paths:
        try:
            # A pipe would block.
            if not path.is_file():
                raise ValueError(f"{path} is not a regular file")
            sample = recipe.read(path)
        except ValueError as error:
            found.skipped[path] = str(error)
        except OSError as error:
            found.skipped[path] = f"{path}: {error.strerror}"
        else:
            found.digests[path] = hashlib.sha256(sample.data).digest()
            yield path, sample
