"""Values that keep the few bytes of their file until something needs them.

Ops compute with four bytes a value, which is up to sixteen times what a quantised file stores. A
plan can read the stored numbers themselves, so a large weight is widened only for the moment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tapeflow.core.dtypes import NARROW_DTYPES, Array, Shape

BFLOAT16 = NARROW_DTYPES["bfloat16"]
_NARROW_NAMES = {dtype: name for name, dtype in NARROW_DTYPES.items()}
# A smaller weight stays in a core's cache, where widening it again and again would cost time.
_FEWEST_IN_LARGE = 1 << 16
# The calls before a model's plan take fewer. More mean that eager code is using the weight.
_MOST_PASSING_USES = 6
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide},
    "enlarge": lambda x, share, out: np.add(x, x * share, out=out),
}
# Doubles are worked out for this many values at a time, so they stay in cache.
_BLOCK = 1 << 15
_Layout: TypeAlias = Callable[[Array], Array]


class Scaling(NamedTuple):
    """Arithmetic in `dtype`, by one number for each channel, such as a zero point or a scale.

    The value at the flat position `i` is in the channel `i // run % channels`.
    """

    op: str
    dtype: str
    channels: int = 1
    run: int = 1


class Form(NamedTuple):
    """How narrow numbers become a weight: all that code must know in order to widen them."""

    dtype: str
    scalings: tuple[Scaling, ...] = ()
    # Whether plans must keep it narrow even where that is slower.
    is_compact: bool = False


class Deferred:
    """Stands for an array, in a reader or in a tensor.

    `stored` gives the numbers, in any dtype. It must not fail, so a reader checks its bytes first.
    With a `form` they have that one's dtype, and `operands` has a vector for each of its scalings.
    """

    __slots__ = (
        "_array",
        "_origin",
        "_passing_uses",
        "dtype",
        "form",
        "operands",
        "shape",
        "stored",
        "uploaded",
    )

    def __init__(
        self,
        shape: Shape,
        dtype: str,
        stored: Callable[[], Array],
        form: Form | None = None,
        operands: tuple[Array, ...] = (),
    ) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.stored, self.form, self.operands = stored, form, operands
        # Its buffer on a device, once one has needed it.
        self.uploaded: Any = None
        self._array: Array | None = None
        # How often it is still made only for the moment.
        self._passing_uses = _MOST_PASSING_USES if self.stays_narrow else 0
        # The one whose stored numbers these are, and what lays them out for it again.
        self._origin: tuple[Deferred, _Layout] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stays_narrow(self) -> bool:
        return self.form is not None and is_large(self)

    @property
    def is_settled(self) -> bool:
        """Whether it keeps an array for good, which may as well take its place."""
        return self._array is not None and not self.stays_narrow

    @property
    def root(self) -> Deferred:
        return self if self._origin is None else self._origin[0].root

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Threads that meet here make equal arrays, so there is no lock.
        if (array := self._array) is None:
            array = self.widen(self.stored())
            self._passing_uses -= 1
            if self._passing_uses < 0:
                self._array = array
                if self.form is None:
                    self.stored = array.view
        return np.array(array, dtype, copy=copy)

    def keep_compact(self) -> None:
        self.form = self.form and self.form._replace(is_compact=True)

    def forget_array(self) -> None:
        """Let go of the widened values, as a plan takes over from eager code."""
        self._array, self._passing_uses = None, _MOST_PASSING_USES
        if self._origin is not None:
            self._origin[0].forget_array()

    def move_to(self, stored: Callable[[], Array]) -> None:
        """Let go of the stored numbers, which `stored` gives from now on."""
        if self._origin is None:
            self.stored = stored
        else:
            origin, back = self._origin
            origin.move_to(lambda: back(stored()))

    def widen(self, stored: Array) -> Array:
        """Return the values of stored numbers: of all, or of any if no scaling has channels."""
        if stored.dtype == BFLOAT16:
            stored = np.left_shift(stored.view("<u2"), 16, dtype="u4").view("f4")
        scalings = self.form.scalings if self.form else ()
        with np.errstate(all="ignore"):
            values = np.array(stored, self.dtype, order="C", copy=bool(scalings) or None)
            for block in _blocks(values, scalings):
                _scale(block, scalings, self.operands)
        return values

    def scaled(self, op: str, operand: Array) -> Deferred | None:
        """Return `op(self, operand)`, unless the operand varies along more than one axis."""
        sizes = (1,) * (self.ndim - operand.ndim) + operand.shape
        axes = [axis for axis, size in enumerate(sizes) if size != 1]
        if self.form is None or len(axes) > 1 or len(sizes) > self.ndim:
            return None
        if axes and operand.size != self.shape[axes[0]]:
            return None
        if (op, operand.tobytes()) == ("subtract", bytes(operand.nbytes)):
            return self
        run = math.prod(self.shape[axes[0] + 1 :]) if axes else 1
        scaling = Scaling(op, operand.dtype.name, operand.size, run)
        form = self.form._replace(scalings=(*self.form.scalings, scaling))
        return self._derived(self.shape, "float32", form, (*self.operands, operand.ravel()))

    def unscaled(self) -> Deferred:
        """Return the stored numbers less their zero point, as they are before any other scaling."""
        assert self.form is not None
        kept = tuple(x for x in self.form.scalings[:1] if x.op == "subtract")
        form = self.form._replace(scalings=kept)
        return self._derived(self.shape, self.dtype.name, form, self.operands[: len(kept)])

    def as_float32(self) -> Deferred:
        return self._derived(self.shape, "float32", self.form, self.operands)

    def reshaped(self, shape: Shape) -> Deferred:
        there, back = (methodcaller("reshape", x) for x in (shape, self.shape))
        return self._derived(shape, self.dtype.name, self.form, self.operands, there, back)

    def transposed(self, order: Sequence[int]) -> Deferred | None:
        """Return None if the channels of a scaling are not one of the axes."""
        shape, form = tuple(self.shape[axis] for axis in order), self.form
        runs = {
            (shape[at], math.prod(self.shape[axis + 1 :])): math.prod(shape[at + 1 :])
            for at, axis in enumerate(order)
        } | {(1, 1): 1}
        if form is not None:
            if any((x.channels, x.run) not in runs for x in form.scalings):
                return None
            moved = (x._replace(run=runs[x.channels, x.run]) for x in form.scalings)
            form = form._replace(scalings=tuple(moved))
        there, back = (methodcaller("transpose", x) for x in (order, np.argsort(order)))
        return self._derived(shape, self.dtype.name, form, self.operands, there, back)

    def _derived(
        self,
        shape: Shape,
        dtype: str,
        form: Form | None,
        operands: tuple[Array, ...],
        there: _Layout = np.asarray,
        back: _Layout = np.asarray,
    ) -> Deferred:
        derived = Deferred(shape, dtype, lambda: there(self.stored()), form, operands)
        derived._origin = self, back
        return derived


AnyArray: TypeAlias = Array | Deferred


def is_large(values: AnyArray) -> bool:
    return values.size >= _FEWEST_IN_LARGE


def _blocks(values: Array, scalings: Sequence[Scaling]) -> list[Array]:
    """Cut the values into flat parts, each of which starts at the first channel."""
    if not (scalings and values.size):
        return []
    period, flat = math.lcm(*(x.channels * x.run for x in scalings)), values.reshape(-1)
    size = max(_BLOCK // period, 1) * period
    return [flat[start : start + size] for start in range(0, flat.size, size)]


def _scale(block: Array, scalings: Sequence[Scaling], operands: Sequence[Array]) -> None:
    values = block
    for (op, dtype, channels, run), operand in zip(scalings, operands, strict=True):
        values = values.astype(dtype, copy=False).reshape(-1, channels, run)
        _ARITHMETIC[op](values, operand[:, None], out=values)
    block[...] = values.reshape(-1)


def widened(stored: Array) -> AnyArray:
    """Return numbers of under four bytes as float32 or int32, and any other array as it is."""
    if stored.itemsize >= 4 or stored.dtype == bool:
        return stored
    dtype = "int32" if "int" in stored.dtype.name else "float32"
    form = Form(_NARROW_NAMES[stored.dtype]) if stored.dtype in _NARROW_NAMES else None
    return Deferred(stored.shape, dtype, lambda: stored, form)


def in_dtype(values: AnyArray, dtype: str) -> AnyArray:
    """Return the values in C's order and in this dtype. If they have it, they stay deferred."""
    if isinstance(values, Deferred) and values.dtype == dtype:
        return values
    return np.asarray(values, dtype, order="C")


def form_of(data: object) -> Form | None:
    """Return the form of a tensor's data, if a plan should keep it narrow."""
    return data.form if isinstance(data, Deferred) and data.stays_narrow else None
