"""Training all of a classifier's layers on picture files."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.data.prefetching import prefetched
from tapeflow.layers.symbolic import Input
from tapeflow.models.callbacks import Callback, Logs
from tapeflow.models.model import Model
from tapeflow.tasks.images.preprocessing import ImageRecipe
from tapeflow.tasks.retraining.picture_outputs import Progress
from tapeflow.train import adam, cosine_decay


class _Counting(Callback):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        self._advance(1)


def fine_tune(
    model: Model,
    recipe: ImageRecipe,
    targets: Mapping[Path, int],
    class_weights: Array,
    *,
    epochs: int,
    learning_rate: float,
    batch_size: int,
    seed: int,
    progress: Progress,
) -> None:
    paths, generator = list(targets), np.random.default_rng(seed)
    steps = math.ceil(epochs * len(paths) / batch_size)
    order = np.concatenate([generator.permutation(len(paths)) for _ in range(epochs)])

    def batches() -> Iterator[tuple[Array, Array, Array]]:
        for indices in np.resize(order, (steps, batch_size)):
            chosen = [paths[index] for index in indices]
            wanted = np.array([targets[path] for path in chosen])
            yield np.stack(list(map(recipe.read, chosen))), wanted, class_weights[wanted]

    model.trainable = True
    start = Input(model.input.shape[1:], batch_size=model.input.shape[0], dtype=model.input.dtype)
    # The statistics of a few small batches would spoil those that batch norms have learned.
    as_in_prediction = Model(start, model(start, training=False))
    # Adam's first steps move every weight by the whole rate, so the rate starts low.
    warmup = steps // 4
    rate = cosine_decay(learning_rate, steps - warmup, warmup_steps=warmup)
    as_in_prediction.compile(adam(rate), "sparse_categorical_crossentropy")
    with progress("Fine-tuning", steps) as advance:
        as_in_prediction.fit(prefetched(batches(), 2), callbacks=_Counting(advance), verbose=0)
