"""Lowering of the kernels that make tensors."""

from functools import partial
from typing import Any

import numpy as np

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.rules import EVERY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import positions
from tapeflow.core.graph import Value
from tapeflow.core.kernel_registry import stock_kernel


def _as_table(name: str, schedule: Schedule, out: Value, **attrs: Any) -> Expression:
    return load(schedule.table(np.asarray(stock_kernel(name).kernel_func(**attrs))))


for _name in ("Range", "LinSpace", "Fill"):
    lowering(_name, EVERY)(partial(_as_table, _name))


@lowering("Diag", EVERY)
def diag(schedule: Schedule, out: Value, x: Expression) -> Expression:
    columns = positions(x.shape)
    rows = columns.with_axes([*columns.axes, *((1, 0) for _ in x.shape)])
    is_diagonal = load(rows.broadcast(out.shape)).compare("==", load(columns.broadcast(out.shape)))
    return is_diagonal.select(schedule.broadcast(x, out.shape), 0)
