"""The signs and special cases that NumPy gives powers and remainders."""

import math

from tapeflow.compiler.fusion.maths.vectors import Own


def signed_power(a: Own, b: Own, size: Own) -> Own:
    """Return `a ** b`, given `abs(a) ** b`."""
    # These would be 0 times infinity, or NaN, in the logarithm.
    is_one = b.compare("==", 0) | a.compare("==", 1) | (a.compare("==", -1) & is_infinite(b))
    is_whole = b.intrinsic("floor").compare("==", b)
    is_odd = is_whole & (b * 0.5).intrinsic("floor").compare("!=", b * 0.5)
    signed = is_odd.select(size.intrinsic("copysign", a), size)
    is_complex = (a < 0) & (a > -math.inf) & ~is_whole
    return is_one.select(1, is_complex.select(math.nan, signed))


def floored_remainder(found: Own, b: Own) -> Own:
    """Return the remainder that has the sign of `b`, given the one that has the dividend's."""
    moved = ((found < 0) ^ (b < 0)).select(found + b, found)
    return found.compare("==", 0).select(found.intrinsic("copysign", b), moved)


def is_infinite(x: Own) -> Own:
    return x.compare("==", math.inf) | x.compare("==", -math.inf)
