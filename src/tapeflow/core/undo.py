"""How a plan finds whoever holds variables' old values in order to undo its step."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Protocol, TypeAlias

from tapeflow.core.variable import Variable

# The lowest and the highest value.
Bounds: TypeAlias = tuple[float, float]


class Undo(Protocol):
    """What holds on to variables' old values."""

    # For each variable, the serial of a value that it had, and that value's bounds.
    bounds: dict[Variable, tuple[int, Bounds]]

    def let_go(self, written: Sequence[Variable]) -> None:
        """Take note that all results of the step which writes these are finite."""


current_undo: ContextVar[Undo | None] = ContextVar("current_undo", default=None)
