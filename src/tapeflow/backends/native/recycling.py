"""Reusing a plan's small outputs once nothing refers to them, which is quicker than allocating."""

import math
import sys
from collections import deque

from tapeflow.backends.native import memory
from tapeflow.core.dtypes import NUMPY_DTYPES, Array, Shape

# An array and its address.
Located = tuple[Array, int]

# Beside the work of filling a larger one, allocating it is not worth holding memory for.
_MOST_BYTES = 1 << 16
# `fit` holds the values from before its last two steps while it writes a third.
_MOST_KEPT = 3


class Supply:
    """Gives arrays of one shape and dtype that nothing else refers to."""

    def __init__(self, shape: Shape, dtype: str, *, recycles: bool) -> None:
        self._shape, self._dtype = shape, NUMPY_DTYPES[dtype]
        is_small = math.prod(shape) * self._dtype.itemsize <= _MOST_BYTES
        self._given: deque[Located] = deque(maxlen=_MOST_KEPT if recycles and is_small else 0)

    def take(self) -> Located:
        given = self._given
        if not given.maxlen:
            return memory.allocate(self._shape, self._dtype)
        try:
            # Taken out while it is examined, so that no two threads find the same one unused.
            located = given.popleft()
        except IndexError:
            located = memory.allocate(self._shape, self._dtype)
        else:
            if _references(located) != _UNUSED:
                if len(given) + 2 <= _MOST_KEPT:
                    given.appendleft(located)
                located = memory.allocate(self._shape, self._dtype)
        given.append(located)
        return located


def _references(located: Located) -> int:
    """Count all ways to the memory: a tensor holds the pair or the array, and a view its base."""
    return sys.getrefcount(located) + sys.getrefcount(located[0]) + sys.getrefcount(located[0].base)


def _references_when_unused() -> int:
    # Measured, as the interpreter's own share of the count differs between versions of Python.
    located = memory.allocate((1,), NUMPY_DTYPES["float32"])
    return _references(located)


_UNUSED = _references_when_unused()
