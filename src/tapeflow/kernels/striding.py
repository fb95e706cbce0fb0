"""The kernel that slices with steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tapeflow.core.dtypes import INT32_MAX, Shape
from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import FreeSizeError, Size, assume, indicator, maximum, minimum
from tapeflow.core.tensor import TensorSpec
from tapeflow.kernels.spec import (
    shape_rule,
)

_OP = "strided_slice"


class Run(NamedTuple):
    """`length` positions along an axis, from `start` on and `step` apart."""

    start: int
    length: int
    step: int = 1

    @property
    def span(self) -> int:
        """How many positions lie from the first to the last."""
        span: int = maximum((self.length - 1) * abs(self.step) + 1, 0)
        return span

    def forwards(self) -> "Run":
        """Return the same positions in rising order."""
        return self if self.step > 0 else Run(self.start + 1 - self.span, self.length, -self.step)


class Selection(NamedTuple):
    """The positions taken from each axis, and their shape once axes are dropped and added."""

    runs: list[Run]
    shape: Shape

    @property
    def taken(self) -> list[range]:
        return [range(start, start + length * step, step) for start, length, step in self.runs]

    @property
    def slices(self) -> tuple[slice, ...]:
        # A range that runs down through 0 stops below it, which a slice would count from the end.
        bounds = ((start, start + length * step, step) for start, length, step in self.runs)
        return tuple(
            slice(start, None if stop < 0 else stop, step) if stop - start else slice(0)
            for start, stop, step in bounds
        )


def selection(
    shape: Shape,
    *,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    begin_mask: int | None = 0,
    end_mask: int | None = 0,
    ellipsis_mask: int | None = 0,
    new_axis_mask: int | None = 0,
    shrink_axis_mask: int | None = 0,
) -> Selection:
    """Decode the attributes of `StridedSlice` for an input of `shape`."""
    count = len(begin)
    steps = (1,) * count if strides is None else strides
    if not count == len(end) == len(steps):
        raise ShapeError(f"{_OP}: begin {begin}, end {end} and strides {steps} differ in length")
    ellipses = (ellipsis_mask or 0) % (1 << count)
    new_axes = (new_axis_mask or 0) % (1 << count) & ~ellipses
    if ellipses.bit_count() > 1:
        raise ValueError(f"{_OP}: ellipsis_mask may have one bit set, got {ellipsis_mask}")
    unnamed = len(shape) - count + (ellipses | new_axes).bit_count()
    if unnamed < 0:
        raise ShapeError(f"{_OP}: begin {begin} has more entries than shape {shape} has axes")

    taken: list[Run] = []
    sizes: list[int] = []
    for entry, (start, stop, step) in enumerate(zip(begin, end, steps, strict=True)):
        bit, axis = 1 << entry, len(taken)
        if ellipses & bit:
            taken += (Run(0, size) for size in shape[axis : axis + unnamed])
            sizes += shape[axis : axis + unnamed]
        elif new_axes & bit:
            sizes.append(1)
        elif (shrink_axis_mask or 0) & bit:
            if not (assume(start >= -shape[axis]) and assume(start < shape[axis])):
                raise IndexError(f"{_OP}: index {start} is out of range for axis {axis} of {shape}")
            taken.append(Run(_from_front(start, shape[axis]), 1))
        elif not assume(step != 0):
            raise ValueError(f"{_OP}: strides must not hold 0, got {steps}")
        else:
            first = None if (begin_mask or 0) & bit else start
            last = None if (end_mask or 0) & bit else stop
            taken.append(run_of(shape[axis], first, last, step))
            sizes.append(taken[-1].length)
    rest = shape[len(taken) :]
    return Selection([*taken, *(Run(0, size) for size in rest)], (*sizes, *rest))


@shape_rule("StridedSlice")
def strided_slice(x: TensorSpec, **attrs: Any) -> TensorSpec:
    return TensorSpec(selection(x.shape, **attrs).shape, x.dtype)


def run_of(size: int, first: int | None, last: int | None, step: int) -> Run:
    """Return what `[first:last:step]` takes of an axis."""
    try:
        taken = range(size)[first:last:step]
    except FreeSizeError:
        pass
    else:
        # A step that is never taken may be too large for a stride.
        return Run(taken.start, len(taken), step if len(taken) > 1 else 1)
    step = max(min(step, INT32_MAX), -INT32_MAX)
    ends = (0, size) if step > 0 else (size - 1, -1)
    lowest, highest = ends if step > 0 else ends[::-1]
    start, stop = (
        end if at is None else minimum(maximum(_from_front(at, size), lowest), highest)
        for at, end in zip((first, last), ends, strict=True)
    )
    return Run(start, maximum(-((start - stop) // step), 0), step)


def _from_front(index: int, size: int) -> int:
    # No axis is as long as int32's limit, so nothing further needs to reach a graph.
    index = index if isinstance(index, Size) else min(max(index, -INT32_MAX), INT32_MAX)
    return index + size * indicator(index < 0)
