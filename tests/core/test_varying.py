import math
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapeflow.core.sizes import FreeSizeError, maximum, minimum
from tapeflow.core.varying import Formulas, Point, computed, divides, substituted, typical

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, min, max, minimum, maximum),
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else b,
    lambda a, b: math.ceil(a / b) if b > 0 else abs(a),
    lambda a, b: a * b // b if b else 0,
    lambda a, b: a if b == 1 else -a,
    lambda a, b: computed(math.gcd, a, b),
]
SIZES = st.tuples(st.integers(2, 12), st.integers(2, 12))
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), max_size=6
)


def results(program, sizes):
    numbers = [*sizes, 1, 6, -4]
    for operation, a, b in program:
        numbers.append(operation(numbers[a % len(numbers)], numbers[b % len(numbers)]))
    return numbers


@given(PROGRAMS, SIZES)
def test_formulas_give_what_integers_do_wherever_the_guards_pass(program, example):
    formulas = Formulas(example)
    numbers = results(program, formulas.symbols)
    assert list(map(typical, numbers)) == results(program, example)
    assert Point(formulas, example).passes_guards()
    for sizes in ((m, n) for m in range(14) for n in range(14)):
        if (point := Point(formulas, sizes)).passes_guards():
            assert list(map(point, numbers)) == results(program, sizes)


def test_sizes_that_cancel_give_an_int_and_no_guard_but_against_dividing_by_0():
    m, n = (formulas := Formulas([5, 7])).symbols
    assert type(64 * m * (n + 1) // (m * n + m)) is int
    assert divides(8, 32 * n)
    assert not divides(7, n)
    assert all(Point(formulas, (size, 8)).passes_guards() for size in range(1, 99))


@pytest.mark.parametrize("use", [range, float, lambda n: n * 0.5, lambda n: [0, 1, 2][n]])
def test_a_value_is_never_taken_without_a_guard(use):
    with pytest.raises(FreeSizeError):
        use(Formulas([2]).symbols[0])


def test_a_point_fills_in_records_and_messages():
    (n,) = (formulas := Formulas([5])).symbols
    point = Point(formulas, [9])
    assert substituted({"a": [(n, 2), slice(n + 1)]}, point) == {"a": [(9, 2), slice(10)]}
    assert point.filled_in(f"{{0}} is outside {(n, 2 * n)}") == "{0} is outside (9, 18)"
