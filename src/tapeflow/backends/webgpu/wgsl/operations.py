"""The elementwise operations. WGSL's own functions are too loose, so most are `fusion.maths`."""

import math
from collections.abc import Callable

from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.maths.elementary import exp, log
from tapeflow.compiler.fusion.maths.operations import SHARED_OPERATIONS
from tapeflow.compiler.fusion.maths.powers import floored_remainder, signed_power
from tapeflow.compiler.fusion.maths.vectors import (
    as_rounded,
    nearest_to_product,
    quarter_turns,
    times_power_of_two,
)

# Up to here, multiplying loses fewer digits than a logarithm does, and whole results stay whole.
_LARGEST_MULTIPLIED_POWER = 64


@as_rounded.register
def _as_rounded(x: Value) -> Value:
    # A driver may treat floats as real numbers, and take (x + 1) - 1 for x, but not through this.
    return x.intrinsic("max", -3e38)


@nearest_to_product.register
def _nearest_to_product(x: Value, factor: float) -> tuple[Value, Value]:
    whole = (x * factor).intrinsic("rint")
    return whole, whole.converted("int32")


@times_power_of_two.register
def _times_power_of_two(mantissa: Value, steps: Value, power: Value) -> Value:
    # In two steps, since each takes only a normal power. A driver would regroup plain factors.
    half = power >> 1
    return mantissa.intrinsic("ldexp", half).intrinsic("ldexp", power - half)


@quarter_turns.register
def _quarter_turns(size: Value) -> tuple[Value, Value]:
    return size.by_lane("quadrant_of", dtype="int32"), size.by_lane("angle_in_quadrant")


def _divide(a: Value, b: Value) -> Value:
    """A GPU may multiply by the inverse, and `floor` must not then see 49 / 49 as less than 1."""
    quotient = a / b
    whole = quotient.intrinsic("rint")
    return (whole * b).compare("==", a).select(whole, quotient)


def _power(a: Value, b: Value) -> Value:
    if not a.is_float:
        return a.by_lane("whole_power", b)
    is_small = b.intrinsic("floor").compare("==", b) & (abs(b) < _LARGEST_MULTIPLIED_POWER)
    by_logarithm = exp(log(abs(a)) * b)
    size = is_small.select(abs(a).by_lane("small_power", b), by_logarithm)
    return signed_power(a, b, size)


def _floor_divide(a: Value, b: Value) -> Value:
    return a.by_lane("floor_divide", b)


def _modulo(a: Value, b: Value) -> Value:
    if not a.is_float:
        return b.compare("==", 0).select(0, a - _floor_divide(a, b) * b)
    rest = abs(a).by_lane("remainder", abs(b)).intrinsic("copysign", a)
    is_defined = (abs(a) < math.inf) & (abs(b) > 0)
    return floored_remainder(is_defined.select(rest, a.like(math.nan)), b)


OPERATIONS: dict[str, Callable[..., Value]] = {
    **SHARED_OPERATIONS,
    "divide": _divide,
    "power": _power,
    "floor_divide": _floor_divide,
    "modulo": _modulo,
    "low_bits": lambda x: x.to("int32"),
}
