"""Integers that follow the sizes of a plan's inputs, so that one lowering serves many shapes.

A `Varying` computes as an `int` does, and is annotated as one. A comparison gives the answer that
holds in an example, and leaves a guard: the plan runs only at sizes that give the same answer.
Where Python needs a true `int` or a float, it raises `FreeSizeError`, and each shape gets a plan of
its own. Guards narrow a plan, so a rule has ways to do without them:

- a choice that is right at any size, and only decides the speed, looks at `typical(n)`;
- a shortcut that needs a multiple asks `divides(k, n)`;
- a number that the code takes as an argument may be `computed(function, n)` for each shape.

Equality is taken for a shortcut too: code that is right for two sizes that differ must be right if
they happen to be equal. So only differing from 0 or 1 leaves a guard.
"""

from __future__ import annotations

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tapeflow.core import polynomials as poly
from tapeflow.core.polynomials import Polynomial
from tapeflow.core.sizes import Symbolic

Result = TypeVar("Result")
_FORMATTED = re.compile(r"<-?\d+, formula (\d+)>")
_WIDEST_PADDING = 8
_PLAIN = frozenset((int, float, bool, str, type(None)))


class Formulas:
    """The integers of one lowering, with their guards.

    Each is a polynomial whose variables are atoms: first the symbols, then results of functions.
    """

    def __init__(self, example: Sequence[int]) -> None:
        self.atoms: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        # The least and the most that each guarded integer may be.
        self.guards: dict[Polynomial, tuple[float, float]] = {}
        self.integers: dict[Polynomial, Varying] = {}
        self._results: dict[Hashable, Any] = {}
        self.symbols = [self.integer(poly.variable(i), n) for i, n in enumerate(example)]

    def integer(self, terms: Polynomial, value: Any) -> Any:
        if poly.is_constant(terms):
            return poly.constant_term(terms)
        if terms not in self.integers:
            self.integers[terms] = Varying(self, terms, value)
        return self.integers[terms]

    def result(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        key = function, *map(_terms, operands)
        if key not in self._results:
            number, value = len(self.symbols) + len(self.atoms), function(*map(typical, operands))
            self.atoms.append((function, operands))
            self._results[key] = self.integer(poly.variable(number), value)
        return self._results[key]


class Point:
    """The values of some formulas at given sizes, each worked out on first need."""

    def __init__(self, formulas: Formulas, sizes: Sequence[int]) -> None:
        self._formulas, self._known = formulas, dict[int, Any](enumerate(sizes))
        self._values: dict[int, int] = {}

    def __call__(self, number: Any) -> Any:
        if type(number) is not Varying:
            return number
        if (value := self._values.get(number.number)) is None:
            value = self._values[number.number] = self._of_terms(number.terms)
        return value

    def passes_guards(self) -> bool:
        # In the order in which they were met, as a formula may rest on the guards before it.
        guards = self._formulas.guards.items()
        return all(low <= self._of_terms(terms) <= high for terms, (low, high) in guards)

    def filled_in(self, text: str) -> str:
        """Put the value of each integer that was formatted into a message."""
        integers = self._formulas.integers
        return _FORMATTED.sub(lambda found: str(self([*integers.values()][int(found[1])])), text)

    def _of_terms(self, terms: Polynomial) -> Any:
        total, known = 0, self._known
        for monomial, product in terms:
            for atom in monomial:
                if atom not in known:
                    function, operands = self._formulas.atoms[atom - len(self._formulas.symbols)]
                    known[atom] = function(*map(self, operands))
                product *= known[atom]
            total += product
        return total


def _operators(compute: Callable[[Formulas, Any, Any], Any]) -> tuple[Any, Any]:
    """Return an operator and its reflection. Lowering repeats itself, so results are kept."""

    def make(is_reflected: bool) -> Any:
        def apply(self: Varying, other: Any) -> Any:
            if type(other) is not int and type(other) is not Varying:
                if not isinstance(other, int | np.integer):
                    return self._refuse() if isinstance(other, float) else NotImplemented
                other = int(other)
            key = apply, other if type(other) is int else other.terms
            if (found := self._results.get(key)) is None:
                a, b = (other, self) if is_reflected else (self, other)
                found = self._results[key] = compute(self.formulas, a, b)
            return found

        return apply

    return make(False), make(True)


def _sum(formulas: Formulas, a: int, b: int, sign: int = 1) -> Any:
    return formulas.integer(poly.add(_terms(a), _terms(b), sign), typical(a) + sign * typical(b))


def _product(formulas: Formulas, a: int, b: int) -> Any:
    return formulas.integer(poly.multiply(_terms(a), _terms(b)), typical(a) * typical(b))


def _quotient(formulas: Formulas, a: int, b: int) -> Any:
    if not b:
        raise ZeroDivisionError("integer division or modulo by zero")
    whole, rest = poly.long_division(_terms(a), _terms(b))
    if not rest or (poly.is_constant(rest) and type(b) is int):
        left = poly.constant(poly.constant_term(rest) // typical(b))
        return formulas.integer(poly.add(whole, left), typical(a) // typical(b))
    return formulas.result(operator.floordiv, (a, b))


class Varying(Symbolic):
    """An integer that depends on sizes. Arithmetic that cancels them gives an `int`."""

    __slots__ = ("_is_many", "_results", "formulas", "number", "terms", "value")

    def __init__(self, formulas: Formulas, terms: Polynomial, value: int) -> None:
        self.formulas, self.terms, self.value = formulas, terms, value
        # Whether a guard has it that it is more than 1.
        self._is_many = False
        self.number = len(formulas.integers)
        self._results: dict[Hashable, Any] = {}

    __add__, __radd__ = _operators(_sum)
    __sub__, __rsub__ = _operators(lambda formulas, a, b: _sum(formulas, a, b, -1))
    __mul__, __rmul__ = _operators(_product)
    __floordiv__, __rfloordiv__ = _operators(_quotient)
    __mod__, __rmod__ = _operators(lambda _, a, b: a - a // b * b)
    __divmod__, __rdivmod__ = _operators(lambda _, a, b: (a // b, a % b))
    __truediv__, __rtruediv__ = _operators(lambda _, a, b: _Ratio(a, b))

    def __neg__(self) -> Any:
        return self * -1

    def __pow__(self, power: Any) -> Any:
        return math.prod([self] * power) if type(power) is int and power >= 0 else self._refuse()

    def __abs__(self: Any) -> Any:
        # The padding of a strided window comes and goes with a remainder.
        if abs(self.value) < _WIDEST_PADDING and self.terms[0][0][0] >= len(self.formulas.symbols):
            return computed(abs, self)
        size = self if self.value >= 0 else -self
        _is_at_least(size, 0)
        return size

    def __ge__(self, other: Any) -> bool:
        return _is_at_least(self, other)

    def __le__(self, other: Any) -> bool:
        return _is_at_least(other, self)

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __eq__(self, other: Any) -> bool:
        if self is other:
            return True
        if type(other) is Varying:
            return self.value == other.value and self >= other and self <= other
        # The usual case, which lowering meets thousands of times.
        if self._is_many and type(other) is int and other != self.value:
            return False
        if not isinstance(other, int | np.integer):
            return self._refuse() if isinstance(other, float) else False
        if self.value == other:
            return self >= int(other) and self <= int(other)
        if other in (0, 1):
            self._is_many |= _is_at_least(self, other + (self.value > other)) and other == 1
        return False

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.value)

    def __repr__(self) -> str:
        return f"<{self.value}, formula {self.number}>"


class _Ratio(Symbolic):
    """What `/` gives. It can only be rounded."""

    __slots__ = ("_bottom", "_top")

    def __init__(self, top: int, bottom: int) -> None:
        self._top, self._bottom = top, bottom

    __bool__ = __eq__ = __hash__ = Symbolic._refuse

    def __floor__(self) -> int:
        return self._top // self._bottom

    def __ceil__(self) -> int:
        return -(-self._top // self._bottom)


def _is_at_least(a: Any, b: Any) -> bool:
    """Answer as in the example, and guard that answer."""
    if type(excess := a - b) is not Varying:
        return bool(excess >= 0)
    offset, guards = poly.constant_term(excess.terms), excess.formulas.guards
    terms = excess.terms[:-1] if offset else excess.terms
    low, high = guards.get(terms, (-math.inf, math.inf))
    holds: bool = excess.value >= 0
    guards[terms] = (max(low, -offset), high) if holds else (low, min(high, -offset - 1))
    return holds


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Varying else poly.constant(number)


def varies(*numbers: object) -> bool:
    return Varying in map(type, numbers)


def formulas_of(numbers: Iterable[object]) -> Formulas | None:
    """Return the formulas that some of these numbers belong to, if any varies."""
    return next((number.formulas for number in numbers if isinstance(number, Varying)), None)


def typical(number: int) -> int:
    """Return its value in the example, for a choice that is right at any size."""
    return number.value if isinstance(number, Varying) else number


def divides(factor: int, number: int) -> bool:
    """Whether `number` is a multiple of `factor` at all sizes."""
    return not varies(rest := number % factor) and rest == 0


def computed(function: Callable[..., int], *operands: int) -> int:
    """Return `function(*operands)`, which is called again for each shape, with true integers."""
    formulas = formulas_of(operands)
    result: int = function(*operands) if formulas is None else formulas.result(function, operands)
    return result


def substituted(item: Result, value_of: Callable[[Any], Any]) -> Result:
    """Replace each symbolic number in nested containers and records. The rest stays as it is."""
    old: Any = item
    kind: Any = type(old)
    if kind in _PLAIN:
        return item
    new: Any
    if isinstance(old, Symbolic):
        new = value_of(old)
    elif isinstance(old, tuple | list):
        parts = [substituted(part, value_of) for part in old]
        is_same = all(map(operator.is_, parts, old))
        new = old if is_same else getattr(kind, "_make", kind)(parts)
    elif isinstance(old, dict):
        new = {key: substituted(part, value_of) for key, part in old.items()}
    elif isinstance(old, slice):
        new = slice(*substituted((old.start, old.stop, old.step), value_of))
    elif dataclasses.is_dataclass(kind) and kind.__hash__ is not object.__hash__:
        fields = {field.name: getattr(old, field.name) for field in dataclasses.fields(old)}
        parts = substituted(before := [*fields.values()], value_of)
        new = old if parts is before else type(item)(**dict(zip(fields, parts, strict=True)))
    else:
        new = old
    result: Result = new
    return result
