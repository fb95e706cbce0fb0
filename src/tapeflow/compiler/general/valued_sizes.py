"""Free sizes that have values: those of the call that is being traced.

To tapeflow's ops they are free, as in an export. To a user's code they are plain numbers, which it
may compare, print and convert. Whatever it learns of them becomes a guard.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tapeflow.core import polynomials as poly
from tapeflow.core.polynomials import Polynomial
from tapeflow.core.size_algebra import Algebra, Fact
from tapeflow.core.sizes import Condition, FreeSizeError, Real, Size, Symbolic, assume, size_of

Number = TypeVar("Number", bound=Symbolic)
_OF_SIZES = (__name__, Size.__module__)
_REFLECTED = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)


def _is_asked_by_user() -> bool:
    """Whether the nearest caller outside the code of sizes and NumPy is not tapeflow's own code."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _OF_SIZES and (package := module.partition(".")[0]) != "numpy":
            return bool(package != "tapeflow")
        frame = frame.f_back
    return True


def _is_open(number: Any) -> bool:
    """Whether it depends on the sizes of a trace that is under way."""
    if type(number) is _ValuedReal:
        return _is_open(number.a) or _is_open(number.b)
    return isinstance(algebra := getattr(number, "algebra", 0), GuardingAlgebra) and algebra.is_open


def _value_of(number: Any) -> Any:
    """Return a number's value, after which the trace holds for that value alone."""
    if type(number) is _ValuedReal:
        return number.op(_value_of(number.a), _value_of(number.b))
    if type(number) is not _ValuedSize:
        return number
    assert isinstance(number.algebra, GuardingAlgebra)
    if number.algebra.is_open and not _is_asked_by_user():
        raise FreeSizeError(number)
    return number.algebra.pinned(number.terms)


def _on_values(function: Callable[..., Any]) -> Any:
    return lambda *numbers: function(*map(_value_of, numbers))


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


def _operator(kind: type, name: str, plain: Callable[..., Any]) -> Any:
    """Return an operator that follows sizes where `kind` can, and else takes their values."""
    followed, on_values = getattr(kind, name, Symbolic._refuse), _on_values(plain)

    def apply(self: Symbolic, *others: Any) -> Any:
        # A number's type decides a tensor's dtype, so a stand-in must not change it.
        if others and isinstance(others[0], np.generic) and _is_asked_by_user():
            return on_values(self, *others)
        try:
            result = followed(self, *others)
        except FreeSizeError:
            return on_values(self, *others)
        if _is_whole_power(result):
            return on_values(self, *others)
        return bool(result) if type(result) is Condition and _is_asked_by_user() else result

    return apply


def _is_whole_power(number: Any) -> bool:
    """Whether it is like `2**n`, which is followed as a float although Python gives an `int`."""
    is_power = type(number) is _ValuedReal and number.op is operator.pow
    return is_power and type(number.b) is _ValuedSize and type(number.a) in (int, _ValuedSize)


def _with_operators(valued: type[Number]) -> type[Number]:
    kind = valued.__bases__[-1]
    for name in ("abs", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge", *_REFLECTED):
        plain = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        setattr(valued, f"__{name}__", _operator(kind, f"__{name}__", plain))
        if name in _REFLECTED:
            setattr(valued, f"__r{name}__", _operator(kind, f"__r{name}__", _reflected(plain)))
    for name in ("floor", "ceil", "trunc"):
        setattr(valued, f"__{name}__", _operator(kind, f"__{name}__", getattr(math, name)))
    return valued


class _Valued(Symbolic):
    """What both kinds of number show to a user's code."""

    __slots__ = ()
    _plain_type: type

    __int__, __float__ = _on_values(int), _on_values(float)
    __hash__, __round__ = _on_values(hash), _on_values(round)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._plain_type, name):
            raise AttributeError(f"'{self._plain_type.__name__}' object has no attribute '{name}'")
        return getattr(_value_of(self), name)

    def __repr__(self) -> str:
        return repr(_value_of(self)) if _is_asked_by_user() else super().__repr__()

    def __format__(self, spec: str) -> str:
        return format(_value_of(self), spec) if spec else repr(self)

    def __deepcopy__(self, memo: object) -> Any:
        return self if _is_open(self) else _value_of(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._plain_type, (_value_of(self),)

    @property
    def __array__(self) -> Callable[..., Any]:
        """NumPy gets the value, unless it is making an op's tensor of sizes."""
        try:
            value = _value_of(self)
        except FreeSizeError:
            raise AttributeError("__array__") from None
        return lambda dtype=None, copy=None: np.array(value, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        try:
            values = list(map(_value_of, inputs))
        except FreeSizeError:
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        return getattr(ufunc, method)(*values, **options)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks last. A function must take the way that it takes for a number."""
        return self._plain_type if _is_asked_by_user() else type(self)


@_with_operators
class _ValuedReal(_Valued, Real):
    __slots__ = ()
    _plain_type = float

    __bool__ = _on_values(bool)


@_with_operators
class _ValuedSize(_Valued, Size):
    __slots__ = ()
    _plain_type = int

    __index__ = _on_values(operator.index)


_Valued.real_type = _ValuedReal


class GuardingAlgebra(Algebra):
    """Its first symbols have the values in `example`, and its requirements are the guards."""

    size_type, has_values = _ValuedSize, True

    def __init__(self, example: Sequence[int]) -> None:
        super().__init__()
        self.example = dict(enumerate(example))
        # Until the trace ends. A size that outlives it is only a number.
        self.is_open = True
        self.is_pinned = False
        # Whether a check has failed, so that later calls may make no sense.
        self.has_failed = False

    def answer(self, fact: Fact) -> bool | None:
        # An op that compares whole shapes for a shortcut can do without it, and without a guard.
        if fact.relation != ">=" and self.is_open and not _is_asked_by_user():
            return None
        return fact.holds(self.evaluate(fact.left, self.example))

    def can_ensure(self, fact: Fact) -> bool:
        # Both answers are guarded, so an op checks and computes just as it does for integers.
        holds = fact.holds(self.evaluate(fact.left, self.example))
        self.require(fact if holds else fact.opposite())
        return holds

    def can_assume(self, fact: Fact) -> bool:
        holds = fact.holds(self.evaluate(fact.left, self.example))
        self.has_failed |= not holds
        return super().can_assume(fact) and holds

    def require(self, fact: Fact) -> None:
        if self.is_open:
            super().require(fact)

    def positive_part(self, a: Polynomial) -> Polynomial:
        # The padding of a strided window comes and goes with a remainder.
        if any(self.atoms[number].operands for monomial, _ in a for number in monomial):
            return super().positive_part(a)
        # A guard keeps the formulas plain, and a slice is seldom cut short at only some sizes.
        is_positive = self.evaluate(a, self.example) >= 0
        assume(size_of(self, a if is_positive else poly.scale(a, -1)) >= 0)
        return a if is_positive else ()

    def pinned(self, terms: Polynomial) -> int:
        value = self.evaluate(terms, self.example)
        self.is_pinned |= self.is_open
        self.require(Fact(poly.add(terms, poly.constant(-value)), "=="))
        return value
