"""The kernel for gathers and resizes, which read where a table of offsets tells them.

    out[row, column] = epilogue(origins[row, column][sum of the picks' offsets[row, column]])

It trusts the offsets: they are constants, or an earlier step has brought them into range.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Index, Int, Vector


class PickOperands(NamedTuple):
    """One offset; or two, and the share of what the second finds."""

    offsets: tuple[Operand, ...]
    share: Operand | None


@dataclass(frozen=True)
class LookupKernel:
    """A task is one block of one row. The first pick is blended first."""

    origins: Operand
    picks: tuple[PickOperands, ...]
    columns: Columns
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        blocks = args.blocks(self.columns)
        offsets = [operand for pick in self.picks for operand in pick.offsets]
        shares = [pick.share for pick in self.picks if pick.share is not None]
        for task in k.loop(k.begin, k.end):
            number = task // blocks
            row = {x: args.at_row(x, number) for x in (self.origins, *offsets, *shares)}
            row |= self.epilogue.at_row(args, number)
            # Where a whole row has one offset, plain loads do.
            known: dict[Operand, Index | Vector] = {
                x: row[x].index() for x in offsets if x.column == 0
            }
            known |= {x: row[x].load(stride=0) for x in shares if x.column == 0}
            for column, mask in args.block_vectors(self.columns, task % blocks):
                varying = [x for x in (*offsets, *shares) if x not in known]
                values = known | {x: args.load(x, row[x], column, mask) for x in varying}
                start = row[self.origins] + column * args.size(self.origins.column)
                result = self._blend(args, self.picks, values, start, None, mask)
                self.epilogue.write(args, row, column, mask, result)

    def _blend(
        self,
        args: Arguments,
        picks: Sequence[PickOperands],
        values: Mapping[Operand, Index | Vector],
        start: Pointer,
        by_lane: Vector | None,
        mask: Vector | None,
    ) -> Vector:
        if not picks:
            stride: Int = args.size(self.origins.column)
            if by_lane is None:
                return start.load(stride, mask)
            lanes = Vector(args.k, args.k.lane_numbers("i32"), "int32")
            return start.gather(by_lane + lanes * args.k.spread(stride), mask)
        *inner, pick = picks
        found = []
        for offset in (values[operand] for operand in pick.offsets):
            if isinstance(offset, Index):
                found.append(self._blend(args, inner, values, start + offset, by_lane, mask))
            else:
                total = offset if by_lane is None else by_lane + offset
                found.append(self._blend(args, inner, values, start, total, mask))
        if pick.share is None:
            return found[0]
        (first, second), share = found, values[pick.share]
        assert isinstance(share, Vector)
        return (second - first) * share + first
