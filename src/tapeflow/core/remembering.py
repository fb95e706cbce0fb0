"""Keeping what ops work out from shapes, which takes longer than a small call's arithmetic."""

import functools
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from tapeflow.core.context import listeners
from tapeflow.core.sizes import FreeSizeError

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def remembered(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Keep a pure function's latest results, for eager calls. Nobody may change one of them.

    Check a user's arguments first: as a key, 2.0 is 2. Under a trace a size may be free, and what
    the function assumes of it must be noted, so there it always runs.
    """
    cached = functools.lru_cache(1024)(function)

    def call(*arguments: *Arguments) -> Result:
        if listeners.trace is None:
            try:
                return cached(*arguments)
            except (TypeError, FreeSizeError):
                # An argument is no key.
                pass
        return function(*arguments)

    return call
