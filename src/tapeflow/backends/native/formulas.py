"""A few eager calls as one graph, and when that graph gets generated code.

A formula holds no values, and equal ones are one object, which keeps their plan.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.core.discovery import importing
from tapeflow.core.dtypes import REALS, Shape
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.core.size_limit import MOST_VALUES
from tapeflow.core.small_calls import large_calls, quiet
from tapeflow.core.tensor import Tensor, wrap
from tapeflow.kernels.spec import kernel_specs

# Generated code rounds these otherwise than NumPy does. So their sizes alone decide which of them
# runs them, and no result depends on what has run before. Their shape rules refuse all that their
# kernels do. By each stands about how many plain passes over its values NumPy takes.
ROUNDED_OTHERWISE = {
    **dict.fromkeys(("Sum", "Mean", "Prod"), 4),
    **dict.fromkeys(("Exp", "Log", "Sin", "Cos", "Softmax", "Sigmoid", "Tanh", "Pow"), 8),
    **dict.fromkeys(("Expm1", "Log1p", "Softplus", "Tan", "Asin", "Acos", "Atan", "Atan2"), 32),
    **dict.fromkeys(("Elu", "Selu", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"), 64),
    # It takes 50, but is within 2 units in the last place, which generated code is not.
    "Erf": 16,
}
# A formula may hold these, for which NumPy copies nothing.
VIEWS = ("BroadcastTo", "Reshape")
# The others give the same values, so NumPy runs them, and checks them, until their shapes have come
# often enough. It takes one pass for an elementwise kernel and four for another, but for these.
_PASSES = {
    **dict.fromkeys(("Select", "ReluGrad", "LeakyRelu", "Prelu"), 8),
    **dict.fromkeys(VIEWS, 0),
    **ROUNDED_OTHERWISE,
}
# In values that NumPy passes over. A plan's call costs so many, and planning about 1 << 21. A call
# that rounds otherwise and costs a quarter of that is planned in the hope that its shapes recur.
COST_OF_A_CALL, COST_PLANNED_AT_ONCE, COST_BEFORE_A_PLAN = 1 << 17, 1 << 19, 1 << 22
# Reading so many arrays again costs less than storing their result and reading that.
_MOST_READ_AGAIN = 2
# One vector of AVX2.
_SHORTEST_ROW = 8

Attrs = tuple[tuple[str, Any], ...]


class Formula:
    """The `calls` of a graph, whose inputs are the results of other formulas. Or else an input.

    It runs on a flat list of tensors, one for each input from left to right.
    """

    def __init__(self, calls: Graph, operands: Sequence[Formula] = ()) -> None:
        self._calls, self._operands = calls, operands
        self.result, self.is_input = calls.outputs[0], not operands
        # Whether its one kernel returns a list.
        self.gives_list = False
        # For an input whose value is part of the code, that value.
        self.known: Tensor | None = None
        sizes = [x.size for x in (*calls.inputs, *calls.outputs)]
        self.size = max(sizes)
        # Neither empty, nor over the limit on a tensor's size.
        self.is_ordinary = min(sizes) > 0 and self.size <= MOST_VALUES
        self.inputs, self.large_inputs = 0, 0
        if self.is_input:
            self.inputs, self.large_inputs = 1, int(self.size >= large_calls.smallest)
        self.length, self.numpy_cost = len(calls.nodes), sum(map(_numpy_cost, calls.nodes))
        self.rounds_otherwise = any(map(rounds_otherwise, calls.nodes))
        for x in operands:
            self.inputs += x.inputs
            self.large_inputs += x.large_inputs
            self.length += x.length
            self.numpy_cost += x.numpy_cost
            self.rounds_otherwise |= x.rounds_otherwise
        self.can_wait = len(calls.outputs) == 1 and all(map(can_wait, calls.nodes))
        # Whether computing it again costs less than storing it and reading that.
        self.is_cheap = self.large_inputs <= _MOST_READ_AGAIN and not self.rounds_otherwise
        self._spent, self._is_planned = 0, False
        self._plan: Runner | None = None

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self._is_planned and self._has_earned_a_plan():
            self._plan, self._is_planned = self._planned(), True
        if self._plan is not None:
            return self._plan(inputs)
        results = quiet().run(self._in_numpy, inputs)
        self._spent += self.numpy_cost
        return results

    def _has_earned_a_plan(self) -> bool:
        if self.rounds_otherwise:
            return self.numpy_cost >= COST_PLANNED_AT_ONCE
        return self._spent >= COST_BEFORE_A_PLAN and self.numpy_cost >= COST_OF_A_CALL

    def _in_numpy(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph = self.graph
        known = {value: x._array() for value, x in zip(graph.inputs, inputs, strict=True)}
        for node, expiring in self._steps:
            arrays = {
                key: known[x] if x.constant is None else x.constant._array()
                for key, x in node.inputs.items()
            }
            found = node.kernel.kernel_func(**regroup_lists(arrays), **node.attrs)
            results = found if isinstance(found, list | tuple) else [found]
            known.update(zip(node.outputs, map(np.asarray, results), strict=True))
            for value in expiring:
                del known[value]
        # In a plan's order, on which the rounding of a later sum may depend.
        return [wrap(np.asarray(known[y], order="C")) for y in graph.outputs]

    @cached_property
    def _steps(self) -> list[tuple[Node, list[Value]]]:
        """Each call, with the results that it is the last to read."""
        steps, later = [], set(self.graph.outputs)
        for node in reversed(self.graph.nodes):
            last_read = {x for x in node.inputs.values() if x.constant is None} - later
            steps.append((node, list(last_read)))
            later |= last_read
        return steps[::-1]

    def _planned(self) -> Runner | None:
        if not has_code(self.graph):
            return None
        with importing:
            from tapeflow.backends.native.program import Program

        # A rule's numbers stay out of the code, which then serves any slope or epsilon.
        numbers = {x: x.constant for x in self.graph.use_counts() if x.constant is not None}
        weights = {x: Value(x.shape, x.dtype) for x in numbers if x not in self._exponents()}
        program = Program(self.graph.with_weights(weights), is_generic=True)
        return program([numbers[x] for x in weights])

    def _exponents(self) -> list[Value]:
        return [node.inputs["b"] for node in self.graph.nodes if node.op == "Pow"]

    @cached_property
    def graph(self) -> Graph:
        """All its calls, with those of its operands."""
        if all(x.is_input and x.known is None for x in self._operands):
            return self._calls
        inputs, nodes = [Value(x.shape, x.dtype) for x in self._leaves()], list[Node]()
        return Graph(inputs, [], nodes, self._add_to(nodes, inputs))

    def _leaves(self) -> list[Value]:
        return [leaf for x in self._operands for leaf in x._leaves()] or [self.result]

    def _add_to(self, nodes: list[Node], inputs: list[Value]) -> list[Value]:
        """Append its calls on `inputs` to `nodes`, and return its results."""
        if self.is_input:
            return inputs if self.known is None else [replace(self.result, constant=self.known)]
        operands, values = {}, dict[Value, Value]()
        for value, x in zip(self._calls.inputs, self._operands, strict=True):
            operands[value], inputs = (x, inputs[: x.inputs]), inputs[x.inputs :]
        for node in self._calls.nodes:
            for value in filter(operands.__contains__, node.inputs.values()):
                x, own = operands[value]
                if x.is_cheap or value not in values:
                    (values[value],) = x._add_to(nodes, own)
            outputs = tuple(Value(y.shape, y.dtype) for y in node.outputs)
            nodes.append(replace(node.reading(values), outputs=outputs))
            values.update(zip(node.outputs, outputs, strict=True))
        return [values[y] for y in self._calls.outputs]


def has_code(graph: Graph) -> bool:
    if not can_generate_code():
        return False
    with importing:
        from tapeflow.backends.native.lowering import can_lower

    return all(map(can_lower, graph.nodes))


def rounds_otherwise(node: Node) -> bool:
    return node.kernel.kernel_name in ROUNDED_OTHERWISE


def can_wait(node: Node) -> bool:
    """Whether a call can join a later one's code.

    A number among its attributes would be part of that code, and each new number would compile it.
    A call on text may raise, which it must do at once.
    """
    if any(x.dtype not in REALS for x in (*node.inputs.values(), *node.outputs)):
        return False
    has_number = any(isinstance(attr, float) for attr in node.attrs.values())
    return kernel_specs()[node.kernel.kernel_name].is_elementwise and not has_number


def _numpy_cost(node: Node) -> int:
    name, y = node.kernel.kernel_name, node.outputs[0]
    # Code for any size spends a whole vector on each row of a part.
    if name in ("Pack", "Concat") and math.prod(y.shape[-1:]) < _SHORTEST_ROW:
        return 0
    # NumPy divides integers by one number with a multiplication, which generated code does not.
    if name == "FloorDiv" and y.dtype == "int32":
        return 0
    # A look-up does not pass over its table.
    read = () if name in ("GatherV2", "GatherNd") else node.inputs.values()
    size = max(x.size for x in (*read, *node.outputs))
    return size * _PASSES.get(name, 1 if kernel_specs()[name].is_elementwise else 4)


@lru_cache(maxsize=2048)
def input_of(shape: Shape, dtype: str) -> Formula:
    return Formula(Graph([], [], [], [Value(shape, dtype)]))


@cache
def known_input(number: float, dtype: str) -> Formula:
    formula = input_of.__wrapped__((), dtype)
    formula.known = wrap(np.array(number, dtype))
    return formula


@lru_cache(maxsize=1024)
def call_of(
    kernel: str, attrs: Attrs, keys: tuple[InputKey, ...], *operands: Formula, spelling: str = ""
) -> Formula:
    """Return the formula of a call. Its shape rule raises if the operands do not suit.

    As a key, -0.0 is 0.0 and 1.0 is 1. The attributes' `spelling` keeps those apart.
    """
    values = [Value(x.result.shape, x.result.dtype) for x in operands]
    inputs = dict(zip(keys, values, strict=True))
    described = kernel_specs()[kernel].results(inputs, dict(attrs))
    outputs = [Value(*y) for y in (described if isinstance(described, list) else [described])]
    node = Node(stock_kernel(kernel), inputs, dict(attrs), tuple(outputs))
    formula = Formula(Graph(values, [], [node], outputs), operands)
    formula.gives_list = isinstance(described, list)
    return formula


@lru_cache(maxsize=1024)
def calls_of(graph: Graph, *operands: Formula) -> Formula:
    return Formula(graph, operands)
