"""Reading a constant in the narrow numbers of its file, and widening them in generated code."""

from collections.abc import Sequence
from typing import NamedTuple

from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.constants import Unwidened
from tapeflow.compiler.fusion.constants import Strided, Weight
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.deferred import Scaling


class Narrow(NamedTuple):
    """A view of a weight, as views of its stored numbers and of its scalings' operands."""

    stored: View
    scalings: Sequence[Scaling]
    operands: Sequence[View]
    is_compact: bool = False

    @property
    def suits_products(self) -> bool:
        """Widening in doubles takes twice as long as reading float32 from main memory."""
        return self.is_compact or all(x.dtype == "float32" for x in self.scalings)

    def widened(self, stored: Expression, operands: Sequence[Expression], dtype: str) -> Expression:
        """Do what `Deferred.widen` does, to the bit."""
        value = stored
        for (op, precision, *_), operand in zip(self.scalings, operands, strict=True):
            value = value.cast(precision)
            value = value + value * operand if op == "enlarge" else value.apply(op, operand)
        return value.cast(dtype)


def narrow_view(view: View, target: Target) -> Narrow | None:
    """Return None unless it is of a narrow weight, and strides can find each value's channel."""
    weight = view.buffer.constant
    # A loop's body sees a weight through a view.
    if isinstance(weight, Strided) and (weight.strides, weight.offset) == view.buffer.whole()[2:]:
        weight = weight.source
    # A browser gets its weights from a download, which has short forms of its own.
    if not isinstance(weight, Weight) or weight.form is None or target.is_wasm:
        return None
    operands = []
    for index, scaling in enumerate(weight.form.scalings):
        vector = Buffer((scaling.channels,), scaling.dtype, constant=Unwidened(weight, index))
        if (operand := _by_channel(view, vector, scaling.run)) is None:
            return None
        operands.append(operand)
    stored = Buffer(view.buffer.shape, weight.form.dtype, constant=Unwidened(weight, None))
    form = weight.form
    return Narrow(view._replace(buffer=stored), form.scalings, operands, form.is_compact)


def must_stay_narrow(view: View, target: Target) -> bool:
    return (narrow := narrow_view(view, target)) is not None and narrow.is_compact


def _by_channel(view: View, vector: Buffer, run: int) -> View | None:
    """Return a view of `vector` that has, for each of the view's elements, that of its channel."""
    (channels,) = vector.shape
    moving = [(size, stride) for size, stride in view.axes if stride % (channels * run)]
    across = [(size, stride // run) for size, stride in moving if stride % run == 0]
    within = [(size, stride) for size, stride in moving if stride % run]
    first = view.offset // run % channels
    if not (_stays_below(channels, first, across) and _stays_below(run, view.offset % run, within)):
        return None
    steps = (s // run if s % (channels * run) and s % run == 0 else 0 for s in view.strides)
    return View.of(vector, list(zip(view.shape, steps, strict=True)), first)


def _stays_below(limit: int, start: int, axes: Sequence[tuple[int, int]]) -> bool:
    reaches = [(size - 1) * stride for size, stride in axes]
    least, most = (start + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return least >= 0 and most < limit
