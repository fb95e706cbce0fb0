"""The operations that a fused formula may use, by name."""

from collections.abc import Callable

from tapeflow.backends.native.codegen import powers, vector_math
from tapeflow.backends.native.codegen.values import Vector
from tapeflow.compiler.fusion.maths.operations import SHARED_OPERATIONS

OPERATIONS: dict[str, Callable[..., Vector]] = {
    **SHARED_OPERATIONS,
    "power": powers.power,
    "floor_divide": powers.floor_divide,
    "modulo": powers.modulo,
    "low_bits": Vector.low_bits,
    "exp_to_one": vector_math.exp_to_one,
}
