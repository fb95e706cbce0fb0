"""Free sizes, which stand in a shape for the integers that an exported graph will meet.

A `Size` computes as an `int` does, and is annotated as one. Where Python needs its value, it raises
`FreeSizeError`. So code that should work for free sizes too has three ways to compare them:

- a check is `if not assume(k <= n): raise ...`;
- a shortcut is `if surely(n == 1): ...`, or `if same_shape(a, b): ...`;
- a clamp is `minimum(n, k)` or `maximum(n, k)`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from tapeflow.core import polynomials as poly
from tapeflow.core.dtypes import Shape
from tapeflow.core.polynomials import Polynomial
from tapeflow.core.size_algebra import Algebra, Fact, Relation

# A size times a float of no finer a fraction than this is exact in double precision.
_FINEST_FRACTION = 2**20


class FreeSizeError(BaseException):
    """Python needs a free size's value. `except Exception` must not take this for an answer."""

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    def __str__(self) -> str:
        return f"the value of {self.subject} is not known"

    def symbols(self) -> set[int]:
        """Return the numbers of the symbols that are the cause, if that can be told."""
        if isinstance(self.subject, Condition):
            return self.subject.algebra.symbols_in(self.subject.fact.left)
        is_size = isinstance(self.subject, Size)
        return self.subject.algebra.symbols_in(self.subject.terms) if is_size else set()


