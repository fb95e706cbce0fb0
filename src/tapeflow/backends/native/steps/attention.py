"""Giving attention's phases their bands, and describing them to its kernel."""

import itertools
import math

from tapeflow.backends.native.codegen import attention
from tapeflow.backends.native.codegen.attention import BAND, TOTAL, AttentionKernel
from tapeflow.backends.native.codegen.operands import Operand
from tapeflow.backends.native.stages import Attention, Mixing, Scoring, Sweeping
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import Buffer, View


def attention_step(stage: Stage, core: Attention, binding: Binding) -> Step:
    (*batch, queries, keys), (out,), panel = core.shape, stage.stores, core.panel
    rank, layouts, bands, totals = len(batch), iter(core.layouts), _bands(core), core.totals

    def describe(view: View) -> Operand:
        if view in bands:
            return Operand(bands[view], BAND, (), 1)
        if view in totals:
            return Operand(totals.index(view), TOTAL, (), 1)
        return binding.operand(view, rank, view.strides[-2], view.strides[-1:])

    def matrix(view: View, rank: int = rank) -> attention.Matrix:
        *_, row, column = view.strides
        # Rows that lie side by side do so at every length.
        is_dense = (row, column) == (view.shape[-1], 1)
        operand = binding.operand(view, rank, column, [] if is_dense else [row])
        return attention.Matrix(operand._replace(depth=operand.depth or (row,)), view.shape[-1])

    phases: list[attention.Phase] = []
    cycles = 0
    for phase in core.phases:
        match phase:
            case Scoring(scores, a, b):
                phases.append(attention.Score(bands[scores], matrix(a), matrix(b)))
                cycles += a.shape[-1] // 2 + 1
            case Sweeping(stores, total):
                kept = {bands[band]: values for band, values in stores if band in bands}
                formula, terms = binding.formula([*kept.values(), *(total or ())[2:]], describe)
                fold = total and (total[0], terms[-1])
                phases.append(attention.Sweep(formula, tuple(zip(kept, terms, strict=False)), fold))
                cycles += formula.cost // 2
            case Mixing(weights, values, is_over_keys):
                (strides, offset), head = next(layouts), values.shape[-1]
                rows = (queries,) if is_over_keys else (core.shares, keys)
                place = View(out.buffer, (*batch, *rows, head), strides, out.offset + offset)
                kind = attention.MixKeys if is_over_keys else attention.MixQueries
                result = matrix(place, len(place.shape) - 2)
                phases.append(kind(bands[weights], matrix(values), result))
                cycles += head // 2 + 1
    tasks, count = math.prod(batch) * core.shares, max(bands.values()) + 1
    scratch = Buffer((tasks, count * (keys + panel.rows) * panel.width), "float32").whole()
    sizes = binding.size(queries), binding.size(keys), binding.size(core.shares)
    kernel = AttentionKernel(panel, *sizes, binding.operand(scratch, 1, 1), tuple(phases))
    vectors = math.prod(batch) * math.ceil(queries / panel.width) * panel.vectors * keys
    return Step(kernel, binding.arguments, tasks, vectors * cycles)


def _bands(core: Attention) -> dict[View, int]:
    """Number the bands that are read. One that is read for the last time can be written again."""
    last_read = {view: turn for turn, phase in enumerate(core.phases) for view in phase.reads()}
    numbers: dict[View, int] = {}
    for turn, phase in enumerate(core.phases):
        for band in filter(last_read.__contains__, phase.bands):
            taken = {number for view, number in numbers.items() if last_read[view] > turn}
            numbers[band] = next(n for n in itertools.count() if n not in taken)
    return numbers
