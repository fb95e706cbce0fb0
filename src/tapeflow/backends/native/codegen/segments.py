"""Kernels that add rows into segments, as the gradient of an embedding does.

The first links the rows of each segment into a list. The second walks the lists, so each sum has
one owner and one order, and is still in registers when the optimizer's update needs it.
"""

from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand, Size

_END = -1


@dataclass(frozen=True)
class LinkingKernel:
    """In one task, fills `links`: each segment's first row, and then each row's next.

    A row whose id is not that of a segment is in no list.
    """

    ids: Operand
    links: Operand
    rows: Size
    segments: Size

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        links = args.pointer(self.links)
        rows, segments = args.size(self.rows), args.size(self.segments)
        for position, mask in k.vectors(0, segments):
            (links + position).store(k.constant(_END, "int32"), mask=mask)
        for done in k.loop(0, rows):
            row = rows - 1 - done
            segment = args.at_row(self.ids, row).index()
            with k.when(k.emit(f"icmp ult {k.index_type} {segment}, {segments}")):
                (links + segments + row).store_index((links + segment).index())
                (links + segment).store_index(row)


@dataclass(frozen=True)
class SegmentSumKernel:
    """A task is one block of one segment's columns."""

    rows: Operand
    links: Operand
    segments: Size
    columns: Columns
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        blocks, links = args.blocks(self.columns), args.pointer(self.links)
        for task in k.loop(k.begin, k.end):
            first, outputs = (
                (links + task // blocks).index(),
                self.epilogue.at_row(args, task // blocks),
            )
            for column, mask in args.block_vectors(self.columns, task % blocks):
                total, cursor = k.variable(k.constant(0, "float64")), k.index_variable(first)
                top, done = k.label(), k.label()
                k.place(top)
                row = cursor.value
                k.jump_if(k.test(row, "==", _END), done)
                term = args.load(self.rows, args.at_row(self.rows, row), column, mask)
                total.value += term.to("float64")
                cursor.value = (links + args.size(self.segments) + row).index()
                k.jump_if("true", top)
                k.place(done)
                self.epilogue.write(args, outputs, column, mask, total.value.to("float32"))
