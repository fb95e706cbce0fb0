"""Powers, floored quotients and remainders, with the special cases that NumPy gives them.

Each works in double precision, where a float32 or an int32 is exact with bits to spare.
"""

import math

from tapeflow.backends.native.codegen.routines import repeat
from tapeflow.backends.native.codegen.values import Vector
from tapeflow.compiler.fusion.maths.elementary import EXPONENT_BIAS, MANTISSA_BITS, polynomial
from tapeflow.compiler.fusion.maths.powers import floored_remainder, is_infinite, signed_power

_SQRT_HALF_BITS = 0x3F3504F3
# Beyond this power of two, a float32 is 0 or infinity.
_LARGEST_POWER = 160
# A larger quotient times a float32 would not be exact in double precision.
_LARGEST_EXACT_QUOTIENT = 2.0**28
# The quotient of two float32 values has no more such digits.
_MOST_DIGITS = 10


def power(a: Vector, b: Vector) -> Vector:
    """Within one unit in the last place, and exact where the result is a float32."""
    if not a.is_float:
        return _whole_power(a, b)
    size = _exp2(_log2(abs(a)) * b.to("float64"))
    return signed_power(a, b, size)


def _whole_power(a: Vector, b: Vector) -> Vector:
    """By repeated squaring. Only 1 and -1 have negative powers that do not round to 0."""
    k, is_negative = a.k, b < 0
    result, square = k.variable(a.like(1)), k.variable(a)
    bits = k.variable(is_negative.select(b & 1, b))
    with repeat(k) as done:
        result.value = (bits.value & 1).to("bool").select(result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
        k.jump_if(k.emit(f"xor i1 {k.any_lane(bits.value > 0)}, true"), done)
    return (is_negative & abs(a).compare("!=", 1)).select(0, result.value)


def floor_divide(a: Vector, b: Vector) -> Vector:
    """Divide integers. A divisor of 0 gives 0."""
    quotient = (a.to("float64") / b.to("float64")).to("int32")
    rest = a - quotient * b
    floored = (rest.compare("!=", 0) & ((rest ^ b) < 0)).select(quotient - 1, quotient)
    # Only by -1 can a quotient overflow, and it then wraps round.
    return b.compare("==", 0).select(0, b.compare("==", -1).select(-a, floored))


def modulo(a: Vector, b: Vector) -> Vector:
    """Return the remainder that has the sign of `b`."""
    if not a.is_float:
        return b.compare("==", 0).select(0, a - floor_divide(a, b) * b)
    k, wide_a, wide_b = a.k, a.to("float64"), b.to("float64")
    quotient = wide_a / wide_b
    rest = k.variable((wide_a - quotient.to("int32").to("float64") * wide_b).to("float32"))
    is_ordinary = (abs(quotient) < _LARGEST_EXACT_QUOTIENT) & ~is_infinite(b)
    with k.when(k.any_lane(~is_ordinary), rare=True):
        rest.value = _long_remainder(a, b)
    return floored_remainder(rest.value, b)


def _long_remainder(a: Vector, b: Vector) -> Vector:
    """Long division, in digits that keep each step exact."""
    k, rest = a.k, a.k.variable(a.to("float64"))
    divisor = k.variable(b.to("float64") * _LARGEST_EXACT_QUOTIENT ** (_MOST_DIGITS - 1))
    for _ in k.loop(0, _MOST_DIGITS):
        rest.value -= (rest.value / divisor.value).to("int32").to("float64") * divisor.value
        divisor.value *= 1 / _LARGEST_EXACT_QUOTIENT
    is_defined = (abs(a) < math.inf) & (abs(b) > 0)
    return is_defined.select(is_infinite(b).select(a, rest.value.to("float32")), a.like(math.nan))


def _log2(x: Vector) -> Vector:
    """From a float32 that is not negative, to a float64."""
    is_subnormal = x < 2.0 ** (1 - EXPONENT_BIAS)
    bits = is_subnormal.select(x * 2**MANTISSA_BITS, x).bits_as("int32")
    # x = 2**whole * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    whole = (bits - _SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = (bits - (whole << MANTISSA_BITS)).bits_as("float32").to("float64")
    s = (mantissa - 1) / (mantissa + 1)
    series = polynomial(s * s, [2 / math.log(2) / n for n in range(1, 15, 2)])
    exponent = is_subnormal.select(whole - MANTISSA_BITS, whole).to("float64")
    special = x.compare("==", 0).select(-math.inf, x).to("float64")
    return ((x > 0) & (x < math.inf)).select(s.multiply_add(series, exponent), special)


def _exp2(x: Vector) -> Vector:
    """From a float64 to a float32."""
    x = x.at_least(-_LARGEST_POWER).at_most(_LARGEST_POWER)
    # Shifted to be positive, so that cutting off the fraction rounds to the nearest.
    whole = (x + (_LARGEST_POWER + 0.5)).to("int32") - _LARGEST_POWER
    terms = [math.log(2) ** n / math.factorial(n) for n in range(10)]
    result, half = polynomial(x - whole.to("float64"), terms), whole >> 1
    for part in (half, whole - half):
        result *= ((part + EXPONENT_BIAS) << MANTISSA_BITS).bits_as("float32").to("float64")
    return result.to("float32")
