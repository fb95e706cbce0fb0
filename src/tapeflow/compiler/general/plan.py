"""One trace with symbols for sizes, and the plans that run it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from tapeflow.compiler.general.tracing import GeneralTrace
from tapeflow.compiler.plan import Plan, graph_of
from tapeflow.compiler.signature import Template, signature
from tapeflow.core.backend import Backend
from tapeflow.core.engine import execute
from tapeflow.core.graph import Graph, Node
from tapeflow.core.sizes import FreeSizeError, holds_symbol, key_of
from tapeflow.core.tensor import Tensor
from tapeflow.core.varying import Formulas, Point, substituted

# Small sizes take other tiles than large ones, so each symbol may need a few lowerings.
_MOST_LOWERINGS = 8
_PRIMES_TRIED = 6
# In cycles, from an MLP, MiniLM, MobileNetV2 and ResNet-50: compiling any plan and each of its
# nodes, and what a general plan loses on a call.
_PLAN_COST, _NODE_COST, _CALL_LOSS = 100_000_000, 3_000_000, 20_000
# What it loses on a thousand elements, and on a thousand multiplications of each kind.
_ELEMENT_LOSS, _PRODUCT_LOSS, _CONVOLUTION_LOSS = 20, 5, 8


class _Lowering(NamedTuple):
    formulas: Formulas
    plan: Plan
    loss: int


class GeneralPlan:
    """Lowers its trace once for each range of sizes that the backend's guards tell apart."""

    def __init__(
        self, trace: GeneralTrace, results: Template, outputs: list[Tensor], backend: Backend
    ) -> None:
        self.trace, self._results, self._outputs, self._backend = trace, results, outputs, backend
        graph = graph_of(trace, outputs).pruned()
        trace.nodes = graph.nodes
        self._sources = [node for node in graph.nodes if _is_made_from_sizes(node)]
        self._lowerings: list[_Lowering] = []
        # Whether some pass or rule needs the value of a size.
        self._is_refused = False

    def is_current(self) -> bool:
        return self._lowerings[0].plan.is_current()

    def holds_for(self, sizes: Sequence[int]) -> bool:
        """Whether these sizes would need no further trace or lowering."""
        return self.trace.allows(sizes) and any(
            Point(formulas, sizes).passes_guards() for formulas, *_ in self._lowerings
        )

    def plan_for(self, sizes: Sequence[int]) -> tuple[Plan, float] | None:
        """Return a plan, if one holds for these sizes, which the trace allows.

        With it comes the count of calls after which a specialized one would have paid for itself.
        """
        for formulas, plan, loss in itertools.chain(self._lowerings, self._new_lowerings(sizes)):
            if (point := Point(formulas, sizes)).passes_guards():
                return plan, (_PLAN_COST + _NODE_COST * len(plan.graph.nodes)) / point(loss)
        return None

    def made_from(self, sizes: Sequence[int]) -> list[Tensor]:
        """Return the tensors that such a plan takes after the arguments."""
        number = self.trace.numbers_at(sizes)
        calls = ((node.kernel, substituted({**node.attrs}, number)) for node in self._sources)
        return [cast(Tensor, execute(kernel, {}, attrs)) for kernel, attrs in calls]

    def specialized(self, sizes: Sequence[int]) -> Plan:
        return Plan(self.trace.at(sizes), self._outputs, self._backend, shares_weights=True)

    def results_at(self, sizes: Sequence[int]) -> Template:
        leaves = substituted(self._results.leaves, self.trace.numbers_at(sizes))
        return self._results._replace(leaves=leaves)

    def is_same(self, other: "GeneralPlan", sizes: Sequence[int]) -> bool:
        """Whether two traces do the same at sizes that both allow."""
        (listing, constants), (others, twins) = self._listing(sizes), other._listing(sizes)
        return listing == others and all(map(_has_same_values, constants, twins))

    def _listing(self, sizes: Sequence[int]) -> tuple[object, list[Tensor]]:
        """Return all that decides the results, and apart from that the constants."""
        graph, results = graph_of(self.trace.at(sizes), self._outputs), self.results_at(sizes)
        variables = list(map(id, (*self.trace.reads, *self.trace.writes)))
        listing = str(graph), variables, results.structure, signature(results.leaves, [])
        return listing, list(_constants_in(graph))

    def _new_lowerings(self, sizes: Sequence[int]) -> Iterator[_Lowering]:
        for example in dict.fromkeys((self._without_coincidences(sizes), tuple(sizes))):
            is_full = len(self._lowerings) >= _MOST_LOWERINGS
            if is_full or self._is_refused or self.holds_for(example):
                continue
            formulas = Formulas(example)
            try:
                trace = self.trace.at(formulas.symbols, self._sources)
                plan = Plan(trace, self._outputs, self._backend)
            except (FreeSizeError, Exception):
                # What has nothing to do with sizes fails again in the plan for one shape.
                self._is_refused = True
            else:
                self._lowerings = [*self._lowerings, _Lowering(formulas, plan, _loss(plan.graph))]
                yield self._lowerings[-1]

    def _without_coincidences(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """Move each size up to a prime, at which few extents are equal by chance.

        Lowering would take a shortcut for such a pair, and its guard would let no other size pass.
        """
        extents = {key_of(n): n for node in self.trace.nodes for y in node.outputs for n in y.shape}

        def distinct_extents(example: tuple[int, ...]) -> int:
            return len(set(map(self.trace.numbers_at(example), extents.values())))

        example = tuple(sizes)
        for index, size in enumerate(sizes):
            primes = itertools.islice(filter(_is_prime, itertools.count(size)), _PRIMES_TRIED)
            moved = ((*example[:index], prime, *example[index + 1 :]) for prime in primes)
            example = max(filter(self.trace.allows, moved), key=distinct_extents, default=example)
        return example


def _constants_in(graph: Graph) -> Iterator[Tensor]:
    yield from (x.constant for x in graph.use_counts() if x.constant is not None)
    for node in graph.nodes:
        for body in node.bodies.values():
            yield from _constants_in(body)


def _has_same_values(a: Tensor, b: Tensor) -> bool:
    return a._data is b._data or a._array().tobytes() == b._array().tobytes()


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


def _is_made_from_sizes(node: Node) -> bool:
    """Whether a call such as `Range` turns sizes into values. NumPy does that for each shape."""
    attrs = [node.attrs["value"]] if node.op == "Fill" else [*node.attrs.values()]
    return not node.inputs and holds_symbol(attrs)


def _loss(graph: Graph) -> int:
    """Estimate the cycles that a call takes longer than with code for its own sizes."""
    thousandths = 0
    for node in graph.nodes:
        each = _ELEMENT_LOSS
        if node.op == "BatchMatMul":
            each += (
                _PRODUCT_LOSS * node.inputs["a"].shape[-2 if node.attrs.get("transpose_a") else -1]
            )
        elif "filter" in node.inputs:
            each += _CONVOLUTION_LOSS * (
                node.inputs["filter"].size // max(node.outputs[0].shape[-1], 1)
            )
        thousandths += each * sum(y.size for y in node.outputs)
    return _CALL_LOSS + thousandths // 1000
