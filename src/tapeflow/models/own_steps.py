"""Running a model's `train_step` and `test_step` for `fit` and `evaluate`.

This serves a model that overrides them, and one whose outputs are known only once it runs.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tapeflow.compiler.jit import Jitted
from tapeflow.core.context import listeners, listening
from tapeflow.core.edits import following
from tapeflow.core.errors import GradientError
from tapeflow.core.tensor import Tensor, as_tensor
from tapeflow.core.trace import Trace
from tapeflow.core.variable import Variable
from tapeflow.layers.added_losses import own_ledger
from tapeflow.models.averages import stacked
from tapeflow.models.default_step import default_steps
from tapeflow.models.nests import taken_apart
from tapeflow.models.objective import Batch, Objective
from tapeflow.models.targets import check_labels
from tapeflow.ops.operands import with_dtype

if TYPE_CHECKING:
    from tapeflow.models.training import Trainable

# Each run builds at least one more part of the model. A GAN needs one.
_MOST_BUILDING_RUNS = 4


class Report(NamedTuple):
    """What a step gives."""

    # A scalar, or the name of the default step's score that is passed on as it came.
    logs: dict[str, Tensor | str]
    # The default step's averages, from which those scores come out exact for a whole epoch.
    averages: Tensor | None
    # For each of its targets that came straight from the batch: where, the goal and the classes.
    targets: list[tuple[int, int, int]]


class OwnSteps:
    def __init__(self, model: Trainable, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self.warm_up = objective.warm_up
        self._train = Jitted(self._report_training, self.warm_up)
        self._test = Jitted(self._report_test, objective.test_step.warm_up)
        self._written: dict[Variable, None] = {}
        # The earlier values of the variables that a step has just written for the first time.
        self.newly_written: dict[Variable, Tensor] = {}
        # The batch under way, and the targets of every step so far.
        self._data: Any = None
        self._targets: set[tuple[int, int, int]] = set()

    def state(self) -> list[Variable]:
        """Return the variables that `train_step` is known to write, whoever holds them."""
        self.newly_written.clear()
        return list(self._written)

    def averages(self) -> RunningLogs:
        return RunningLogs(self._objective)

    def train_step(self, batch: Batch) -> Report:
        self._data = batch.as_data()
        try:
            return self._checked("fit", self._train, self._data)
        finally:
            self._data = None

    def may_refuse_labels(self) -> bool:
        """Whether the step under way might be undone for its labels, once it has run."""
        try:
            self._check("fit", self._data, self._targets)
        except (LookupError, TypeError, ValueError):
            return True
        return False

    def test_step(self, batch: Batch) -> Report:
        return self._checked("evaluate", self._test, batch.as_data())

    def _checked(self, op: str, step: Jitted, data: Any) -> Report:
        """A compiled step cannot look at its labels."""
        report: Report = step(data)
        self._check(op, data, report.targets)
        return report

    def _check(self, op: str, data: Any, targets: Iterable[tuple[int, int, int]]) -> None:
        for place, goal, classes in targets:
            labels = taken_apart(data).leaves[place]
            check_labels(op, self._objective.goals[goal].loss, labels, classes)

    def _report_test(self, data: Any) -> Report:
        return self._report("test_step", data)

    def _report_training(self, data: Any) -> Report:
        # A trace holds back assignments, which shows what there is to undo before it is done.
        outer = listeners.trace
        trace = outer or Trace(strict=False)
        with listening(listeners.tapes, trace):
            report = self._when_built(trace, lambda: self._report("train_step", data))
        self.newly_written |= {v: v._value for v in trace.writes if v not in self._written}
        self._written |= dict.fromkeys(trace.writes)
        self._targets.update(report.targets)
        if outer is None:
            trace.commit()
        return report

    def _when_built(self, trace: Trace, step: Callable[[], Report]) -> Report:
        """Drop a run that made weights, since it may have listed those to train too early."""
        pending = dict(trace.writes)
        for _ in range(_MOST_BUILDING_RUNS):
            count = len(self._model.weights)
            try:
                report = step()
            except GradientError:
                if len(self._model.weights) == count:
                    raise
            if len(self._model.weights) == count:
                return report
            trace.writes = dict(pending)
        return step()

    def _report(self, name: str, data: Any) -> Report:
        with own_ledger("latest"), default_steps() as defaults, following(self._model):
            logs = self._model._step_named(name)(data)
        if not (isinstance(logs, Mapping) and logs and all(isinstance(x, str) for x in logs)):
            raise TypeError(
                f"{name} must return a dict of scores by name, such as {{'loss': loss}}, but "
                f"returned {logs!r}"
            )
        latest = defaults[-1] if defaults else None
        passed_on = {} if latest is None else {id(x): key for key, x in latest.logs.items()}
        places = {id(x): place for place, x in enumerate(taken_apart(data).leaves)}
        return Report(
            {key: passed_on.get(id(x)) or _score(name, x) for key, x in logs.items()},
            None if latest is None else stacked(latest.averages),
            [
                (places[id(y)], goal, classes)
                for default in defaults
                for goal, (y, classes) in enumerate(default.targets)
                if id(y) in places
            ],
        )


class RunningLogs:
    """The logs of the steps so far, each averaged over the samples of the steps that gave it."""

    def __init__(self, objective: Objective) -> None:
        self.samples, self._default = 0, objective.averages()
        self._names: dict[str, str | None] = {}
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, report: Report, samples: int) -> str | None:
        """Add a step, and describe a loss of its that is not finite."""
        self.samples += samples
        fault = None if report.averages is None else self._default.add(report.averages, samples)
        losses = [name for name in report.logs if "loss" in name] or report.logs
        for name, log in report.logs.items():
            self._names[name] = log if isinstance(log, str) else None
            if isinstance(log, Tensor):
                self._totals[name] += (value := float(log)) * samples
                self._counts[name] += samples
                if name in losses and not math.isfinite(value):
                    fault = fault or f"{name} is {value}"
        return fault

    def scores(self) -> dict[str, float]:
        default = self._default.scores() if self._default.samples else {}
        return {
            name: default[source] if source else self._totals[name] / self._counts[name]
            for name, source in self._names.items()
        }


def _score(step: str, log: Any) -> Tensor:
    return with_dtype(as_tensor(f"the logs of {step}", log), "float32").mean()
