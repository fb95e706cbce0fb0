"""Fused elementwise work: what a kernel does to each vector before it is summed or stored."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.operands import Arguments, Operand
from tapeflow.backends.native.codegen.operations import OPERATIONS
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector
from tapeflow.compiler.fusion.maths.operations import COSTS


class Term(NamedTuple):
    """One of `OPERATIONS` on earlier terms, a "cast", "load" or "constant", or the "result"."""

    op: str
    dtype: str
    arguments: tuple[int, ...] = ()
    operand: Operand | None = None
    # As text, in which NaN equals itself and -0.0 differs from 0.0.
    value: str = ""


class Formula(NamedTuple):
    terms: tuple[Term, ...]

    @property
    def operands(self) -> list[Operand]:
        return [term.operand for term in self.terms if term.operand is not None]

    @property
    def cost(self) -> int:
        return sum(COSTS.get(term.op, 1) for term in self.terms)

    def evaluate(
        self, k: Builder, load: Callable[[Operand], Vector], result: Vector | None = None
    ) -> list[Vector]:
        """Return every term's value. `result` is what the kernel's own loop has summed."""
        values: list[Vector] = []
        for term in self.terms:
            arguments = [values[index] for index in term.arguments]
            if term.operand is not None:
                values.append(load(term.operand))
            elif term.op == "constant":
                values.append(k.constant(float.fromhex(term.value), term.dtype))
            elif term.op == "result":
                assert result is not None
                values.append(result)
            elif term.op == "cast":
                values.append(arguments[0].to(term.dtype))
            else:
                values.append(OPERATIONS[term.op](*arguments))
        return values


class Epilogue(NamedTuple):
    """A formula, and which of its terms are stored where."""

    formula: Formula
    stores: tuple[tuple[Operand, int], ...]

    @property
    def operands(self) -> list[Operand]:
        return [*self.formula.operands, *(operand for operand, _ in self.stores)]

    def at_row(self, args: Arguments, row: Int) -> dict[Operand, Pointer]:
        return {operand: args.at_row(operand, row) for operand in self.operands}

    def write(
        self,
        args: Arguments,
        row: Mapping[Operand, Pointer],
        column: Int,
        mask: Vector | None,
        result: Vector | None = None,
    ) -> None:
        values = self.formula.evaluate(
            args.k, lambda operand: args.load(operand, row[operand], column, mask), result
        )
        for operand, term in self.stores:
            stride = args.size(operand.column)
            (row[operand] + column * stride).store(values[term], stride, mask)
