"""The immutable n-dimensional value that ops take and return."""

from __future__ import annotations

import dis
import functools
import itertools
import math
import sys
from collections.abc import Sequence
from operator import attrgetter
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tapeflow.core import tree
from tapeflow.core.arrays import to_array
from tapeflow.core.backend import NOWHERE, DeviceBuffer
from tapeflow.core.context import listeners, off_tape
from tapeflow.core.deferred import AnyArray, Deferred, is_large
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape
from tapeflow.core.errors import ShapeError
from tapeflow.core.methods import TensorMethods
from tapeflow.core.sizes import (
    FreeSizeError,
    assume,
)
from tapeflow.pickles import pickled

# Tapes and traces know a tensor by serial number, so that they need not keep its data alive.
next_serial = itertools.count().__next__
_DLPACK_CPU = (1, 0)


class TensorSpec(NamedTuple):
    """A tensor's shape and dtype, without its values."""

    shape: Shape
    dtype: str


class Tensor(TensorMethods):
    """An immutable array. Make one with `tf.tensor`, and read it with `numpy`.

    Arithmetic, comparisons, `@`, `&`, `|`, `^` and `~` call the ops, and indexing follows NumPy.
    """

    __slots__ = ("__weakref__", "_data", "_dtype", "_located", "_serial", "_shape")
    # Makes `array + tensor` call `Tensor.__radd__`, which keeps the result on the tape.
    __array_priority__ = 100

    def __init__(
        self,
        _data: AnyArray | DeviceBuffer,
        _dtype: str,
        _located: tuple[Array, int] | None = None,
        /,
    ) -> None:
        self._data = _data
        self._dtype = _dtype
        self._shape: Shape = _data.shape
        self._serial = next_serial()
        # The values as machine code reads them, with their address, once a plan has needed that.
        self._located = _located

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...

        @property
        def dtype(self) -> str: ...

    else:
        # Every op and rule reads these, and a getter in C takes half the time.
        shape = property(attrgetter("_shape"), doc="The size of each axis.")
        dtype = property(attrgetter("_dtype"), doc="The name of the element type.")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self._shape)

    @property
    def is_disposed(self) -> bool:
        """Whether `dispose` has freed the values."""
        data = self._current()._data
        return isinstance(data, DeviceBuffer) and data.backend is NOWHERE

    def dispose(self) -> None:
        """Free the values now. It does nothing under `grad` or `jit`, which may need them."""
        if not listeners.tapes and listeners.trace is None:
            current = self._current()
            current._data, current._located = DeviceBuffer(NOWHERE, None, self.shape), None

    def numpy(self) -> Array:
        """Return a copy of the values, which is free to change.

        Returns:
            An array of the same shape and dtype. Strings come as `bytes` in an object array.
        """
        return self._observe().copy()

    def tolist(self) -> Any:
        """Return the values as Python's own numbers, bools or `bytes`.

        Returns:
            Lists nested as deep as the rank, or one value for a scalar.
        """
        return self._observe().tolist()

    def item(self) -> Any:
        """Return the only value of a tensor of size 1, whatever its rank.

        Returns:
            A Python number or bool, or `bytes` for a string.
        """
        if self._shape and not assume(self.size == 1):
            raise ShapeError(f"item: needs exactly one value, but the shape is {self.shape}")
        return self._observe().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor is immutable, so it can become an array only by copying")
        return np.array(self._observe(is_implicit=True), dtype=dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Give NumPy's functions arrays. Else `np.sum` would call our `sum`, with its keywords."""
        leaves: list[Any] = []
        structure = tree.flatten((args, kwargs), leaves)
        if not any(isinstance(leaf, Tensor) for leaf in leaves):
            return NotImplemented
        # These need no values, and reading them would stop `jit`.
        reads = function not in (np.shape, np.ndim, np.size)
        arrays = (
            (x.numpy() if reads else np.broadcast_to(0, x.shape)) if isinstance(x, Tensor) else x
            for x in leaves
        )
        with off_tape():
            args, kwargs = tree.unflatten(structure, arrays)
        result = function(*args, **kwargs)
        if listeners.tapes and _holds_fractions(result):
            for x in leaves:
                if isinstance(x, Tensor):
                    x._observe(is_implicit=True)
        return result

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Export a copy. With `copy=False` the memory is shared, and must not be written to."""
        return (self._observe() if copy is False else self.numpy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __index__(self) -> int:
        if self.dtype != "int32" or self.shape:
            raise TypeError(
                f"only an int32 scalar is an index, not {self.dtype} of shape {self.shape}"
            )
        return int(self)

    def __complex__(self) -> complex:
        return complex(self.item())

    def __setitem__(self, key: object, value: object) -> None:
        raise TypeError("a tensor is immutable; x.at[key].set(values) gives a changed copy")

    def __bool__(self) -> bool:
        with off_tape():
            return bool(self.item())

    def __int__(self) -> int:
        with off_tape():
            return int(self.item())

    def __float__(self) -> float:
        value = float(self.item())
        # `math.exp(x)` comes here too, from a line that does not mention `float`.
        if listeners.tapes:
            caller = sys._getframe(1)
            if not _mentions_float(caller.f_code, caller.f_lineno):
                self._observe(is_implicit=True)
        return value

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __format__(self, spec: str) -> str:
        with off_tape():
            return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        values = "disposed"
        if not self.is_disposed:
            with off_tape():
                values = np.array2string(self._observe(), separator=", ", prefix=opening)
        return f"{opening}{values}, shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._observe(),)

    def __copy__(self) -> Tensor:
        # Immutable, and a true copy would silently leave the tape.
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self

    def _current(self) -> Tensor:
        """Return the immutable tensor that this stands for at this moment."""
        return self

    def _array(self) -> Array:
        """Return the values without a copy, and without telling a trace."""
        data = self._data
        if isinstance(data, np.ndarray):
            return data
        if isinstance(data, Deferred):
            array = np.asarray(data)
            if data.is_settled:
                self._data = array
            return array
        return data.backend.download(data.handle)

    def _as_stored(self) -> AnyArray:
        """Like `_array`, but a large weight that is deferred stays so."""
        data = self._data
        return data if type(data) is Deferred and is_large(data) else self._array()

    def _allow_moving(self) -> None:
        """Let a plan that packs this weight free its array."""
        data = self._data
        if type(data) is np.ndarray and is_large(data) and self._dtype == "float32":
            self._data, self._located = Deferred(data.shape, self._dtype, data.view), None

    def _observe(self, *, is_implicit: bool = False) -> Array:
        """Return the values for Python code to see, which neither a plan nor a tape can follow."""
        current = self._current()
        if listeners.trace is not None:
            listeners.trace.note_read(current)
        for tape in listeners.tapes:
            tape.note_read(current, is_implicit=is_implicit)
        return current._array()


@functools.lru_cache
def _mentions_float(code: CodeType, line: int) -> bool:
    steps = dis.get_instructions(code)
    return any(x.argval == "float" and x.positions and x.positions.lineno == line for x in steps)


def _holds_fractions(result: Any) -> bool:
    leaves: list[Any] = []
    tree.flatten(result, leaves)
    return any(np.asarray(leaf).dtype.kind in "fc" for leaf in leaves)


TensorLike: TypeAlias = Tensor | Array | np.generic | complex | str | bytes | Sequence[Any]


@pickled
def wrap(array: AnyArray) -> Tensor:
    """Make a tensor of an array that nobody will write to again."""
    return Tensor(array, DTYPE_NAMES[array.dtype])


@pickled
def as_tensor(op: str, value: TensorLike, dtype: str | None = None) -> Tensor:
    """Return a tensor as it is, or copy anything else into a new one of `dtype`."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (list, tuple)) and (listeners.tapes or listeners.trace):
        _reject_nested_tensors(op, value)
    try:
        return wrap(to_array(op, value, dtype))
    except FreeSizeError:
        if listeners.trace is None:
            raise
        return listeners.trace.tensor_of_sizes(value, dtype)


def _reject_nested_tensors(op: str, values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, Tensor):
            raise TypeError(
                f"{op}: got a list of tensors, and copying their values would hide them from "
                "grad and jit. Join them with tf.stack."
            )
        if isinstance(value, list | tuple):
            _reject_nested_tensors(op, value)
