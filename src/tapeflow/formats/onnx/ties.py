"""Telling a wrong result from one that rounding decides, such as the larger of two equal scores."""

from collections.abc import Sequence

import numpy as np

from tapeflow.core.dtypes import FLOATS, Array
from tapeflow.core.replay import Replay
from tapeflow.core.tensor import Tensor, wrap
from tapeflow.formats.export.checking import agreement
from tapeflow.formats.export.recording import Recording

# As a share of each value: a little more than two runtimes' sums differ by.
_JITTER = 1e-5
# A near tie falls the same way in all of these about once in 4,000 times.
_ROUNDS = 12


def with_ties_settled(results: Sequence[Array], trial: Recording) -> list[Array]:
    """Return `results`, but with the model's own value wherever a jitter would change that."""
    rng, replay = np.random.default_rng(0), Replay(trial.graph)
    expected, settled = [y._array() for y in trial.outputs.values()], list(results)

    def jittered(x: Tensor) -> Tensor:
        if x.dtype not in FLOATS:
            return x
        return wrap(np.asarray(x._array() * rng.normal(1, _JITTER, x.shape), x.dtype))

    for _ in range(_ROUNDS):
        run = replay([jittered(variable._value) for variable in trial.variables])
        others = run(list(map(jittered, trial.inputs)))
        for index, (own, other) in enumerate(zip(expected, others, strict=True)):
            if settled[index].shape == own.shape:
                settled[index] = np.where(agreement(other._array(), own), settled[index], own)
    return settled
