"""Named, assignable tensors."""

from __future__ import annotations

import dis
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from tapeflow.core.context import listeners
from tapeflow.core.dtypes import Array, dtype_name
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import DTypeError, ShapeError
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.core.user_warnings import is_own, warn_user

_unnamed = itertools.count()
_value_of = operator.attrgetter("_value")
# Its `_value` is replaced whenever any variable changes, so a plan need not check all its own.
_clock: Any = SimpleNamespace(_value=object())


def _in_place(
    operate: Callable[[Any, Any], Tensor], symbol: str, way_out: str | None = None
) -> Callable[[Variable, Any], Tensor]:
    """Make an operator such as `-=`. As on any tensor, it only rebinds the name on its left."""
    way_out = way_out or f"v.assign(v {symbol} x), as v.assign_sub(x) is for -="

    def method(variable: Variable, other: Any) -> Tensor:
        caller = sys._getframe(1)
        if not is_own(caller) and not (variable._is_weight and _stores_attribute(caller)):
            warn_user(
                f"`v {symbol}= x` makes a new tensor, and leaves the variable {variable.name} "
                f"unchanged. To change it, use {way_out}. For a new tensor, write v = v {symbol} x."
            )
        return operate(variable, other)

    return method


def _stores_attribute(frame: FrameType) -> bool:
    """Whether the running statement is like `layer.kernel *= x`, and not like `kernel *= x`."""
    later = (x.opname for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti)
    return next((name for name in later if name.startswith("STORE_")), None) == "STORE_ATTR"


