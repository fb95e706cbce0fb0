"""Who is listening to `run_kernel` on this thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapeflow.core.monitoring import Recorder
    from tapeflow.core.tape import Tape
    from tapeflow.core.trace import Trace


class _Listeners(threading.local):
    def __init__(self) -> None:
        self.tapes: tuple[Tape, ...] = ()
        self.trace: Trace | None = None
        self.recorder: Recorder | None = None
        # The same, but it still listens while a kernel runs, for copies to and from a device.
        self.transfers: Recorder | None = None
        # Whether these shapes may never come again, so that preparing for them may not pay.
        self.is_one_off = False
        # Whether a tape's gradient rules are running.
        self.is_pulling_back = False
        # Whether tapeflow's own kernels should keep off a device.
        self.is_on_host = False


listeners = _Listeners()


@contextmanager
def listening(tapes: tuple[Tape, ...], trace: Trace | None) -> Iterator[None]:
    """Replace this thread's listeners for the length of a block."""
    previous = listeners.tapes, listeners.trace
    try:
        listeners.tapes, listeners.trace = tapes, trace
        yield
    finally:
        listeners.tapes, listeners.trace = previous


class one_off:
    """Tells the kernels in a block whether their shapes are one-off. `WarmUp` decides that."""

    def __init__(self, is_one_off: bool = True) -> None:
        self._is_one_off = is_one_off

    def __enter__(self) -> None:
        self._previous = listeners.is_one_off
        listeners.is_one_off = self._previous or self._is_one_off

    def __exit__(self, *error: object) -> None:
        listeners.is_one_off = self._previous


class on_host:
    """Keeps a block's calls in NumPy, as their results are needed there or are worked out once."""

    def __enter__(self) -> None:
        self._previous, listeners.is_on_host = listeners.is_on_host, True

    def __exit__(self, *error: object) -> None:
        listeners.is_on_host = self._previous


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide one-time set-up, such as making a layer's weights, from tapes and traces."""
    with listening((), None):
        yield


def off_tape() -> AbstractContextManager[None]:
    """Hide from tapes a read that has no gradient to lose, such as a truth value or a printout."""
    return listening((), listeners.trace)
