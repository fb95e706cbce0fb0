"""Lowering of uniform random numbers, so that dropout stays inside the plan."""

from typing import Any

from tapeflow.backends.cpu.random import FLOAT32_BITS, MIX_ROUNDS
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.rules import NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import positions
from tapeflow.core.graph import Value


@lowering("RandomUniform", NUMERIC)
def random_uniform(schedule: Schedule, out: Value, key: Expression, **attrs: Any) -> Expression:
    words, bits = schedule.view(key), load(positions(out.shape))
    for index in range(key.shape[0]):
        word = words.sliced(slice(index, index + 1)).with_axes([])
        bits = bits.apply("add", load(word.broadcast(out.shape)))
        for shift, multiplier in MIX_ROUNDS:
            # Each round reads its input twice. Settling keeps the tree small, and the rounds still
            # share one kernel.
            bits = schedule.materialized(bits)
            bits = bits.apply("xor", bits.apply("shift_in_zeros", shift)).apply(
                "multiply", multiplier
            )
    fraction = bits.apply("shift_in_zeros", 32 - FLOAT32_BITS).cast("float32")
    return fraction.apply("multiply", 2.0**-FLOAT32_BITS)
