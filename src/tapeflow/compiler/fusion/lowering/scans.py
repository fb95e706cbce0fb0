"""Lowering of running sums and products."""

from functools import partial, singledispatch
from typing import NamedTuple

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.rules import NUMERIC, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Value


class Accumulation(NamedTuple):
    axis: int
    is_product: bool = False
    is_exclusive: bool = False
    is_reversed: bool = False


@singledispatch
def accumulated(schedule: Schedule, x: Expression, how: Accumulation) -> Expression:
    raise NotImplementedError(type(schedule).__name__)


def _scan(
    is_product: bool,
    schedule: Schedule,
    out: Value,
    x: Expression,
    *,
    axis: int | None = 0,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expression:
    how = Accumulation((axis or 0) % len(x.shape), is_product, bool(exclusive), bool(reverse))
    return accumulated(schedule, x, how)


lowering("Cumsum", NUMERIC)(partial(_scan, False))
lowering("Cumprod", NUMERIC)(partial(_scan, True))
