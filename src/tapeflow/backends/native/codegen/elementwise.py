"""The kernel for fused elementwise work, which also does every copy, transpose and fill."""

from dataclasses import dataclass

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns

# A longer formula is a chain of steps that wait for each other, which a second vector fills in. On
# Zen 2 that saves 10 to 30% of an exponential, a GELU or a softplus.
_COST_FOR_TWO = 20


@dataclass(frozen=True)
class ElementwiseKernel:
    """Runs the epilogue on every element. A task is one block of one row."""

    columns: Columns
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        blocks = args.blocks(self.columns)
        for task in k.loop(k.begin, k.end):
            row = self.epilogue.at_row(args, task // blocks)
            for column, mask in args.block_vectors(self.columns, task % blocks, self._abreast(k)):
                self.epilogue.write(args, row, column, mask)

    def _abreast(self, k: Builder) -> int:
        formula = self.epilogue.formula
        # Some of these targets' instructions, and x86's conversion to int32, take one register.
        if k.target.name == "avx512" or k.target.is_wasm:
            return 1
        is_float32 = all(term.dtype in ("float32", "bool") for term in formula.terms)
        return 2 if is_float32 and formula.cost >= _COST_FOR_TWO else 1
