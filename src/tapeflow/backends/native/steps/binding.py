"""Describing views and expressions to a kernel, and collecting the arguments of its call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.formula import Epilogue, Formula, Term
from tapeflow.backends.native.codegen.operands import Layout, Operand, Runtime, Size
from tapeflow.backends.native.steps.footprints import Footprint
from tapeflow.compiler.fusion.expressions import Expression, loaded_views
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import View, merged_axes
from tapeflow.core.monitoring import KernelProfile
from tapeflow.core.varying import typical, varies

# A generator stands for the address of its code.
Argument = int | View | Generator


class Step(NamedTuple):
    """One kernel call. A view among its arguments takes two words: a base and an offset."""

    kernel: Generator
    arguments: list[Argument]
    tasks: int
    # A rough count of cycles, which decides whether threads are worth waking.
    cost: int
    # What a profile shows of it, apart from the time.
    profile: KernelProfile | None = None
    # All that its tasks touch. A step with none is never run in bands.
    footprint: Footprint | None = None


class Binding:
    """With `is_generic`, sizes become arguments, so that one kernel serves every shape.

    With `keeps_fixed_sizes` too, only those that vary do.
    """

    def __init__(
        self, *, is_generic: bool, keeps_fixed_sizes: bool = False, shares_weights: bool = False
    ) -> None:
        self.is_generic, self._keeps_fixed_sizes = is_generic, keeps_fixed_sizes
        # Whether weights should be packed as they are for a count of rows that varies.
        self.shares_weights = shares_weights
        self.arguments: list[Argument] = []
        self._words = 0

    def knows(self, *sizes: int) -> bool:
        """Whether these stay in the code."""
        return (self._keeps_fixed_sizes or not self.is_generic) and not varies(*sizes)

    def size(self, size: int) -> Size:
        if self.knows(size):
            return size
        self.arguments.append(size)
        self._words += 1
        return Runtime(self._words - 1)

    def stride(self, stride: int) -> Size:
        """Like `size`, but strides of 0 and 1 stay in the code: they choose other instructions."""
        return typical(stride) if stride in (0, 1) else self.size(stride)

    def operand(self, view: View, row_rank: int, column: int, depth: Sequence[int] = ()) -> Operand:
        """Describe a view whose first `row_rank` axes are the rows."""
        axes = merged_axes(view.shape[:row_rank], [view.strides[:row_rank]])
        if len(axes) == 1 and axes[0][1] == (0,):
            axes = []
        # The outermost extent is never used, and leaving it out lets more shapes share code.
        rows: Layout = tuple(
            (self.size(extent) if index else 0, self.stride(stride))
            for index, (extent, (stride,)) in enumerate(axes)
        )
        strides = self.stride(column), tuple(map(self.stride, depth))
        self.arguments.append(view)
        self._words += 2
        return Operand(self._words - 2, view.buffer.dtype, rows, *strides)

    def epilogue(self, stage: Stage, row_rank: int, column_axis: int | None) -> Epilogue:
        """Describe a stage's stores. Its columns run along `column_axis`, if it has any."""

        def describe(view: View) -> Operand:
            return self.operand(view, row_rank, column_stride(view, column_axis))

        formula, results = self.formula(list(stage.stores.values()), describe)
        return Epilogue(formula, tuple(zip(map(describe, stage.stores), results, strict=True)))

    def formula(
        self, expressions: Sequence[Expression], describe: Callable[[View], Operand]
    ) -> tuple[Formula, list[int]]:
        """Return one formula for all of `expressions`, and the term of each."""
        operands = {view: describe(view) for view in loaded_views(expressions)}
        terms: dict[Term, int] = {}
        visited: dict[Expression, int] = {}

        def term_of(node: Expression) -> int:
            if node not in visited:
                arguments = tuple([term_of(argument) for argument in node.arguments])
                operand = None if node.view is None else operands[node.view]
                value = node.value.hex() if node.op == "constant" else ""
                term = Term(node.op, node.dtype, arguments, operand, value)
                visited[node] = terms.setdefault(term, len(terms))
            return visited[node]

        results = [term_of(expression) for expression in expressions]
        return Formula(tuple(terms)), results


def column_stride(view: View, column_axis: int | None) -> int:
    """Return a view's stride along the columns. For a single column, any will do."""
    if column_axis is None or view.shape[column_axis] == 1:
        return 1
    return view.strides[column_axis]
