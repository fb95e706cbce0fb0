"""Free sizes that have values: those of the call that is being traced.

To tapeflow's ops they are free, as in an export. To a user's code they are plain numbers, which it
may compare, print and convert. Whatever it learns of them becomes a guard.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapeflow.core import polynomials as poly
from tapeflow.core.polynomials import Polynomial
from tapeflow.core.size_algebra import Algebra, Fact
from tapeflow.core.sizes import FreeSizeError, Real, Size, Symbolic, assume, size_of

_OF_SIZES = (__name__, Size.__module__)


def _is_asked_by_user() -> bool:
    """Whether the nearest caller outside the code of sizes and NumPy is not tapeflow's own code."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _OF_SIZES and (package := module.partition(".")[0]) != "numpy":
            return bool(package != "tapeflow")
        frame = frame.f_back
    return True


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


def _on_values(name: str) -> Any:
    """Return the method of that name of the plain number."""
    return lambda self, *others: getattr(_value_of(self), name)(*map(_value_of, others))


def _answered(compare: Callable[..., Any]) -> Any:
    def apply(self: Size, other: Any) -> Any:
        answer = compare(self, other)
        return bool(answer) if answer is not NotImplemented and _is_asked_by_user() else answer

    return apply


class _Valued(Symbolic):
    """What both kinds of number show to a user's code."""

    __slots__ = ()
    _plain_type: type

    __int__, __float__, __hash__ = map(_on_values, ("__int__", "__float__", "__hash__"))

    def __repr__(self) -> str:
        return repr(_value_of(self)) if _is_asked_by_user() else super().__repr__()

    def __format__(self, spec: str) -> str:
        return format(_value_of(self), spec) if spec else repr(self)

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
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        except FreeSizeError:
            return getattr(ufunc, method)(*map(_value_of, inputs), **options)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks last. A function must take the way that it takes for a number."""
        return self._plain_type if _is_asked_by_user() else type(self)


class _ValuedReal(_Valued, Real):
    __slots__ = ()
    _plain_type = float

    __bool__, __round__, __trunc__ = map(_on_values, ("__bool__", "__round__", "__trunc__"))
    __eq__, __ne__, __hash__ = map(_on_values, ("__eq__", "__ne__", "__hash__"))
    __lt__, __le__, __gt__, __ge__ = map(_on_values, ("__lt__", "__le__", "__gt__", "__ge__"))


class _ValuedSize(_Valued, Size):
    __slots__ = ()
    _plain_type = int

    __index__, __hash__ = map(_on_values, ("__index__", "__hash__"))
    __eq__, __ne__ = map(_answered, (Size.__eq__, Size.__ne__))
    __lt__, __le__, __gt__, __ge__ = map(
        _answered, (Size.__lt__, Size.__le__, Size.__gt__, Size.__ge__)
    )


_Valued.real_type = _ValuedReal


class GuardingAlgebra(Algebra):
    """Its first symbols have the values in `example`, and its requirements are the guards."""

    size_type = _ValuedSize

    def __init__(self, example: Sequence[int]) -> None:
        super().__init__()
        self.example = dict(enumerate(example))
        # Until the trace ends. A size that outlives it is only a number.
        self.is_open = True
        self.is_pinned = False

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
