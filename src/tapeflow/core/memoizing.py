"""Keeping what ops work out from shapes, which takes longer than a small call's arithmetic."""

import functools
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from tapeflow.core.context import listeners
from tapeflow.core.sizes import FreeSizeError

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
_MOST_KEPT = 1024
_PLAIN = frozenset((int, str, type(None)))


def memoized(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Keep a pure function's latest results, for eager calls. Nobody may change one of them.

    Its arguments must be checked ones: as a key, 2.0 is 2. Under a trace a size may be free, and
    what the function assumes of it must be noted, so there it always runs.
    """
    cached = functools.lru_cache(_MOST_KEPT)(function)

    def call(*arguments: *Arguments) -> Result:
        if listeners.trace is None:
            try:
                return cached(*arguments)
            except (TypeError, FreeSizeError):
                # An argument is no key.
                pass
        return function(*arguments)

    return call


def memoized_if_plain(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Like `memoized`, for a check of a user's arguments, whose errors show them as they came.

    It keeps the results for Python's own integers, and for lists and tuples of them.
    """
    known: dict[tuple[object, ...], Result] = {}

    def call(*arguments: *Arguments) -> Result:
        key: tuple[object, ...] = ()
        for argument in arguments:
            is_sequence = type(argument) is tuple or type(argument) is list
            items = tuple(argument) if is_sequence else (argument,)  # type: ignore[arg-type]
            if not _PLAIN.issuperset(map(type, items)):
                return function(*arguments)
            key += (items if is_sequence else argument,)
        if (result := known.get(key)) is None:
            if len(known) >= _MOST_KEPT:
                known.clear()
            result = known[key] = function(*arguments)
        return result

    return call
