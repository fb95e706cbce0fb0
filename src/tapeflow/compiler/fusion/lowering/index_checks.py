"""Checking indices.

Generated code cannot raise, so it passes over an index that is out of range, and reports the first.
A host step then raises the reference kernel's error, before any result or NumPy kernel can see what
came of it. That step is plain data, so that any loader can do its work: if `report` starts with 1,
it raises `error` with `message`, in which `{0}`, `{1}` and so on are the report's other values.
"""

import math
from collections.abc import Sequence
from functools import reduce, singledispatch

import numpy as np

from tapeflow.backends.cpu.indices import raise_reported
from tapeflow.compiler.fusion.constants import Literal
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.striding import sliced
from tapeflow.compiler.fusion.rules import ANY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Node, Value
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.varying import varies
from tapeflow.kernels.checks import misfit


def refuse(
    schedule: Schedule,
    is_wrong: Expression,
    values: Expression,
    message: str,
    error: str = "IndexError",
) -> None:
    """Have the plan raise if any flag is set. `values` has one for each, or a last axis of them."""
    if not (count := math.prod(is_wrong.shape)):
        return
    depth = math.prod(values.shape) // count
    report = first_wrong(schedule, is_wrong, values, count, depth)
    attrs = {"error": error, "message": message}
    node = Node(CHECK_INDICES, {"report": Value(report.shape, "int32")}, attrs, ())
    schedule.checks.append((node, report))


@singledispatch
def first_wrong(
    schedule: Schedule, is_wrong: Expression, values: Expression, count: int, depth: int
) -> Expression:
    """Return 1 and the first of the `count` rows of `values` that is flagged, or else 0."""
    raise NotImplementedError(type(schedule).__name__)


@lowering("CheckFits", ANY)
def check_fits(schedule: Schedule, out: Value, x: Expression, fits: Expression) -> Expression:
    is_lost, message = ~fits.cast("bool"), misfit("a graph's integer result")
    refuse(schedule, is_lost, is_lost.cast("int32"), message, "ValueError")
    return schedule.broadcast(x, out.shape)


def checked_indices(schedule: Schedule, indices: Expression, size: int, name: str) -> Expression:
    """Return them with 0 for each that is not in `range(size)`, for which the plan raises."""
    if _are_known_inside(schedule, indices, (size,)):
        return indices
    indices = schedule.materialized(indices)
    is_inside = (indices >= 0) & (indices < size)
    refuse(schedule, ~is_inside, indices, f"{name} {{0}} is out of range for size {size}")
    return is_inside.select(indices, 0)


def checked_offsets(
    schedule: Schedule, op: str, coordinates: Expression, shape: Shape, strides: Sequence[int]
) -> tuple[Expression, Expression]:
    """Return whether the coordinates along the last axis are inside `shape`, and their offset."""
    leading = coordinates.shape[:-1]
    parts = [
        schedule.reshaped(
            sliced(schedule, coordinates, [*(slice(None) for _ in leading), slice(axis, axis + 1)]),
            leading,
        )
        for axis in range(len(shape))
    ]
    inside = ((part >= 0) & (part < size) for part, size in zip(parts, shape, strict=True))
    is_inside = reduce(Expression.__and__, inside)
    if not _are_known_inside(schedule, coordinates, shape):
        index = ", ".join(f"{{{axis}}}" for axis in range(len(shape)))
        message = f"{op}: index [{index}] is out of range for shape {shape}"
        refuse(schedule, ~is_inside, coordinates, message)
    terms = (part * stride for part, stride in zip(parts, strides, strict=False))
    return is_inside, reduce(Expression.__add__, terms)


def _are_known_inside(schedule: Schedule, indices: Expression, sizes: Shape) -> bool:
    """Whether they are constants in range, or have been clipped to such."""
    view = indices.view
    if varies(*sizes, *indices.shape):
        return False
    if view is not None and view.buffer in schedule.sources:
        return _are_known_inside(schedule, schedule.sources[view.buffer], (min(sizes),))
    if indices.op == "minimum" and indices.arguments[0].op == "maximum":
        ends = indices.arguments[0].arguments[1], indices.arguments[1]
        return all(_are_known_inside(schedule, end, sizes) for end in ends)
    if view is not None and isinstance(view.buffer.constant, Literal):
        values = view.as_constant().evaluate([])
    else:
        values = np.array(indices.value if indices.op == "constant" else -1)
    return bool(((values >= 0) & (values < sizes)).all())


def _check(report: Array, *, error: str, message: str) -> list[Array]:
    is_wrong, *values = report.tolist()
    if is_wrong:
        raise_reported(values, error, message)
    return []


CHECK_INDICES = KernelConfig("CheckIndices", "cpu", _check)
