"""Inverse and hyperbolic functions of float32 vectors, as exact as those of `vector_math`."""

import math

from tapeflow.compiler.fusion.maths.elementary import exp, expm1, fitted, log1p, polynomial
from tapeflow.compiler.fusion.maths.vectors import Vector

# Above this, 1 is lost beside a square.
_LARGE = 2.0**13
# From here up, exp(-x) is lost beside exp(x).
_ONE_SIDED = 16


def atan(x: Vector) -> Vector:
    return _angle(abs(x), x.like(1)).intrinsic("copysign", x)


def atan2(y: Vector, x: Vector) -> Vector:
    angle = _angle(abs(y), abs(x))
    angle = (x.bits_as("int32") < 0).select(x.like(math.pi) - angle, angle)
    return (x.is_nan() | y.is_nan()).select(math.nan, angle.intrinsic("copysign", y))


def _angle(rise: Vector, run: Vector) -> Vector:
    """Return the angle of a point in the first quadrant."""
    is_steep = rise > run
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)
    # These would be 0 / 0, or infinity over infinity.
    ratio = rise.compare("==", run).select((rise > 0).to("float32"), ratio)
    square = ratio * ratio
    angle = (ratio * square).multiply_add(polynomial(square, _atan_tail()), ratio)
    return is_steep.select(rise.like(math.pi / 2) - angle, angle)


def asin(x: Vector) -> Vector:
    is_far, angle = _half_arc(abs(x))
    return is_far.select(angle.multiply_add(-2, math.pi / 2), angle).intrinsic("copysign", x)


def acos(x: Vector) -> Vector:
    is_far, angle = _half_arc(abs(x))
    far = (x < 0).select(angle.multiply_add(-2, math.pi), angle * 2)
    return is_far.select(far, x.like(math.pi / 2) - angle.intrinsic("copysign", x))


def _half_arc(size: Vector) -> tuple[Vector, Vector]:
    """Return `asin(size)`, or beyond a half, where that is too steep, `acos(size) / 2`."""
    is_far = size > 0.5
    square = is_far.select(size.multiply_add(-0.5, 0.5), size * size)
    sine = is_far.select(square.intrinsic("sqrt"), size)
    return is_far, (sine * square).multiply_add(polynomial(square, _asin_tail()), sine)


def sinh(x: Vector) -> Vector:
    # Half of a large argument, whose exponential overflows before the result does.
    is_large = abs(x) > _ONE_SIDED
    grown = expm1(is_large.select(abs(x) * 0.5, abs(x)))
    whole = grown + 1
    return is_large.select(whole * 0.5 * whole, (grown + grown / whole) * 0.5).intrinsic(
        "copysign", x
    )


def cosh(x: Vector) -> Vector:
    is_large = abs(x) > _ONE_SIDED
    grown = exp(is_large.select(abs(x) * 0.5, abs(x)))
    return is_large.select(grown * 0.5 * grown, grown.multiply_add(0.5, 0.5 / grown))


def asinh(x: Vector) -> Vector:
    size, square = abs(x), x * x
    excess = size + square / ((square + 1).intrinsic("sqrt") + 1)
    return _logarithm(size, excess).intrinsic("copysign", x)


def acosh(x: Vector) -> Vector:
    gap = x - 1
    return (x < 1).select(math.nan, _logarithm(x, gap + (gap * (x + 1)).intrinsic("sqrt")))


def _logarithm(x: Vector, excess: Vector) -> Vector:
    """Return `log1p(excess)`, which for a large `x` is `log(2 * x)`, and must not overflow."""
    is_large = x > _LARGE
    return log1p(is_large.select(x - 1, excess)) + is_large.select(math.log(2), x.like(0))


def atanh(x: Vector) -> Vector:
    size = abs(x)
    value = log1p(size * 2 / (x.like(1) - size)) * 0.5
    return (size > 1).select(math.nan, value.intrinsic("copysign", x))


# Of the square of the argument.
_atan_tail = fitted(lambda s: (math.atan(s**0.5) / s**0.5 - 1) / s, 8, 0, 1)
_asin_tail = fitted(lambda s: (math.asin(s**0.5) / s**0.5 - 1) / s, 5, 0, 0.25)