def _fractional(op: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    def apply(self: Symbolic, other: Any) -> Any:
        if not isinstance(other, int | float | np.number | Size | Real):
            return NotImplemented
        real = self.real_type or Real
        return real(op, other, self) if is_reflected else real(op, self, other)

    return apply


class Symbolic:
    """A number that is known only when the graph runs."""

    __slots__ = ()
    # The class of the floats that are computed from it, if not `Real` itself.
    real_type: Any = None

    def _refuse(self, *_: object) -> NoReturn:
        raise FreeSizeError(self)

    # Hashing is a comparison too: a dict would find no entry, whatever the size.
    __index__ = __int__ = __float__ = __hash__ = _refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        has_array = any(np.ndim(x) for x in inputs if not isinstance(x, Symbolic))
        if ufunc not in _UFUNCS or method != "__call__" or options or has_array:
            self._refuse()
        return _UFUNCS[ufunc](
            *(x if isinstance(x, Symbolic) else np.asarray(x).item() for x in inputs)
        )


class Real(Symbolic):
    """`op(a, b)` on free sizes and numbers, where Python would give a float."""

    __slots__ = ("a", "b", "op")

    def __init__(self, op: Callable[[Any, Any], Any], a: Any, b: Any) -> None:
        self.op, self.a, self.b = op, a, b

    __add__, __radd__ = (_fractional(operator.add, is_reflected=x) for x in (False, True))
    __sub__, __rsub__ = (_fractional(operator.sub, is_reflected=x) for x in (False, True))
    __mul__, __rmul__ = (_fractional(operator.mul, is_reflected=x) for x in (False, True))
    __truediv__, __rtruediv__ = (
        _fractional(operator.truediv, is_reflected=x) for x in (False, True)
    )
    __pow__, __rpow__ = (_fractional(operator.pow, is_reflected=x) for x in (False, True))
    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = Symbolic._refuse
    __floordiv__ = __mod__ = __round__ = __trunc__ = __hash__ = Symbolic._refuse

    def __neg__(self) -> Any:
        return self * -1

    def __floor__(self) -> Any:
        top, bottom = self._as_ratio()
        return top // bottom

    def __ceil__(self) -> Any:
        top, bottom = self._as_ratio()
        return -(-top // bottom)

    def __repr__(self) -> str:
        return f"{self.op.__name__}({self.a}, {self.b})"

    def _as_ratio(self) -> tuple[Any, Any]:
        """Return two integers whose quotient rounds as Python's float does."""
        if self.op not in (operator.mul, operator.truediv):
            self._refuse()
        ratios: list[tuple[Any, int]] = []
        for x in (self.a, self.b):
            if isinstance(x, Size):
                ratios.append((x, 1))
            elif isinstance(x, Real) or not math.isfinite(x) or x * _FINEST_FRACTION % 1:
                self._refuse()
            else:
                ratios.append(float(x).as_integer_ratio())
        (a, b), (c, d) = ratios
        return (a * c, b * d) if self.op is operator.mul else (a * d, b * c)


def _integral(
    exact: Callable[[Algebra, Polynomial, Polynomial], Polynomial], inexact: Any = None
) -> tuple[Any, Any]:
    """Return an operator on sizes and its reflection. With a float, `inexact` does the work."""

    def make(is_reflected: bool) -> Any:
        def apply(self: Size, other: Any) -> Any:
            if (terms := self._terms_of(other)) is not None:
                a, b = (terms, self.terms) if is_reflected else (self.terms, terms)
                return size_of(self.algebra, exact(self.algebra, a, b))
            if inexact is None and isinstance(other, float | np.floating | Real):
                self._refuse()
            return _fractional(inexact, is_reflected=is_reflected)(self, other)

        return apply

    return make(False), make(True)


def _comparison(relation: Relation, sign: int = 1, gap: int = 0) -> Any:
    """Return the operator that compares `sign * (self - other) - gap` with 0."""

    def compare(self: Size, other: Any) -> Any:
        is_float = isinstance(other, float | np.floating)
        if self._terms_of(other := int(other) if is_float and other % 1 == 0 else other) is None:
            return self._refuse() if is_float else NotImplemented
        left = sign * (self - other) - gap
        fact = Fact(left.terms if isinstance(left, Size) else poly.constant(left), relation)
        answer = self.algebra.decide(fact)
        return Condition(self.algebra, fact) if answer is None else answer

    return compare


class Size(Symbolic):
    """An integer that depends on free sizes. Arithmetic that cancels them gives an `int`."""

    __slots__ = ("algebra", "terms")

    def __init__(self, algebra: Algebra, terms: Polynomial) -> None:
        self.algebra, self.terms = algebra, terms

    __add__, __radd__ = _integral(lambda _, a, b: poly.add(a, b), operator.add)
    __sub__, __rsub__ = _integral(lambda _, a, b: poly.add(a, b, -1), operator.sub)
    __mul__, __rmul__ = _integral(Algebra.product, operator.mul)
    __floordiv__, __rfloordiv__ = _integral(Algebra.quotient)
    __mod__, __rmod__ = _integral(
        lambda algebra, a, b: poly.add(a, algebra.product(algebra.quotient(a, b), b), -1)
    )
    __truediv__, __rtruediv__, __rpow__ = Real.__truediv__, Real.__rtruediv__, Real.__rpow__
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __ge__, __gt__ = _comparison(">="), _comparison(">=", gap=1)
    __le__, __lt__ = _comparison(">=", -1), _comparison(">=", -1, gap=1)
    __hash__ = Symbolic._refuse

    def __pow__(self, power: Any) -> Any:
        is_whole = isinstance(power, int | np.integer) and power >= 0
        return math.prod([self] * power) if is_whole else Real.__pow__(self, power)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __pos__(self) -> Any:
        return self

    __floor__ = __ceil__ = __round__ = __trunc__ = __copy__ = __pos__

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return self.algebra.spell(self.terms)

    def _terms_of(self, other: object) -> Polynomial | None:
        if not isinstance(other, Size):
            return poly.constant(int(other)) if isinstance(other, int | np.integer) else None
        if other.algebra is not self.algebra:
            raise ValueError(f"the free size {other} is left over from another trace")
        return other.terms


class Condition(Symbolic):
    """A comparison that holds for some sizes only, as far as can be proved."""

    __slots__ = ("algebra", "fact")

    def __init__(self, algebra: Algebra, fact: Fact) -> None:
        self.algebra, self.fact = algebra, fact

    __eq__ = __ne__ = __hash__ = Symbolic._refuse

    def __bool__(self) -> bool:
        answer = self.algebra.answer(self.fact)
        if answer is None:
            self._refuse()
        self.algebra.require(self.fact if answer else self.fact.opposite())
        return answer

    def __repr__(self) -> str:
        left, relation = self.fact
        right = -poly.constant_term(left)
        left = poly.add(left, poly.constant(right))
        if left[0][1] < 0:
            left, right = poly.scale(left, -1), -right
            return f"{self.algebra.spell(left)} {relation.replace('>', '<')} {right}"
        return f"{self.algebra.spell(left)} {relation} {right}"


def size_of(algebra: Algebra, terms: Polynomial) -> Any:
    if poly.is_constant(terms):
        return poly.constant_term(terms)
    return (algebra.size_type or Size)(algebra, terms)


def assume(condition: bool | Condition) -> bool:
    """Return False if a condition surely fails. Otherwise, take it that it holds."""
    if isinstance(condition, Condition):
        return condition.algebra.can_assume(condition.fact)
    return condition


def surely(condition: bool | Condition) -> bool:
    """Whether a condition holds at all sizes."""
    if isinstance(condition, Condition):
        return condition.algebra.can_ensure(condition.fact)
    return condition


def indicator(condition: bool | Condition) -> int:
    """Return 1 where a condition holds, and 0 where it does not."""
    if not isinstance(condition, Condition):
        return int(condition)
    left, relation = size_of(condition.algebra, condition.fact.left), condition.fact.relation
    clamped: int = minimum(maximum(left + 1, 0) if relation == ">=" else abs(left), 1)
    return 1 - clamped if relation == "==" else clamped


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal at all sizes."""
    try:
        return a == b
    except FreeSizeError:
        pairs = list(map(operator.eq, a, b))
        return len(a) == len(b) and all(x is not False for x in pairs) and all(map(surely, pairs))


def assume_same_shape(a: Shape, b: Shape) -> bool:
    """`assume` that two shapes are equal."""
    try:
        return a == b
    except FreeSizeError:
        return len(a) == len(b) and all(map(assume, map(operator.eq, a, b)))


def is_empty(shape: Sequence[int]) -> bool:
    """Whether a shape holds no values, at any size."""
    return any(type(size) is int and not size for size in shape)


def maximum(a: Any, b: Any) -> Any:
    if isinstance(excess := a - b, Size):
        return b + size_of(excess.algebra, excess.algebra.positive_part(excess.terms))
    # Unlike a comparison, this leaves a guard that lets the two be equal, whichever is larger.
    if type(excess) is not int and holds_symbol(excess):
        return b + (excess + abs(excess)) // 2
    return a if excess >= 0 else b


def minimum(a: Any, b: Any) -> Any:
    return a + b - maximum(a, b)


def int_if_whole(number: float) -> float:
    """Return 2 for 2.0, as arithmetic with a float makes a float of a free size too."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def key_of(size: Any) -> Hashable:
    """Return what two integers have in common if they are written alike."""
    return size.terms if isinstance(size, Size) else size


def holds_symbol(nested: Any) -> bool:
    """Whether anything in nested lists, tuples and slices depends on a free size."""
    if isinstance(nested, slice):
        nested = nested.start, nested.stop, nested.step
    if isinstance(nested, list | tuple):
        return any(map(holds_symbol, nested))
    return isinstance(nested, Symbolic)


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.minimum: minimum,
    np.maximum: maximum,
    np.sqrt: lambda x: x**0.5,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
