"""The arithmetic of free sizes, and what can be proved about them.

A size is a polynomial whose variables are atoms: symbols, quotients `a // b`, positive parts
`max(a, 0)`, and brackets around the factors of a product. Remainders, minima and maxima are written
with those, so that equal sizes mostly have equal polynomials. A proof may fail to find a bound that
holds, but never finds one that does not.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tapeflow.core import polynomials as poly
from tapeflow.core.polynomials import Monomial, Polynomial

Relation: TypeAlias = Literal[">=", "==", "!="]


# No bound is sought for a longer polynomial, as the search may branch at every term.
_MOST_TERMS = 16


_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}
_VALUES: dict[str, Callable[..., int]] = {
    "quotient": operator.floordiv,
    "positive part": lambda a: (a + abs(a)) // 2,
    "bracket": lambda a: a,
}


class Atom(NamedTuple):
    kind: Literal["symbol", "quotient", "positive part", "bracket"]
    operands: tuple[Polynomial, ...] = ()
    name: str = ""
    # Tells symbols of one name apart.
    ordinal: int = 0


class Fact(NamedTuple):
    """`left`, compared with 0."""

    left: Polynomial
    relation: Relation

    def holds(self, value: int) -> bool:
        """Whether it is true when `left` has this value."""
        return bool(_RELATIONS[self.relation](value, 0))

    def opposite(self) -> "Fact":
        if self.relation == ">=":
            return Fact(poly.add(poly.constant(-1), self.left, -1), ">=")
        return Fact(self.left, "!=" if self.relation == "==" else "==")


class Algebra:
    """The atoms of one trace. Each is numbered after all that it is made of."""

    # The class of its sizes, if not `Size` itself.
    size_type: Any = None
    # Whether its symbols have the values of a call, which answer what no proof does.
    has_values = False

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        # What the traced function needs of its sizes, as it raises an error otherwise.
        self.requirements: list[Fact] = []
        # What only some branch needs. No proof rests on it, as the other may be taken.
        self.branch_requirements: list[Fact] = []
        self._is_in_branch = False
        # The outcomes that some undecidable conditions are to have.
        self.answers: Mapping[Fact, bool] = {}
        self._numbers: dict[Atom, int] = {}
        self._symbols = itertools.count()
        # The polynomials that are known to be at least 0, by their highest monomial.
        self._bounds: defaultdict[Monomial, set[Polynomial]] = defaultdict(set)
        self._lowest: dict[Polynomial, float] = {}

    def restarted(self, answers: Mapping[Fact, bool]) -> "Algebra":
        """Return an algebra for another trace of the function, in which facts read the same."""
        fresh = Algebra()
        fresh.atoms, fresh._numbers, fresh.answers = self.atoms, self._numbers, answers
        return fresh

    def symbol(self, name: str, lowest: int | None, highest: int | None = None) -> Polynomial:
        symbol = self._atom(Atom("symbol", name=name, ordinal=next(self._symbols)))
        if lowest is not None:
            self._note_bound(poly.add(symbol, poly.constant(-lowest)))
        if highest is not None:
            self._note_bound(poly.add(poly.constant(highest), symbol, -1))
        return symbol

    def product(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """Return `a * b`. Multiplied out, it could grow vast, and overflow int32 in a graph."""
        if poly.is_constant(a) or poly.is_constant(b):
            return poly.multiply(a, b)
        return poly.multiply(self._as_term(a), self._as_term(b))

    def quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """Return `a // b`."""
        if not b:
            raise ZeroDivisionError("integer division or modulo by zero")
        if self.highest(b) < 0:
            return self.quotient(poly.scale(a, -1), poly.scale(b, -1))
        if poly.is_constant(b):
            whole, rest = poly.divide(a, b)
            return poly.add(whole, self._quotient_by_number(rest, poly.constant_term(b)))
        for dividend in (a, self._as_term(a)):
            whole, rest = poly.divide(dividend, self._as_term(b))
            if not rest:
                return self._without_brackets(whole)
        quotient = self._atom(Atom("quotient", (a, b)))
        if self.lowest(b) >= 0:
            self._note_remainder(a, b, quotient)
            if self.lowest(a) >= 0:
                self._note_bound(quotient, poly.add(a, quotient, -1))
        return quotient

    def positive_part(self, a: Polynomial) -> Polynomial:
        """Return `max(a, 0)`."""
        if self.lowest(a) >= 0:
            return a
        if self.highest(a) <= 0:
            return ()
        if a[0][1] < 0:
            return poly.add(a, self.positive_part(poly.scale(a, -1)))
        part = self._atom(Atom("positive part", (a,)))
        self._note_bound(part, poly.add(part, a, -1))
        return part

    def decide(self, fact: Fact) -> bool | None:
        """Say whether a fact holds, or None if that is not the same for all sizes."""
        left = fact.left
        if fact.relation == ">=":
            return True if self.lowest(left) >= 0 else False if self.highest(left) < 0 else None
        lowest, highest = self.lowest(left), self.highest(left)
        if lowest == highest == 0:
            return fact.relation == "=="
        is_apart = lowest > 0 or highest < 0 or poly.constant_term(left) % poly.content(left)
        if is_apart or any(Fact(poly.scale(left, n), "!=") in self.requirements for n in (1, -1)):
            return fact.relation == "!="
        return None

    def answer(self, fact: Fact) -> bool | None:
        """Say which way Python goes at a fact that cannot be decided, or None if it cannot."""
        return self.answers.get(fact)

    def can_ensure(self, fact: Fact) -> bool:
        """Whether a fact that cannot be decided may be relied on. In an export, none may."""
        return False

    def can_assume(self, fact: Fact) -> bool:
        """Require what an op checks, and tell whether the op may go on. In an export, it may."""
        self.require(fact)
        return True

    def require(self, fact: Fact) -> None:
        """Take it from here on that an undecidable fact holds."""
        if self._is_in_branch:
            self.branch_requirements.append(fact)
            return
        left, negated = fact.left, poly.scale(fact.left, -1)
        self.requirements.append(fact)
        if fact.relation == "!=":
            sides = [side for side in (left, negated) if self.lowest(side) == 0]
            bounds = [poly.add(side, poly.constant(-1)) for side in sides]
        else:
            bounds = [left, negated] if fact.relation == "==" else [left]
        for bound in bounds:
            self._note_consequences(bound)

    @contextmanager
    def in_branch(self) -> Iterator[None]:
        before, self._is_in_branch = self._is_in_branch, True
        try:
            yield
        finally:
            self._is_in_branch = before

    def lowest(self, p: Polynomial) -> float:
        """Return a number that `p` is never below, which may be minus infinity."""
        if poly.is_constant(p):
            return poly.constant_term(p)
        if len(p) > _MOST_TERMS:
            return -math.inf
        if p not in self._lowest:
            self._lowest[p] = self._eliminate(p)
        return self._lowest[p]

    def highest(self, p: Polynomial) -> float:
        return -self.lowest(poly.scale(p, -1))

    def allows(self, symbols: Mapping[int, int]) -> bool:
        """Whether these values of some symbols, by their numbers, break no requirement."""
        for left, relation in self.requirements:
            try:
                value = self.evaluate(left, symbols)
            except KeyError:
                continue
            except ZeroDivisionError:
                return False
            if not _RELATIONS[relation](value, 0):
                return False
        return True

    def sifted(self, symbols: Mapping[int, int], number: int, values: range) -> set[int]:
        """Try many values of one more symbol at once. Return those that `allows` may accept."""
        # Python's integers, as they do not overflow.
        kept: Any = np.array(values, object)
        for left, relation in self.requirements:
            with suppress(KeyError, ZeroDivisionError):
                value = self.evaluate(left, {**symbols, number: kept})
                kept = kept[np.broadcast_to(_RELATIONS[relation](value, 0), kept.shape)]
        return set(kept)

    def evaluate(self, p: Polynomial, symbols: Mapping[int, int]) -> int:
        known = dict(symbols)

        def of_atom(number: int) -> int:
            kind, operands, *_ = self.atoms[number]
            if number not in known and operands:
                values = list(map(of_polynomial, operands))
                known[number] = _VALUES[kind](*values)
            return known[number]

        def of_polynomial(p: Polynomial) -> int:
            return sum(factor * math.prod(map(of_atom, monomial)) for monomial, factor in p)

        return of_polynomial(p)

    def symbols_in(self, p: Polynomial) -> set[int]:
        """Return the numbers of the symbols on which `p` depends."""
        found = {number for monomial, _ in p for number in monomial}
        for number in range(max(found, default=0), -1, -1):
            if number in found and (operands := self.atoms[number].operands):
                found ^= {number}
                found |= {n for x in operands for monomial, _ in x for n in monomial}
        return found

    def spell(self, p: Polynomial, depth: int = 3) -> str:
        """Write a formula, with dots for whatever lies more than `depth` brackets deep."""
        text = ""
        for monomial, factor in p:
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            parts = [*number, *(self._spell_atom(self.atoms[n], depth) for n in monomial[::-1])]
            text += f" {'-' if factor < 0 else '+'} {' * '.join(parts)}"
        return text.removeprefix(" + ").strip()

    def _spell_atom(self, atom: Atom, depth: int) -> str:
        if atom.kind == "symbol" or not depth:
            return atom.name or "..."
        operands = [self.spell(x, depth - 1) for x in atom.operands]
        if atom.kind == "quotient":
            return "({} // {})".format(*(f"({x})" if " " in x else x for x in operands))
        return f"({operands[0]})" if atom.kind == "bracket" else f"max({operands[0]}, 0)"

    def _as_term(self, p: Polynomial) -> Polynomial:
        """Return a sum as a number times a bracket, which is at least 0 if its sign is known."""
        if len(p) < 2:
            return p
        is_negative = self.highest(p) <= 0 or (p[0][1] < 0 and self.lowest(p) < 0)
        factor = math.gcd(*(n for _, n in p)) * (-1 if is_negative else 1)
        inner = tuple((monomial, n // factor) for monomial, n in p)
        bracket = self._atom(Atom("bracket", (inner,)))
        self._note_bound(poly.add(bracket, inner, -1), poly.add(inner, bracket, -1))
        return poly.scale(bracket, factor)

    def _without_brackets(self, p: Polynomial) -> Polynomial:
        """Open the brackets that are no longer the factors of a product."""
        total: Polynomial = ()
        for monomial, factor in p:
            atom = self.atoms[monomial[0]] if len(monomial) == 1 else None
            is_alone = atom is not None and atom.kind == "bracket"
            total = poly.add(
                total, atom.operands[0] if atom and is_alone else ((monomial, 1),), factor
            )
        return total

    def _quotient_by_number(self, a: Polynomial, divisor: int) -> Polynomial:
        """Divide a polynomial in which no coefficient is a multiple of the positive divisor."""
        whole, offset = divmod(poly.constant_term(a), divisor)
        if poly.is_constant(a):
            return poly.constant(whole)
        (lead, factor), inner = a[0], self.atoms[a[0][0][0]]
        if factor < 0:
            rounded_up = poly.add(poly.constant(divisor - 1), a, -1)
            return poly.scale(self.quotient(rounded_up, poly.constant(divisor)), -1)
        if factor == len(lead) == 1 and inner.kind == "quotient":
            # Strides multiply, so a deep network's sizes do not nest.
            top, bottom = inner.operands
            if poly.is_constant(bottom):
                top = poly.add(top, poly.multiply(a[1:], bottom))
                return self.quotient(top, poly.scale(bottom, divisor))
        common = math.gcd(poly.content(a), divisor)
        terms = tuple((monomial, n // common) for monomial, n in a if monomial)
        a, b = poly.add(terms, poly.constant(offset // common)), poly.constant(divisor // common)
        quotient = self._atom(Atom("quotient", (a, b)))
        self._note_remainder(a, b, quotient)
        if (lowest := self.lowest(quotient)) == self.highest(quotient):
            quotient = poly.constant(int(lowest))
        return poly.add(quotient, poly.constant(whole))

    def _eliminate(self, p: Polynomial) -> float:
        """Bound `p` by each bound of its highest monomial, as Fourier and Motzkin do."""
        (lead, factor), rest, found = p[0], p[1:], [-math.inf]
        for bound in self._bounds.get(lead, ()):
            if factor * (times := bound[0][1]) > 0:
                scaled = self.lowest(poly.add(poly.scale(p, abs(times)), bound, -abs(factor)))
                found.append(scaled if math.isinf(scaled) else -(-scaled // abs(times)))
        atom, variables = self.atoms[lead[0]], list(map(poly.variable, lead))
        if len(lead) > 1 and min(map(self.lowest, variables)) >= 0:
            ends = list(map(self.lowest if factor > 0 else self.highest, variables))
            found.append(factor * (math.prod(ends) if all(ends) else 0) + self.lowest(rest))
        elif len(lead) == 1 and atom.kind == "positive part" and factor < 0:
            cases = rest, poly.add(rest, atom.operands[0], factor)
            found.append(min(map(self.lowest, cases)))
        return max(found)

    def _atom(self, atom: Atom) -> Polynomial:
        if atom not in self._numbers:
            self._numbers[atom] = len(self.atoms)
            self.atoms.append(atom)
        return poly.variable(self._numbers[atom])

    def _note_remainder(self, a: Polynomial, b: Polynomial, quotient: Polynomial) -> None:
        remainder = poly.add(a, self.product(b, quotient), -1)
        self._note_bound(remainder, poly.add(poly.add(b, poly.constant(-1)), remainder, -1))

    def _note_consequences(self, bound: Polynomial) -> None:
        """Note a bound, and what it says of the sizes that its highest atom is made of."""
        if len(bound) > _MOST_TERMS or self.lowest(bound) >= 0 or poly.is_constant(bound):
            return
        (lead, factor), atom = bound[0], self.atoms[bound[0][0][0]]
        opposed = [other for other in self._bounds[lead] if other[0][1] * factor < 0]
        self._note_bound(bound)
        if len(lead) == 1 and atom.kind == "positive part" and self.lowest(((lead, 1),)) > 0:
            opposed.append(poly.add(atom.operands[0], ((lead, 1),), -1))
            self._note_bound(opposed[-1])
        for other in opposed:
            if other[0][1] * factor < 0:
                self._note_consequences(
                    poly.add(poly.scale(bound, abs(other[0][1])), other, abs(factor))
                )

    def _note_bound(self, *bounds: Polynomial) -> None:
        for bound in bounds:
            if not poly.is_constant(bound) and bound not in self._bounds[bound[0][0]]:
                self._bounds[bound[0][0]].add(bound)
                self._lowest.clear()
