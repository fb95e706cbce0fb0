"""Polynomials with integer coefficients, in a form in which equal ones are equal tuples."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

# A product of variables, which are numbered. The highest comes first, and () stands for 1.
Monomial: TypeAlias = tuple[int, ...]
# Each monomial with its coefficient, which is never 0. The highest comes first.
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


def is_constant(p: Polynomial) -> bool:
    return not (p and p[0][0])


def constant_term(p: Polynomial) -> int:
    return p[-1][1] if p and not p[-1][0] else 0


def content(p: Polynomial) -> int:
    """Return the greatest common divisor of the coefficients, but for the constant term."""
    return math.gcd(*(coefficient for monomial, coefficient in p if monomial))


def add(p: Polynomial, q: Polynomial, times: int = 1) -> Polynomial:
    """Return `p + times * q`."""
    return _collected([*p, *scale(q, times)])


def scale(p: Polynomial, times: int) -> Polynomial:
    return tuple((monomial, times * coefficient) for monomial, coefficient in p if times)


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    return _collected((tuple(sorted(m + n, reverse=True)), a * b) for m, a in p for n, b in q)


def divide(p: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Divide by a single term. Return the quotient, and the terms that it does not divide."""
    ((lead, factor),), quotient, rest = divisor, [], []
    for monomial, coefficient in p:
        if coefficient % factor or Counter(lead) - Counter(monomial):
            rest.append((monomial, coefficient))
        else:
            left = Counter(monomial) - Counter(lead)
            quotient.append((tuple(left.elements()), coefficient // factor))
    return tuple(quotient), tuple(rest)


def long_division(p: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Return a quotient, and a remainder whose highest term the divisor's does not divide."""
    quotient: Polynomial = ()
    while term := divide(p[:1], divisor[:1])[0]:
        quotient, p = add(quotient, term), add(p, multiply(term, divisor), -1)
    return quotient, p


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return tuple(sorted((term for term in sums.items() if term[1]), reverse=True))