class Variable(Tensor):
    """A tensor whose value can be replaced. Its shape and dtype are fixed.

    Args:
        initial_value: What `tf.tensor` takes.
        trainable: Whether `variable_grads`, and so training, takes its gradient.
        name: A label, which need not be unique. None gives "variable_" and a number.
        dtype: What to convert the value to. None infers it as `tf.tensor` does.

    >>> count = tf.Variable(1.0)
    >>> before = count + 0
    >>> count.assign(count + 1).item(), before.item()
    (2.0, 1.0)
    """

    __slots__ = ("_constraint", "_is_weight", "_trainable", "_value", "name")
    # How often any variable's `trainable` was set.
    _freezes: ClassVar[int] = 0

    def __init__(
        self,
        initial_value: TensorLike,
        trainable: bool = True,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        dtype = None if dtype is None else dtype_name("variable", dtype)
        value = as_tensor("variable", initial_value, dtype)._current()
        if dtype not in (None, value.dtype):
            value = run_kernel("Cast", {"x": value}, {"dtype": dtype})
        self._value = Tensor(value._data, value.dtype)
        self._dtype, self._shape, self._located = value.dtype, value.shape, None
        self._trainable = trainable is None or bool(trainable)
        # Whether a layer holds it, and so assigns to it what is stored in its attribute.
        self._is_weight = False
        # What an optimizer passes each new value through. A layer sets it.
        self._constraint: Callable[[Tensor], Tensor] | None = None
        self.name = f"variable_{next(_unnamed)}" if name is None else name
        if listeners.trace is not None:
            listeners.trace.note_new_variable()

    @property
    def trainable(self) -> bool:
        """Whether `variable_grads`, and so training, takes this variable's gradient."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = bool(trainable)
        Variable._freezes += 1

    def assign(self, value: TensorLike) -> Self:
        """Replace the value. Tensors computed from the old one do not change.

        Args:
            value: Values of the variable's shape. A tensor must have its dtype too.

        Returns:
            The variable itself.
        """
        assign_together([(self, value)])
        return self

    def assign_add(self, value: TensorLike) -> Self:
        """Add to the value, which `v += value` does not do.

        Args:
            value: Values that broadcast to the variable's shape, and do not widen its dtype.

        Returns:
            The variable itself.
        """
        return self.assign(self + self._operand(value))

    def assign_sub(self, value: TensorLike) -> Self:
        """Subtract from the value, which `v -= value` does not do.

        Args:
            value: Values that broadcast to the variable's shape, and do not widen its dtype.

        Returns:
            The variable itself.

        >>> tf.Variable([1.0, 2.0]).assign_sub(0.5).tolist()
        [0.5, 1.5]
        """
        return self.assign(self - self._operand(value))

    __iadd__ = _in_place(operator.add, "+", "v.assign_add(x)")
    __isub__ = _in_place(operator.sub, "-", "v.assign_sub(x)")
    __imul__ = _in_place(operator.mul, "*")
    __itruediv__ = _in_place(operator.truediv, "/")
    __ifloordiv__ = _in_place(operator.floordiv, "//")
    __imod__ = _in_place(operator.mod, "%")
    __ipow__ = _in_place(operator.pow, "**")
    __imatmul__ = _in_place(operator.matmul, "@")
    __iand__ = _in_place(operator.and_, "&")
    __ior__ = _in_place(operator.or_, "|")
    __ixor__ = _in_place(operator.xor, "^")

    def __setitem__(self, key: object, value: object) -> None:
        raise TypeError("a variable is assigned as a whole: v.assign(tf.where(chosen, new, v))")

    def dispose(self) -> None:
        super().dispose()
        # As a new value, so that plans let go of what they prepared from the old one.
        if self.is_disposed:
            store_values([self], [Tensor(self._value._data, self.dtype)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self._observe(), self.trainable, self.name, self.dtype)

    def __copy__(self) -> Variable:
        return Variable(self, self.trainable, self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Variable:
        return self.__copy__()

    def _current(self) -> Tensor:
        trace = listeners.trace
        value = self._value if trace is None else trace.read_variable(self)
        for tape in listeners.tapes:
            tape.note_variable(self, value)
        return value

    def _array(self) -> Array:
        return self._value._array()

    def _operand(self, value: TensorLike) -> TensorLike:
        """A list alone would be float32. As int32, its fractions would be cut off unnoticed."""
        if not isinstance(value, list | tuple):
            return value
        return (
            np.asarray(value) if self.dtype == "int32" else as_tensor("assign", value, self.dtype)
        )

    def _accept(self, given: TensorLike) -> Tensor:
        value = as_tensor("assign", given, self.dtype)._current()
        if value.shape != self.shape:
            raise ShapeError(
                f"assign: {self.name} has shape {self.shape}, but the value has shape {value.shape}"
            )
        if value.dtype != self.dtype:
            raise DTypeError(f"assign: {self.name} is {self.dtype}, but the value is {value.dtype}")
        return value


def assign_together(writes: Iterable[tuple[Variable, TensorLike]]) -> None:
    """Assign several variables, so that either all of them change or none does."""
    checked = {variable: variable._accept(value) for variable, value in writes}
    for tape in listeners.tapes:
        for variable, value in checked.items():
            tape.note_assignment(variable, value)
    if listeners.trace is None:
        # A new identity, so that no gradient flows from a variable back to what was assigned.
        store_values(checked, [Tensor(value._data, value.dtype) for value in checked.values()])
    else:
        for variable, value in checked.items():
            listeners.trace.write_variable(variable, value)


def store_values(variables: Iterable[Variable], values: list[Tensor]) -> None:
    """Swap in checked values. The loop runs in C, where neither Ctrl-C nor a thread cuts in."""
    if values:
        deque(storing(variables, values), maxlen=0)


def storing(variables: Iterable[Variable], values: list[Tensor]) -> Iterator[None]:
    """Return an iterator that swaps the values in as it is used up, and runs no Python."""
    return map(setattr, (_clock, *variables), itertools.repeat("_value"), (object(), *values))


def load_values(variables: Iterable[Variable]) -> tuple[object, list[Tensor]]:
    """Read variables as of one moment. The token is the same until some variable changes."""
    moment, *values = map(_value_of, (_clock, *variables))
    return moment, values
