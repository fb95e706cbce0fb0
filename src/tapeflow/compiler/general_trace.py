"""Tracing a call with symbols for some of its sizes, so that its graph serves other sizes too.

Unlike in an export, the sizes have values: those of the call. A test that no proof settles gets
their answer, and becomes a guard. Nothing is taken to hold at other sizes unless it is checked.
"""

import copy
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tapeflow.compiler.families import LEAST_FREE_SIZE
from tapeflow.compiler.passes.simplify import spelled
from tapeflow.compiler.symbolic import SymbolicTrace, is_symbolic, sizes_in
from tapeflow.core import polynomials as poly
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.polynomials import Polynomial
from tapeflow.core.replay import Replay
from tapeflow.core.size_algebra import Algebra, Fact
from tapeflow.core.sizes import Condition, Real, Size, assume, size_of
from tapeflow.core.tensor import Tensor
from tapeflow.core.varying import substituted

_OF_SIZES = (__name__, Size.__module__)


class _SizeWithValue(Size):
    """Gives its value to a user's code that asks. The trace then holds for that value alone."""

    __slots__ = ()

    def _value(self) -> int:
        assert isinstance(self.algebra, _Guarding)
        if self.algebra.is_open and not _is_asked_by_user():
            self._refuse()
        return self.algebra.pinned(self.terms)

    __index__ = __int__ = _value  # type: ignore[assignment]

    def __float__(self) -> float:  # type: ignore[override]
        return float(self._value())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._value())

    def __repr__(self) -> str:
        return repr(self._value()) if _is_asked_by_user() else super().__repr__()

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec) if spec else repr(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks last. A function must not take another way than for an `int`."""
        return int if _is_asked_by_user() else _SizeWithValue


def _is_asked_by_user() -> bool:
    """Whether the nearest caller outside the code of sizes and NumPy is not tapeflow's own code."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _OF_SIZES and (package := module.partition(".")[0]) != "numpy":
            return bool(package != "tapeflow")
        frame = frame.f_back
    return True


class _Guarding(Algebra):
    """Its first symbols have the values in `example`, and its requirements are the guards."""

    size_type = _SizeWithValue

    def __init__(self, example: Sequence[int]) -> None:
        super().__init__()
        self.example = dict(enumerate(example))
        # Until the trace ends. A size that outlives it is only a number.
        self.is_open = True
        self.is_pinned = False

    def answer(self, fact: Fact) -> bool | None:
        # Ops that cannot tell whether sizes are equal take a way that is right for both cases.
        if fact.relation != ">=" and self.is_open and not _is_asked_by_user():
            return None
        return fact.holds(self.evaluate(fact.left, self.example))

    def require(self, fact: Fact) -> None:
        if self.is_open:
            super().require(fact)

    def positive_part(self, a: Polynomial) -> Polynomial:
        # The padding of a strided window comes and goes with a remainder.
        if any(self.atoms[number].operands for monomial, _ in a for number in monomial):
            return super().positive_part(a)
        # A guard keeps the formulas plain, and a slice is seldom cut short at only some sizes.
        is_positive = self.evaluate(a, self.example) >= 0
        assume(size_of(self, a if is_positive else poly.scale(a, -1)) >= 0)
        return a if is_positive else ()

    def pinned(self, terms: Polynomial) -> int:
        value = self.evaluate(terms, self.example)
        self.is_pinned |= self.is_open
        self.require(Fact(poly.add(terms, poly.constant(-value)), "=="))
        return value


class GeneralTrace(SymbolicTrace):
    """The trace of one call, in which `symbols` stand for the sizes in `example`."""

    is_export = unrolls_loops = False

    def __init__(self, example: Sequence[int]) -> None:
        self._guarding = _Guarding(example)
        super().__init__(self._guarding)
        self.example = tuple(example)
        self.symbols = [self.new_size(f"size_{i}", LEAST_FREE_SIZE) for i in range(len(example))]
        self._sources: dict[Hashable, Value] = {}
        self._valueless: list[weakref.ref[Tensor]] = []

    @property
    def is_pinned(self) -> bool:
        """Whether the function took the value of a size, as `range` does."""
        return self._guarding.is_pinned

    def allows(self, sizes: Sequence[int]) -> bool:
        """Whether the function would have done the same for these sizes."""
        return min(sizes) >= LEAST_FREE_SIZE and self.algebra.allows(dict(enumerate(sizes)))

    def add_argument(self, tensor: Tensor) -> Tensor:
        stand_in = super().add_argument(tensor)
        self._valueless.append(weakref.ref(stand_in))
        return stand_in

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        if kernel.kernel_name == "CheckFits" and _holds_sizes_that_fit(inputs["x"]):
            return inputs["x"]
        return super().run(kernel, inputs, attrs)

    def record(
        self,
        kernel: KernelConfig,
        inputs: Mapping[InputKey, Tensor],
        attrs: Mapping[str, Any],
        results: list[Tensor],
    ) -> None:
        super().record(kernel, inputs, attrs, results)
        if not inputs and len(results) == 1:
            # Each tensor that is made from sizes costs every new shape a call, so none is repeated.
            (y,) = results
            first = self._sources.setdefault(
                spelled([kernel.kernel_name, {**attrs}]), self.value_of(y)
            )
            self._values[y._serial] = first
        self._valueless += [weakref.ref(y) for y in results if is_symbolic(y)]

    def read_size(self, scalar: Tensor) -> Any:
        self.give_up("it reads a value that is computed from a size in ways that are not followed")

    def kept(self, tensor: Tensor) -> Tensor:
        """Return a copy that stands for the same value, and that holding does not make a leak."""
        twin = Tensor(tensor._data, tensor._dtype)
        self._values[twin._serial] = self.value_of(tensor)
        return twin

    def close(self) -> None:
        self._guarding.is_open = False
        self.algebra.requirements += self.algebra.branch_requirements

    def numbers_at(self, sizes: Sequence[int]) -> Callable[[Any], Any]:
        """Return the function that gives a symbolic number's value, when the symbols have these."""
        of_terms = functools.cache(lambda p: self.algebra.evaluate(p, dict(enumerate(sizes))))

        def value_of(number: Any) -> Any:
            if isinstance(number, Real):
                return number.op(value_of(number.a), value_of(number.b))
            if isinstance(number, Condition):
                return number.fact.holds(of_terms(number.fact.left))
            return of_terms(number.terms) if isinstance(number, Size) else number

        return value_of

    def at(self, sizes: Sequence[int], given: Sequence[Node] = ()) -> Self:
        """Return the trace at these sizes. The results of the nodes in `given` become arguments."""
        other, change = copy.copy(self), _Substitution(self.numbers_at(sizes))
        made = [y for node in given for y in node.outputs]
        other.arguments = list(map(change.value, (*self.arguments, *made)))
        other.nodes = [change.node(node) for node in self.nodes if node not in given]
        other._values = {serial: change.value(x) for serial, x in self._values.items()}
        return other

    def fill_in_leaks(self, arguments: Sequence[Tensor]) -> bool:
        """Give values to the tensors that the function has kept. Tell whether it made any of them.

        Call this once the caller has let go of the results themselves.
        """
        for generation in (1, 2):
            # Garbage in a cycle is no leak.
            if any(made() is not None for made in self._valueless):
                gc.collect(generation)
        leaks = [x for made in self._valueless if (x := made()) is not None]
        if not leaks or not self.allows(self.example) or self.obstacle is not None:
            return bool(leaks)
        trace = self.at(self.example)
        inputs = [*trace.arguments, *(feed.value for feed in self.feeds), *self.reads.values()]
        graph = Graph(inputs, [], trace.nodes, list(map(trace.value_of, leaks))).pruned()
        given = [*arguments, *(feed.first for feed in self.feeds), *(v._value for v in self.reads)]
        for leak, y in zip(leaks, Replay(graph)([])(given), strict=True):
            leak._data, leak._shape = y._data, y._shape
        return bool(graph.nodes)


def _holds_sizes_that_fit(x: Tensor) -> bool:
    """A graph's arithmetic on shapes is followed exactly, so guards can do its checking."""
    sizes = sizes_in(x) if is_symbolic(x) else None
    return sizes is not None and all(
        assume(size >= INT32_MIN) and assume(size <= INT32_MAX) for size in sizes.flat
    )


class _Substitution:
    """Puts numbers for the symbols in a graph. A value that has none stays the same object."""

    def __init__(self, number: Callable[[Any], Any]) -> None:
        self._number = number
        self.value = functools.cache(self._value)

    def _value(self, x: Value) -> Value:
        shape = substituted(x.shape, self._number)
        return x if shape is x.shape else replace(x, shape=shape)

    def node(self, node: Node) -> Node:
        attrs = substituted(dict(node.attrs), self._number)
        attrs |= {name: self._graph(body) for name, body in node.bodies.items()}
        inputs = {key: self.value(x) for key, x in node.inputs.items()}
        return Node(node.kernel, inputs, attrs, tuple(map(self.value, node.outputs)))

    def _graph(self, graph: Graph) -> Graph:
        inputs, weights, outputs = (
            list(map(self.value, side)) for side in (graph.inputs, graph.weights, graph.outputs)
        )
        return Graph(inputs, weights, list(map(self.node, graph.nodes)), outputs)
