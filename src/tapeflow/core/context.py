"""Who is listening to `run_kernel` on this thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapeflow.core.monitoring import Recorder
    from tapeflow.core.tape import Tape
    from tapeflow.core.trace import Trace


class _Listeners(threading.local):
    tapes: tuple[Tape, ...] = ()
    trace: Trace | None = None
    recorder: Recorder | None = None
    # Whether these shapes may never come again, so that preparing for them may not pay.
    is_one_off: bool = False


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


@contextmanager
def one_off() -> Iterator[None]:
    """Tell the kernels in a block that their shapes are not expected again."""
    previous = listeners.is_one_off
    try:
        listeners.is_one_off = True
        yield
    finally:
        listeners.is_one_off = previous


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide one-time set-up, such as making a layer's weights, from tapes and traces."""
    with listening((), None):
        yield
