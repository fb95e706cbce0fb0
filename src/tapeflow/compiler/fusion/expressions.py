"""Elementwise work that has not been given to a kernel yet, so that it can still be fused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tapeflow.compiler.fusion.views import POSITION, Buffer, View
from tapeflow.core.dtypes import NARROW_DTYPES, Shape
from tapeflow.core.varying import Varying


@dataclass(frozen=True, eq=False)
class Expression:
    """A tree of `codegen.operations`, all of one shape, whose leaves are views and constants."""

    op: str
    dtype: str
    shape: Shape
    arguments: tuple[Expression, ...] = ()
    view: View | None = None
    value: float = 0.0
    # Shared nodes are counted each time.
    node_count: int = 1

    def apply(self, op: str, *others: Expression | float, dtype: str | None = None) -> Expression:
        """Return `op(self, *others)`. A number takes the dtype of `self`."""
        arguments = (self, *map(self.like, others))
        node_count = 1 + sum(argument.node_count for argument in arguments)
        return Expression(op, dtype or self.dtype, self.shape, arguments, node_count=node_count)

    def like(self, other: Expression | float) -> Expression:
        return other if isinstance(other, Expression) else constant(other, self.dtype, self.shape)

    def compare(self, relation: str, other: Expression | float) -> Expression:
        return self.apply(relation, other, dtype="bool")

    def select(self, if_true: Expression, if_false: Expression | float) -> Expression:
        return self.apply("select", if_true, if_true.like(if_false), dtype=if_true.dtype)

    def cast(self, dtype: str) -> Expression:
        if (self.dtype, dtype) == ("bool", "float64"):
            return self.cast("int32").cast(dtype)
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def __add__(self, other: Expression | float) -> Expression:
        return self.apply("add", other)

    def __sub__(self, other: Expression | float) -> Expression:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Expression:
        return self.like(other) - self

    def __mul__(self, other: Expression | float) -> Expression:
        return self.apply("multiply", other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return self.apply("divide", other)

    def __neg__(self) -> Expression:
        return self.apply("negate")

    def __and__(self, other: Expression) -> Expression:
        return self.apply("and", other)

    def __or__(self, other: Expression) -> Expression:
        return self.apply("or", other)

    def __invert__(self) -> Expression:
        return self.apply("not")

    def __lt__(self, other: Expression | float) -> Expression:
        return self.compare("<", other)

    def __le__(self, other: Expression | float) -> Expression:
        return self.compare("<=", other)

    def __gt__(self, other: Expression | float) -> Expression:
        return self.compare(">", other)

    def __ge__(self, other: Expression | float) -> Expression:
        return self.compare(">=", other)

    __rmul__ = __mul__

    def views(self) -> Iterator[View]:
        if self.view is not None:
            yield self.view
        for argument in self.arguments:
            yield from argument.views()

    def with_views(self, shape: Shape, change: Callable[[View], View]) -> Expression:
        """Rearrange the result by rearranging every leaf."""
        arguments = tuple(argument.with_views(shape, change) for argument in self.arguments)
        view = None if self.view is None else change(self.view)
        return Expression(self.op, self.dtype, shape, arguments, view, self.value, self.node_count)

    def with_arguments(self, arguments: tuple[Expression, ...]) -> Expression:
        """Return the same operation on equal arguments that are found elsewhere."""
        return Expression(
            self.op, self.dtype, self.shape, arguments, None, self.value, self.node_count
        )


def load(view: View) -> Expression:
    dtype = view.buffer.dtype
    if dtype == POSITION or dtype in NARROW_DTYPES:
        dtype = "float32" if "float" in dtype else "int32"
    return Expression("load", dtype, view.shape, view=view)


def constant(value: float, dtype: str, shape: Shape) -> Expression:
    if isinstance(value, Varying):
        # A position is its offset, which code takes as an argument.
        return load(View(Buffer((), POSITION), shape, (0,) * len(shape), value)).cast(dtype)
    return Expression("constant", dtype, shape, value=float(value))


def loaded_views(expressions: Iterable[Expression]) -> list[View]:
    """Return the distinct views that `expressions` read. Shared nodes are visited once."""
    seen: set[Expression] = set()
    views: dict[View, None] = {}
    pending = list(expressions)
    while pending:
        expression = pending.pop()
        if expression not in seen:
            seen.add(expression)
            pending.extend(expression.arguments)
            if expression.view is not None:
                views[expression.view] = None
    return list(views)
