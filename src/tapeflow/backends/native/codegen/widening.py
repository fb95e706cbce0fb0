"""The kernels that restore weights which were downloaded in fewer bytes."""

from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Size
from tapeflow.backends.native.codegen.values import Index


@dataclass(frozen=True)
class WideningKernel:
    """A task is one vector. `stored` has bytes that pick from `palette`, or else float16."""

    stored: Operand
    palette: Operand | None
    target: Operand

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        stored, target = args.pointer(self.stored), args.pointer(self.target)
        for task in k.loop(k.begin, k.end):
            values = (stored + task * k.lanes).load()
            if self.palette is not None:
                values = args.pointer(self.palette).gather(values)
            (target + task * k.lanes).store(values.bits_as("int32"))


@dataclass(frozen=True)
class UnpruningKernel:
    """Puts `kept` back among zeros, in one task. `mask` has a bit for each of `count` places."""

    mask: Operand
    kept: Operand
    target: Operand
    count: Size

    def emit(self, k: Builder) -> None:
        args, taken = Arguments(k), k.index_variable(0)
        mask, kept, target = map(args.pointer, (self.mask, self.kept, self.target))
        for place in k.loop(0, args.size(self.count)):
            word = (mask + place // 32).index()
            bit = Index(k, k.emit(f"lshr {k.index_type} {word}, {place % 32}")) % 2
            (target + place).store_index((kept + taken.value).index() * bit)
            taken.value += bit
