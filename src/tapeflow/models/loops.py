"""The loops of `fit` and `evaluate`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tapeflow.core.backend import backends
from tapeflow.core.dtypes import FLOATS
from tapeflow.core.tensor import Tensor
from tapeflow.core.undo import Bounds, current_undo
from tapeflow.core.variable import Variable, load_values, store_values
from tapeflow.models.averages import RunningAverages
from tapeflow.models.callbacks import Callback
from tapeflow.models.feeds import Arrays, Stream
from tapeflow.models.history import History
from tapeflow.models.objective import Batch, Objective
from tapeflow.models.own_steps import OwnSteps, RunningLogs
from tapeflow.models.progress import TrainingProgress
from tapeflow.models.resuming import Run

if TYPE_CHECKING:
    from tapeflow.models.training import Trainable

# From this many values, a look at the weights after each step is worth not keeping a second copy.
_LARGE_STATE = 1 << 25
# With more weights, a shape's first step is compiled too, as an eager one holds the state twice.
_MOST_EAGER_WEIGHTS = 1 << 22


Steps: TypeAlias = Objective | OwnSteps


def evaluate(steps: Steps, feed: Arrays | Stream, count: int | None) -> dict[str, float]:
    averages = steps.averages()
    for batch in islice(feed, count):
        result: Any = steps.test_step(batch)
        averages.add(result, len(batch.inputs[0]))
    if not averages.samples:
        raise _nothing_in(feed)
    return averages.scores()


class _Undo:
    """The values from before the last two steps. Tensors are immutable, so they cost no copy.

    They do keep a step from being written in place, so it lets go if that is sure to be finite.
    """

    def __init__(self, steps: Steps, bounds: dict[Variable, tuple[int, Bounds]]) -> None:
        self._steps, self.bounds = steps, bounds
        self._state: list[Variable] = []
        self._snapshots: deque[list[Tensor]] = deque(maxlen=2)
        self._follow(steps.state())
        self._newly_written = steps.newly_written if isinstance(steps, OwnSteps) else {}

    def _follow(self, variables: Iterable[Variable]) -> None:
        self._state += variables
        self._trained = [x for x in self._state if x.trainable and x.dtype in FLOATS]
        # On a device, that look would take a copy of all the weights.
        is_on_host = backends.active not in backends.with_own_memory
        self._is_large = is_on_host and sum(x.size for x in self._state) > _LARGE_STATE

    def _follow_new_writes(self) -> None:
        if self._newly_written:
            self._follow(self._newly_written)
            for snapshot in self._snapshots:
                snapshot += self._newly_written.values()
            self._newly_written.clear()

    def __enter__(self) -> None:
        if self._is_large and self._snapshots and not self._is_ruined():
            self._snapshots.clear()
        self._snapshots.append(load_values(self._state)[1])
        self._token = current_undo.set(self)

    def let_go(self, written: Sequence[Variable]) -> None:
        self._follow_new_writes()
        may_fail = isinstance(self._steps, OwnSteps) and self._steps.may_refuse_labels()
        if not may_fail and not set(written).isdisjoint(self._trained):
            self._snapshots.clear()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        current_undo.reset(self._token)
        self._follow_new_writes()
        # Also on Ctrl-C, which may land between two writes of an eager step.
        if failure is not None:
            if self._snapshots:
                store_values(self._state, self._snapshots.pop())
            self.repair_weights()

    def repair_weights(self) -> bool:
        """Undo a step whose gradient, though not its loss, was NaN, and say if there was one."""
        is_ruined = self._is_ruined()
        if is_ruined and self._snapshots:
            store_values(self._state, self._snapshots.pop())
        return is_ruined

    def _is_ruined(self) -> bool:
        return not all(np.isfinite(weight._array()).all() for weight in self._trained)


class Training:
    """One call of `fit`."""

    def __init__(self, model: Trainable, steps: Steps, callbacks: Sequence[Callback]) -> None:
        self._model, self._steps, self._callbacks = model, steps, callbacks
        self._bounds: dict[Variable, tuple[int, Bounds]] = {}
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"fit: expected a tf.callbacks.Callback, got {callback!r}")
            callback.model = model

    def run(
        self,
        feed: Arrays | Stream,
        epochs: range,
        steps_per_epoch: int | None,
        validate: Callable[[], dict[str, float]] | None,
        verbose: bool,
    ) -> History:
        history, scores = History(), {}
        self._model.stop_training = False
        run = Run(self._model, self._callbacks, spans_epochs=steps_per_epoch is not None)
        endless = _repeated(feed, run)
        self._tell("on_train_begin", {})
        with (
            run.over(epochs) as remaining,
            TrainingProgress(epochs, steps_per_epoch or feed.steps, is_shown=verbose) as progress,
        ):
            for epoch in remaining:
                self._tell("on_epoch_begin", epoch, {})
                source = feed if steps_per_epoch is None else islice(endless, steps_per_epoch)
                averages = self._train_epoch(epoch, source, progress)
                if not averages.samples:
                    raise _nothing_in(feed)
                scores = averages.scores()
                if validate is not None:
                    scores.update(
                        (f"val_{name}", value) for name, value in run.validated(validate).items()
                    )
                history.epoch.append(epoch)
                for name, value in scores.items():
                    history.history.setdefault(name, []).append(value)
                progress.end_epoch(epoch, scores)
                run.end_epoch(epoch, logs := dict(scores))
                self._tell("on_epoch_end", epoch, logs)
                if self._model.stop_training:
                    break
        self._tell("on_train_end", dict(scores))
        return history

    def _train_epoch(
        self, epoch: int, source: Iterable[Batch], progress: TrainingProgress
    ) -> RunningAverages | RunningLogs:
        steps, averages = self._steps, self._steps.averages()
        undo: _Undo | None = None
        for step, batch in enumerate(source):
            if undo is None:
                # Not sooner, since a model may make its weights when it first sees data.
                undo = _Undo(steps, self._bounds)
                if sum(weight.size for weight in self._model.weights) > _MOST_EAGER_WEIGHTS:
                    steps.warm_up.eager_calls = 0
            self._tell("on_batch_begin", step, {})
            with undo:
                result: Any = steps.train_step(batch)
                if fault := averages.add(result, len(batch.inputs[0])):
                    raise _diverged(f"{fault} in epoch {epoch + 1}, batch {step + 1}")
            progress.step()
            if self._callbacks:
                self._tell("on_batch_end", step, averages.scores())
            if self._model.stop_training:
                break
        if undo is not None and undo.repair_weights():
            raise _diverged(f"the last gradient of epoch {epoch + 1} is not finite")
        return averages

    def _tell(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(*arguments)


def _diverged(symptom: str) -> ValueError:
    return ValueError(
        f"fit: {symptom}, so that step was undone. Look for NaN or huge values in the data, or "
        "lower the learning rate."
    )


def _repeated(feed: Arrays | Stream, run: Run) -> Iterator[Batch]:
    while True:
        is_empty = True
        for batch in run.one_pass(feed):
            is_empty = False
            yield batch
        if is_empty:
            raise _nothing_in(feed)


def _nothing_in(feed: Arrays | Stream) -> ValueError:
    return ValueError(
        f"{feed.op}: the dataset is empty. A generator is used up after one pass, so give "
        "tf.data.generator the function that makes it."
    )
