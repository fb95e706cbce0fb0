"""Writing variables' new values over their old ones, when nothing else can see those.

The step's new tensors are assigned first, and whoever asks for their values waits until they are
written. So each thread sees all of a step or none of it. The test that nothing holds the old
values, the assignment and the writing are one loop in C, where no Ctrl-C cuts in.
"""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.dtypes import Array
from tapeflow.core.tensor import Tensor
from tapeflow.core.variable import Variable, storing

_value_of, _shape_of, _dtype_of = map(operator.attrgetter, ("_value", "_shape", "_dtype"))
_first = operator.itemgetter(0)
# A lock for each step that is being written, and an item for each fork that waits for those.
_under_way: set[threading.Lock] = set()
_forks: list[None] = []


class Assignment(NamedTuple):
    """The variables whose new values are a graph's last outputs."""

    variables: Sequence[Variable]
    # Sees the outputs before anything is overwritten. Those that are updates are not ready.
    inspect: Callable[[list[Array]], None] | None = None


def _wait_for(lock: threading.Lock) -> None:
    # Both calls are made in C, so that no Ctrl-C leaves it locked for the other readers.
    calls: list[Callable[[], Any]] = [lock.acquire, lock.release]
    deque(map(operator.call, calls), maxlen=0)


class _BeingWritten(Backend):
    def download(self, buffer: tuple[threading.Lock, Array]) -> Array:
        lock, array = buffer
        _wait_for(lock)
        return array


_BEING_WRITTEN = _BeingWritten()


def _counts(objects: list[object]) -> Iterator[int]:
    return map(sys.getrefcount, objects)


# The list's own reference and the count's, which differs between versions of Python.
(_COUNTERS,) = _counts([object()])
# To a tensor from its variable and the step's inputs; to its array and address from itself and the
# step; to the array from both of those; and to the memory from the array.
_UNSHARED = [_COUNTERS + count for count in (2, 2, 2, 1)]
# The new value's array holds the memory too.
_CLAIMED = [*_UNSHARED[:-1], _UNSHARED[-1] + 1]


def can_overwrite() -> bool:
    """Counts of references prove nothing where threads run Python at the same time."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class Claim:
    """The old values that a step means to overwrite.

    The step must hold each once among its inputs, and its `_located` once.
    """

    def __init__(self) -> None:
        self.is_written = False
        self._variables: list[Variable] = []
        self._identities: list[int] = []
        self._watched: list[object] = []

    def add(self, variable: Variable, identity: int) -> bool:
        """Claim a variable's value, if it is the tensor of that `id` and nothing else holds it."""
        ways = _ways_to(variable._value)
        if [*_counts(ways)] != _UNSHARED or id(ways[0]) != identity:
            return False
        self._variables.append(variable)
        self._identities.append(identity)
        self._watched += ways
        return True

    def write(
        self,
        variables: Sequence[Variable],
        values: Sequence[tuple[Array, int]],
        work: Callable[..., None],
        *arguments: object,
    ) -> None:
        """Assign `values` and have `work` fill them, unless another thread has come in between.

        `work` must run no Python and raise nothing. Each value's array must be new, and one over
        claimed memory must be the only addition to what holds that.
        """
        lock = threading.Lock()
        lock.acquire()
        arrays = [*map(_first, values)]
        handles, shapes = zip(repeat(lock), arrays), map(_shape_of, variables)
        promised = map(DeviceBuffer, repeat(_BEING_WRITTEN), handles, shapes)
        tensors = [*map(Tensor, promised, map(_dtype_of, variables))]
        actions = chain(
            map(_under_way.add, [lock]),
            storing(variables, tensors),
            map(operator.call, [partial(work, *arguments)]),
            map(setattr, tensors, repeat("_data"), arrays),
            map(setattr, tensors, repeat("_located"), values),
            map(_under_way.discard, [lock]),
            map(operator.call, [lock.release]),
        )
        current = map(id, map(_value_of, self._variables))
        found = chain(_counts(self._watched), current, map(len, [_forks]))
        expected = [*_CLAIMED * len(self._variables), *self._identities, 0]
        still_holds = map(operator.eq, map(list, [found]), [expected])
        self.is_written = bool(
            deque(chain.from_iterable(compress([actions], still_holds)), maxlen=1)
        )


def _ways_to(tensor: Tensor) -> list[object]:
    """Return all that leads to a tensor's memory, or nothing if that is not its own to write."""
    if (located := tensor._located) is None:
        return []
    array, memory = located[0], located[0].base
    is_own = type(memory) is np.ndarray and memory.flags.owndata and array.flags.writeable
    return [tensor, located, array, memory] if is_own else []


def _before_fork() -> None:
    """A child would wait for ever for a step that one of its parent's threads was writing."""
    _forks.append(None)
    for lock in list(_under_way):
        _wait_for(lock)


def _after_fork() -> None:
    # There is none if this module was imported while the fork waited.
    del _forks[-1:]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_forks.clear
    )
