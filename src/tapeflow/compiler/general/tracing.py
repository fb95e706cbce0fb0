"""Tracing a call with symbols for some of its sizes, so that its graph serves other sizes too.

Unlike in an export, the sizes have values: those of the call. A test that no proof settles gets
their answer, and becomes a guard. Nothing is taken to hold at other sizes unless it is checked.
"""

import copy
import functools
import gc
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tapeflow.compiler.general.families import LEAST_FREE_SIZE
from tapeflow.compiler.general.valued_sizes import GuardingAlgebra
from tapeflow.compiler.passes.simplify import spelled
from tapeflow.compiler.symbolic import SymbolicTrace, is_symbolic, sizes_in
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.replay import Replay
from tapeflow.core.size_limit import MOST_VALUES
from tapeflow.core.sizes import Condition, Real, Size, assume, holds_symbol, key_of, surely
from tapeflow.core.tensor import Tensor
from tapeflow.core.varying import substituted


class GeneralTrace(SymbolicTrace):
    """The trace of one call, in which `symbols` stand for the sizes in `example`."""

    is_export = unrolls_loops = False

    def __init__(self, example: Sequence[int]) -> None:
        self._guarding = GuardingAlgebra(example)
        super().__init__(self._guarding)
        self.example = tuple(example)
        self.symbols = [self.new_size(f"size_{i}", LEAST_FREE_SIZE) for i in range(len(example))]
        # What it has drawn for random kernels.
        self.keys: list[Tensor] = []
        # The numbers of values in its tensors. Ops treat empty ones apart, and refuse vast ones.
        self._counts: list[int] = []
        self._sources: dict[Hashable, Value] = {}
        self._valueless: list[weakref.ref[Tensor]] = []

    @property
    def is_pinned(self) -> bool:
        """Whether the function took the value of a size, as `range` does."""
        return self._guarding.is_pinned

    def allows(self, sizes: Sequence[int]) -> bool:
        """Whether the function would have done the same for these sizes."""
        if min(sizes) < LEAST_FREE_SIZE or not self.algebra.allows(dict(enumerate(sizes))):
            return False
        return all(0 < n <= MOST_VALUES for n in map(self.numbers_at(sizes), self._counts))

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
        if self.obstacle is None and not self._guarding.has_failed:
            self._valueless += [weakref.ref(y) for y in results if is_symbolic(y)]

    def add_key(self, draw: Callable[[], Tensor]) -> Tensor:
        self.keys.append(key := super().add_key(draw))
        return key

    def _dtype_to_fill(self, number: Any, dtype: str) -> str:
        """Round only once, and overflow only where a plain number does."""
        if super()._dtype_to_fill(number, dtype) == "int32":
            fits = dtype == "int32" or (surely(number >= INT32_MIN) and surely(number <= INT32_MAX))
            if fits:
                return "int32"
        return "float32" if dtype == "float32" else "float64"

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
        counts = (y.size for node in self.nodes for y in node.outputs)
        self._counts = list({key_of(n): n for n in counts if holds_symbol(n)}.values())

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
        if not leaks:
            return False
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
