"""The steps of `fusion.maths` that a CPU takes in its own way."""

import math

import numpy as np

from tapeflow.backends.native.codegen.values import Vector
from tapeflow.compiler.fusion.maths.elementary import (
    EXPONENT_BIAS,
    MANTISSA_BITS,
    fitted,
    polynomial,
    power_of_two,
)
from tapeflow.compiler.fusion.maths.vectors import (
    nearest_to_product,
    quarter_turns,
    times_power_of_two,
)

# Adding this rounds a float to a whole number, on any CPU, and leaves that in the lowest bits.
_ROUNDER = 1.5 * 2**23
_PI_HIGH = float(np.float32(math.pi))
_PI_MIDDLE = float(np.float32(math.pi - _PI_HIGH))
# The sine of the double nearest to pi is that double's rounding error.
_PI_PARTS = _PI_HIGH, _PI_MIDDLE, math.pi - _PI_HIGH - _PI_MIDDLE + math.sin(math.pi)
_HAVE_FUSED_PRODUCTS = ("avx512", "avx2", "neon")
_LARGEST_REDUCIBLE_ANGLE = 2.0**20
# The first 196 bits of 2 / pi, in digits whose products with a float32 are exact in a float64.
_DIGIT_BITS = 28
_TWO_OVER_PI = 0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F
_exp2_tail = fitted(lambda r: math.expm1(r * math.log(2)) / r if r else math.log(2), 4, -0.5, 0.5)


def exp_to_one(x: Vector) -> Vector:
    """Return exp(x) in fewer steps, where `x` is not positive, as for attention's weights.

    It is as close as if `x` had been rounded once more.
    """
    # The power of two is too large by 2**25, so that it alone spans the subnormals, and then 0.
    rounder, x = _ROUNDER + EXPONENT_BIAS + 25, x.at_least(-105.3)
    shifted = x.multiply_add(1 / math.log(2), rounder)
    rest = x.multiply_add(1 / math.log(2), x.like(rounder) - shifted)
    mantissa = polynomial(rest, [term * 2.0**-25 for term in (1, *_exp2_tail())])
    return mantissa * (shifted.bits_as("int32") << MANTISSA_BITS).bits_as("float32")


@nearest_to_product.register
def _nearest_to_product(x: Vector, factor: float) -> tuple[Vector, Vector]:
    rounder = x.like(_ROUNDER)
    shifted = x.multiply_add(factor, rounder)
    return shifted - rounder, shifted.bits_as("int32") - rounder.bits_as("int32")


@times_power_of_two.register
def _times_power_of_two(mantissa: Vector, steps: Vector, power: Vector) -> Vector:
    k = mantissa.k
    if k.target.name == "avx512":
        # Every lane, in the current rounding mode.
        arguments = str(mantissa), str(steps), str(mantissa), "i16 -1", "i32 4"
        return Vector(
            k, k.call(mantissa.type, "llvm.x86.avx512.mask.scalef.ps.512", *arguments), "float32"
        )
    # In two factors, since 2**power alone would leave the normal range before the result does.
    half = power >> 1
    return mantissa * power_of_two(half) * power_of_two(power - half)


@quarter_turns.register
def _quarter_turns(size: Vector) -> tuple[Vector, Vector]:
    k, shifted = size.k, size.multiply_add(2 / math.pi, _ROUNDER)
    # The subtraction cancels up to 50 bits, so the products must not be rounded to float32.
    dtype = "float32" if k.target.name in _HAVE_FUSED_PRODUCTS else "float64"
    rest, turns = size.to(dtype), (shifted - _ROUNDER).to(dtype)
    for part in _PI_PARTS:
        rest = turns.multiply_add(-part / 2, rest)
    reduced, quadrant = k.variable(rest.to("float32")), k.variable(shifted.bits_as("int32"))
    is_huge = size > _LARGEST_REDUCIBLE_ANGLE
    with k.when(k.any_lane(is_huge), rare=True):
        whole, fraction = _huge_quarter_turns(size.to("float64"))
        quadrant.value = is_huge.select(whole.to("int32"), quadrant.value)
        reduced.value = is_huge.select((fraction * (math.pi / 2)).to("float32"), reduced.value)
    return quadrant.value, reduced.value


def _huge_quarter_turns(angle: Vector) -> tuple[Vector, Vector]:
    """Return `angle / (pi / 2)` as a whole number, less whole turns, and a fraction.

    As Payne and Hanek do: each product with a few digits of the factor is exact, and so is taking
    its whole turns away.
    """
    whole = fraction = angle.like(0)
    for place, digits in enumerate(_TWO_OVER_PI, 1):
        term = angle * math.ldexp(digits, -_DIGIT_BITS * place)
        fraction += term - (term * 0.25).intrinsic("rint") * 4
        nearest = fraction.intrinsic("rint")
        whole, fraction = whole + nearest, fraction - nearest
    return whole, fraction
