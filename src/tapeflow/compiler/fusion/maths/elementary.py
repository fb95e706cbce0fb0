"""Transcendental functions of float32 vectors.

Each is within 4 units in the last place of the true result over the whole float range, subnormals
included, and treats NaN and infinity as IEEE 754 does. The polynomials interpolate at Chebyshev's
points on the reduced range, except for the logarithm's, a Taylor series, and erf's, a weighted fit.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tapeflow.compiler.fusion.maths.vectors import (
    Own,
    Vector,
    as_rounded,
    nearest_to_product,
    quarter_turns,
    times_power_of_two,
)

MANTISSA_BITS, EXPONENT_BIAS = 23, 127

# Constants in parts. The first of log(2) has so few bits that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 2**9) / 2**9
_LN2_LOW = math.log(2) - _LN2_HIGH
_SIGN_BIT = 1 << 31
_SQRT_HALF_BITS = 0x3F3504F3
# From here up, erf rounds to 1.
_ERF_LIMIT = 4


def exp(x: Own) -> Own:
    # Beyond these bounds the result is 0 or infinity anyway.
    return _exp_in_range(x.at_least(-104).at_most(89))


def _exp_in_range(x: Own) -> Own:
    steps, power, rest = _reduced(x)
    mantissa = rest.multiply_add(rest.multiply_add(polynomial(rest, _exp_tail()), 1), 1)
    result: Own = times_power_of_two(mantissa, steps, power)
    return result


def expm1(x: Vector) -> Vector:
    power, fraction = _split_exponential(x.at_least(-20).at_most(89))
    half = power_of_two(power - 1)
    return power.compare("==", 0).select(fraction, half.multiply_add(fraction, half - 0.5) * 2)


def tanh(x: Vector) -> Vector:
    power, fraction = _split_exponential(abs(x).at_most(10) * 2)
    scale = power_of_two(power)
    grown = scale.multiply_add(fraction, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Vector) -> Vector:
    # exp(-|x|) cannot overflow, so tiny results keep their digits.
    small = _exp_in_range((-abs(x)).at_least(-104))
    return (x < 0).select(small, x.like(1)) / (small + 1)


def log(x: Own) -> Own:
    is_subnormal = x < 2.0 ** (1 - EXPONENT_BIAS)
    bits = is_subnormal.select(x * 2**MANTISSA_BITS, x).bits_as("int32")
    # x = 2**power * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    power = (bits - _SQRT_HALF_BITS) >> MANTISSA_BITS
    excess = (bits - (power << MANTISSA_BITS)).bits_as("float32") - 1
    exponent = is_subnormal.select(power - MANTISSA_BITS, power).to("float32")
    # log(1 + e) = 2 atanh(s) with s = e / (2 + e); and 2s = e - s * e keeps the first term exact.
    s = excess / (excess + 2)
    tail = s * s * polynomial(s * s, [2 / n for n in (3, 5, 7, 9)])
    result = exponent.multiply_add(_LN2_LOW, s.multiply_add(tail - excess, excess))
    result = exponent.multiply_add(_LN2_HIGH, result)
    special = x.compare("==", 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    # What the sum's rounding lost, times the logarithm's slope.
    correction = (x - as_rounded(as_rounded(rounded) - 1)) / rounded
    is_ordinary = (rounded > 0) & (rounded < math.inf)
    return (log(rounded) + is_ordinary.select(correction, x.like(0))).intrinsic("copysign", x)


def softplus(x: Vector) -> Vector:
    return x.at_least(0) + log1p(exp(-abs(x)))


def erf(x: Vector) -> Vector:
    # As u / sqrt(1 + u²), one formula serves all sizes: the larger u, the less its digits count.
    x = x.at_least(-_ERF_LIMIT).at_most(_ERF_LIMIT)
    u = x.multiply_add(polynomial(x * x, _erf_excess()), x)
    return u / u.multiply_add(u, 1).intrinsic("sqrt")


def sin(x: Vector) -> Vector:
    quadrant, sine, cosine = _in_quadrant(abs(x))
    return _negated_with(_turned(quadrant, sine, cosine), x.bits_as("int32"))


def cos(x: Vector) -> Vector:
    quadrant, sine, cosine = _in_quadrant(abs(x))
    return _turned(quadrant + 1, sine, cosine)


def tan(x: Vector) -> Vector:
    quadrant, sine, cosine = _in_quadrant(abs(x))
    is_odd = (quadrant & 1).to("bool")
    ratio = is_odd.select(-cosine, sine) / is_odd.select(sine, cosine)
    return _negated_with(ratio, x.bits_as("int32"))


def _turned(quadrant: Vector, sine: Vector, cosine: Vector) -> Vector:
    return _negated_with((quadrant & 1).to("bool").select(cosine, sine), quadrant << 30)


def _negated_with(x: Vector, bits: Vector) -> Vector:
    return (x.bits_as("int32") ^ (bits & _SIGN_BIT)).bits_as("float32")


def _in_quadrant(size: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the nearest number of quarter turns, and the sine and cosine of what is left."""
    quadrant, angle = quarter_turns(size)
    square = angle * angle
    sine = (angle * square).multiply_add(polynomial(square, _sine_tail()), angle)
    return quadrant, sine, square.multiply_add(polynomial(square, _cosine_tail()), 1)


def _split_exponential(x: Vector) -> tuple[Vector, Vector]:
    """Return an integer `power` and a `fraction`, with exp(x) = 2**power * (1 + fraction)."""
    _, power, rest = _reduced(x)
    return power, (rest * rest).multiply_add(polynomial(rest, _exp_tail()), rest)


def _reduced(x: Own) -> tuple[Own, Own, Own]:
    """Return the multiple of log(2) nearest to `x`, as a float and an integer, and what is left."""
    steps, power = nearest_to_product(x, 1 / math.log(2))
    rest = steps.multiply_add(-_LN2_LOW, as_rounded(steps.multiply_add(-_LN2_HIGH, x)))
    return steps, power, rest


def power_of_two(power: Own) -> Own:
    return ((power + EXPONENT_BIAS) << MANTISSA_BITS).bits_as("float32")


def fitted(
    function: Callable[[float], float], degree: int, low: float, high: float
) -> Callable[[], list[float]]:
    """Return what gives the coefficients of the interpolant, which are found on first need."""

    @functools.cache
    def coefficients() -> list[float]:
        fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
        return [float(term) for term in fit.convert(kind=np.polynomial.Polynomial).coef]

    return coefficients


_exp_tail = fitted(lambda r: sum(r**n / math.factorial(n + 2) for n in range(12)), 4, -0.35, 0.35)
# Of the square of the argument. Rounding takes a large angle a little beyond pi/4.
_sine_tail = fitted(lambda s: (math.sin(s**0.5) / s**0.5 - 1) / s, 2, 0, 0.85**2)
_cosine_tail = fitted(lambda s: (math.cos(s**0.5) - 1) / s, 3, 0, 0.85**2)


@functools.cache
def _erf_excess() -> list[float]:
    """Return u / x - 1 as a polynomial in x², fitted closest where erf depends on it most."""
    x = (np.polynomial.chebyshev.chebpts1(200) + 1) * _ERF_LIMIT / 2
    value = np.vectorize(math.erf)(x)
    slack = np.vectorize(math.erfc)(x) * (1 + value)
    ratio = value / np.sqrt(slack) / x
    return list(np.polynomial.polynomial.polyfit(x * x, ratio - 1, 8, w=slack / ratio))


def polynomial(x: Own, coefficients: Sequence[float]) -> Own:
    """Evaluate a polynomial whose constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result
