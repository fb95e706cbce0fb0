"""Lowering of the kernels that walk a tensor backwards, in steps or in parts."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.rules import EVERY, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, taken_by
from tapeflow.core.graph import Value
from tapeflow.kernels.checks import Axes, axis_indices
from tapeflow.kernels.slicing import split_sizes
from tapeflow.kernels.striding import selection

_WHOLE, _BACKWARDS = slice(None), slice(None, None, -1)


def sliced(schedule: Schedule, x: Expression, cuts: Sequence[slice]) -> Expression:
    """Slice the leading axes of an expression, as NumPy does."""
    sizes = [taken_by(cut, size).length for size, cut in zip(x.shape, cuts, strict=False)]
    shape = (*sizes, *x.shape[len(cuts) :])
    return schedule.rearranged(x, shape, lambda view: view.sliced(*cuts))


@lowering("StridedSlice", EVERY)
def strided_slice(schedule: Schedule, out: Value, x: Expression, **attrs: Any) -> Expression:
    return schedule.reshaped(sliced(schedule, x, selection(x.shape, **attrs).slices), out.shape)


@lowering("Reverse", EVERY)
def reverse(schedule: Schedule, out: Value, x: Expression, *, dims: Axes = None) -> Expression:
    axes = axis_indices("reverse", dims, x.shape)
    cuts = [_BACKWARDS if axis in axes else _WHOLE for axis in range(len(x.shape))]
    return sliced(schedule, x, cuts)


@lowering("FlipLeftRight", EVERY)
def flip_left_right(schedule: Schedule, out: Value, image: Expression) -> Expression:
    return sliced(schedule, image, [_WHOLE, _WHOLE, _BACKWARDS])


@lowering("SplitV", EVERY, takes_empty=True)
def split(
    schedule: Schedule,
    out: Value,
    x: Expression,
    *,
    num_or_size_splits: int | Sequence[int],
    axis: int = 0,
) -> list[Expression]:
    axis, sizes = split_sizes(x.shape, num_or_size_splits, axis)
    bounds = pairwise(accumulate(sizes, initial=0))
    return [sliced(schedule, x, [*[_WHOLE] * axis, slice(*pair)]) for pair in bounds]


@lowering("MirrorPad", EVERY)
def mirror_pad(
    schedule: Schedule, out: Value, x: Expression, *, paddings: Sequence[Sequence[int]], mode: str
) -> Expression:
    whole, edge = Buffer(out.shape, out.dtype).whole(), int(mode == "reflect")
    inside = [slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, paddings, strict=True)]
    schedule.store(whole.sliced(*inside), x)
    # Each axis mirrors the borders of the axes after it too, which fills the corners.
    for axis in reversed(range(len(inside))):
        outer, (before, after), end = inside[:axis], paddings[axis], inside[axis].stop
        head = slice(before), slice(before + edge, 2 * before + edge)
        tail = slice(end, None), slice(end - edge - after, end - edge)
        for border, source in (head, tail):
            mirrored = whole.sliced(*outer, source).sliced(*[_WHOLE] * axis, _BACKWARDS)
            schedule.store(whole.sliced(*outer, border), load(mirrored))
    return load(whole)
