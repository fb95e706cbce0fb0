"""Lowering of exact products of 8-bit integers.

The producer of `x` stores it in the narrow type that the CPU's dot product takes, and the weights
are packed as bytes. The sums are int32, so their requantisation is an ordinary epilogue.
"""

import math
from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from tapeflow.backends.native.codegen.dots import Dot, dot_for, is_short_of_multipliers
from tapeflow.backends.native.constants import BytePanels, ColumnTotals, Unwidened
from tapeflow.backends.native.schedule import CpuSchedule, lowering
from tapeflow.backends.native.stages import IntegerContraction
from tapeflow.compiler.fusion.constants import Strided, Weight
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.matrices import contract
from tapeflow.compiler.fusion.lowering.windows import PaddedImage, patches_from
from tapeflow.compiler.fusion.rules import NUMERIC
from tapeflow.compiler.fusion.schedule import LARGEST_EXPRESSION
from tapeflow.compiler.fusion.views import Buffer, View, merged_axes
from tapeflow.core.graph import Node, Value
from tapeflow.core.varying import varies
from tapeflow.kernels.integer_products import MOST_EXACT_TERMS, product_window
from tapeflow.kernels.windows import Window

# Pairing pays if the rows' own products are shared this widely. Chosen on MobileNetV2 and MiniLM.
_FEWEST_PAIRED_ROWS, _FEWEST_PAIRED_COLUMNS, _FEWEST_PAIRED_TERMS = 3, 32, 64
# A dot product may read this many elements past the last, which meet weights of 0.
_OVERRUN = 3
# Several products may read one tensor, as attention's three projections do.
_narrow_copies: WeakKeyDictionary[CpuSchedule, dict[Hashable, View]] = WeakKeyDictionary()


def _has_few_taps(node: Node) -> bool:
    return math.prod(node.inputs["filter"].shape[:-2]) <= MOST_EXACT_TERMS


@lowering("IntegerProduct", NUMERIC, _has_few_taps)
def integer_product(
    schedule: CpuSchedule,
    out: Value,
    x: Expression,
    filter: Expression,
    lowest: Expression,
    *,
    middle: int = 0,
    **attrs: Any,
) -> Expression:
    window = product_window(x.shape, filter.shape, **attrs)
    dot, weights = dot_for(schedule.target), schedule.view(filter)
    if dot is None or weights.buffer.constant is None:
        return _in_floats(schedule, x, filter.cast("float32") - middle, window)
    # A byte holds a step less this.
    shift = None if dot.dtype == "int16" else schedule.materialized(lowest)
    image = _narrow_copy(schedule, x, shift, window, dot)
    seen = patches_from(image, window) if window else image
    rank, columns = len(out.shape) - 1, out.shape[-1]
    depth = [(n, step) for n, (step,) in merged_axes(seen.shape[rank:], [seen.strides[rank:]])]
    # The terms that lie side by side, such as those of a filter's row.
    run = depth.pop()[0] if depth and depth[-1][1] == 1 else 1
    a = seen.with_axes([*seen.axes[:rank], *depth, (run + -run % dot.terms, 1)])

    lanes = schedule.target.lanes
    width = lanes * min(schedule.target.tile_vectors, math.ceil(columns / lanes))
    matrix = _as_stored(weights)
    panels = BytePanels(matrix, middle, run, dot.terms, width)
    b = Buffer((math.ceil(columns / width), *a.shape[rank:], width), "int8", constant=panels)
    is_paired = shift is None and run % 4 == 0 and _pays_to_pair(schedule, a, rank, columns)
    core = IntegerContraction(a, b.whole(), dot, is_paired)
    if shift is None and not is_paired:
        return schedule.compute(core, out.shape, "int32")
    recipe = ColumnTotals(matrix, middle, is_paired)
    totals = load(Buffer((columns,), "int32", constant=recipe).whole().broadcast(out.shape))
    if shift is None:
        return schedule.compute(core, out.shape, "int32") - totals
    missing = (schedule.broadcast(shift, out.shape) - dot.lowest) * totals
    return schedule.compute(core, out.shape, "int32") + missing


def _as_stored(weights: View) -> Strided:
    """Describe the weights by their stored bytes, if any. The panels then replace those."""
    matrix = weights.as_constant()
    source = matrix.source
    if isinstance(source, Weight) and (form := source.form) and not form.scalings:
        return matrix._replace(source=Unwidened(source, None)) if "int8" in form.dtype else matrix
    return matrix


def _pays_to_pair(schedule: CpuSchedule, a: View, rank: int, columns: int) -> bool:
    return (
        is_short_of_multipliers(schedule.target)
        and (varies(rows := math.prod(a.shape[:rank])) or rows >= _FEWEST_PAIRED_ROWS)
        and math.prod(a.shape[rank:]) >= _FEWEST_PAIRED_TERMS
        and columns >= _FEWEST_PAIRED_COLUMNS
    )


def _narrow_copy(
    schedule: CpuSchedule, x: Expression, shift: Expression | None, window: Window, dot: Dot
) -> View:
    """Return `x` as the inputs of `dot`, with the border that the window needs."""
    margins = [(0, 0)] * len(x.shape)
    margins[1 : 1 + len(window)] = [(slide.before, max(slide.after, 0)) for slide in window]
    copies = _narrow_copies.setdefault(schedule, {})
    key = x.view or x, shift and (shift.view or shift.value), tuple(margins)
    if key in copies:
        return copies[key]
    sizes = list(zip(x.shape, margins, strict=True))
    dense = Buffer(tuple(size + sum(pair) for size, pair in sizes), dot.dtype).whole()
    whole = dense._replace(buffer=Buffer((math.prod(dense.shape) + _OVERRUN,), dot.dtype))

    def store(part: View, steps: Expression) -> None:
        if shift is not None:
            steps = steps - schedule.broadcast(shift, part.shape) + dot.lowest
        schedule.store(part, steps)

    inside = [slice(before, before + size) for size, (before, _) in sizes]
    store(whole.sliced(*inside), x.apply("low_bits", dtype="int32"))
    for axis, cut in enumerate(inside):
        for side in (slice(cut.start), slice(cut.stop, None)):
            if 0 not in (strip := whole.sliced(*inside[:axis], side)).shape:
                store(strip, constant(0, "int32", strip.shape))
    copies[key] = whole
    return whole


def _in_floats(
    schedule: CpuSchedule, x: Expression, filter: Expression, window: Window
) -> Expression:
    """Add up parts of the sum, each with so few channels that float32 is exact."""
    x, weights = x.cast("int32").cast("float32"), schedule.view(filter)
    seen = PaddedImage(schedule, x, [window]).patches(window) if window else schedule.view(x)
    channels, total = MOST_EXACT_TERMS // math.prod(weights.shape[:-2]), None
    for start in range(0, weights.shape[-2], channels):
        part = slice(start, start + channels)
        a = seen.sliced(*[slice(None)] * (len(seen.shape) - 1), part)
        b = weights.sliced(*[slice(None)] * len(window), part)
        sums = contract(schedule, a, b, len(window) + 1).cast("int32")
        total = sums if total is None else total + sums
        if total.node_count > LARGEST_EXPRESSION:
            total = schedule.materialized(total)
    assert total is not None
    return total
