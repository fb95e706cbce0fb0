"""The kernel for matrix products and convolutions of 8-bit integers.

    out[row, column] = epilogue(sum over depth of a[row, depth] * b[depth, column])

It is a contraction in which each step of the depth takes a few neighbouring terms at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tapeflow.backends.native.codegen.dots import Dot, add_halves
from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.tiles import Masks, TiledRows, edge_masks
from tapeflow.backends.native.codegen.values import Int, Vector


@dataclass(frozen=True)
class IntegerContractionKernel(TiledRows):
    """A task is `tile_rows` rows by `block` panels, each of `tile_vectors` vectors.

    The last axis of `depth` counts neighbouring terms of `a`. `b` holds `BytePanels`.

    If `is_paired`, it halves the multiplications with Winograd's inner product of 1968:

        a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

    Here each of those stands for a lane's two terms. The epilogue must subtract the sum of b0 * b1.
    """

    a: Operand
    b: Operand
    rows: Size
    columns: int
    depth: tuple[int, ...]
    tile_rows: int
    tile_vectors: int
    block: int
    panel_stride: int
    dot: Dot
    is_paired: bool
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        tiles = self._tiles(args)
        whole_panels, rest = divmod(self.columns, self.tile_vectors * k.lanes)
        is_one_block = self.block >= whole_panels + bool(rest)
        for task in k.loop(k.begin, k.end):
            first = 0 if is_one_block else task // tiles * self.block
            number = task if is_one_block else task % tiles
            first_row = self._first_row(args, 0, number)
            a_rows = self._tile(args, first_row, 0, []).row_pointers(self.a)
            starts = self._starts(args, a_rows)
            for panel in k.loop(first, k.minimum(first + self.block, whole_panels)):
                self._emit_tile(args, first_row, a_rows, starts, panel, [None] * self.tile_vectors)
            if rest:
                with k.when(k.test(first + self.block, ">", whole_panels)):
                    masks = edge_masks(k, rest, self.tile_vectors)
                    self._emit_tile(args, first_row, a_rows, starts, whole_panels, masks)

    def _emit_tile(
        self,
        args: Arguments,
        first_row: Int,
        a_rows: Sequence[Pointer],
        starts: Sequence[Vector],
        panel: Int,
        masks: Masks,
    ) -> None:
        k, dot, (*outer, run) = args.k, self.dot, self.depth
        width, lanes = self.tile_vectors * k.lanes, range(0, len(masks) * k.lanes, k.lanes)
        sums = [[k.variable(start) for _ in masks] for start in starts]
        b_panel = args.pointer(self.b) + panel * self.panel_stride
        offsets = (0, dot.terms) if self.is_paired else (0,)
        for indices in args.nest(outer):
            b_run = args.at_depth(self.b, b_panel, indices)
            a_runs = [args.at_depth(self.a, row, indices) for row in a_rows]
            for term in k.loop(0, run, dot.terms * len(offsets)):
                b_row = b_run + term * width
                weights = [
                    [dot.weights(b_row + (offset * width + lane * dot.terms)) for offset in offsets]
                    for lane in lanes
                ]
                for a_run, totals in zip(a_runs, sums, strict=True):
                    inputs = [_words(a_run + term + offset).load(stride=0) for offset in offsets]
                    for total, column in zip(totals, weights, strict=True):
                        pairs = map(add_halves, inputs, column[::-1])
                        factors = pairs if self.is_paired else (*inputs, *column)
                        total.value = dot.add(total.value, *factors)
        spilled = _words(k.scratch(self.tile_rows * len(masks)))
        for index, total in enumerate(total for totals in sums for total in totals):
            (spilled + index * k.lanes).store(total.value)
        self._tile(args, first_row, panel * width, masks).finish_from(spilled, self.epilogue)

    def _starts(self, args: Arguments, a_rows: Sequence[Pointer]) -> list[Vector]:
        """Return what each row's sums start from: 0, or minus the sum of a0 * a1."""
        k, (*outer, run) = args.k, self.depth
        zero = k.constant(0, "int32")
        if not self.is_paired:
            return [zero] * len(a_rows)
        sums, neighbours = [k.variable(zero) for _ in a_rows], [n ^ 1 for n in range(k.lanes)]
        for indices in args.nest(outer):
            runs = [_words(args.at_depth(self.a, row, indices)) for row in a_rows]
            for word, mask in k.vectors(0, run // self.dot.terms):
                for total, start in zip(sums, runs, strict=True):
                    inputs = (start + word).load(mask=mask)
                    inputs = inputs if mask is None else mask.select(inputs, zero)
                    swapped = inputs.shuffled(inputs, neighbours)
                    total.value = self.dot.add(total.value, inputs, swapped)
        # Neighbouring lanes hold the same products, so only every second one is added.
        totals = [total.value for total in sums]
        for shift in range(1, k.lanes.bit_length() - 1):
            totals = [total + total.rotated(1 << shift) for total in totals]
        return [-total for total in totals]


def _words(at: Pointer) -> Pointer:
    """Return the same address, from which to load 32 bits for each lane."""
    return replace(at, base=at.name, dtype="int32", ahead=0)
