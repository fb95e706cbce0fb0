"""A few eager calls as one tree, and when that tree gets generated code.

A formula holds no values, and equal ones are one object, which keeps their plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Graph, Node, Runner, Value
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.core.size_limit import MOST_VALUES
from tapeflow.core.small_calls import large_calls, quiet
from tapeflow.core.tensor import Tensor, TensorSpec, wrap
from tapeflow.kernels.spec import kernel_specs

# Generated code rounds these otherwise than NumPy does. So their sizes alone decide which of them
# runs them, and no result depends on what has run before. Their shape rules refuse all that their
# kernels do. By each stands about how many plain passes over its values NumPy takes.
ROUNDED_OTHERWISE = {
    **dict.fromkeys(("Sum", "Mean", "Prod", "Exp", "Log", "Sin", "Cos"), 4),
    **dict.fromkeys(("Softmax", "Sigmoid", "Tanh", "Pow"), 8),
    **dict.fromkeys(("Expm1", "Log1p", "Softplus", "Elu", "Selu", "Tan", "Sinh", "Cosh"), 16),
    **dict.fromkeys(("Erf", "Asin", "Acos", "Atan", "Atan2", "Asinh", "Acosh", "Atanh"), 32),
}
# The others give the same values, so NumPy runs them, and checks them, until their shapes have come
# often enough. It takes one pass for an elementwise kernel and four for another, but for these.
_PASSES = {
    **dict.fromkeys(("Select", "ReluGrad", "LeakyRelu", "Prelu"), 8),
    "BroadcastTo": 0,
    **ROUNDED_OTHERWISE,
}
# In values that NumPy passes over. A plan's call costs so many, and planning about 1 << 21. One
# call that costs half of that is planned in the hope that its shapes come again.
COST_OF_A_CALL, COST_PLANNED_AT_ONCE, COST_BEFORE_A_PLAN = 1 << 18, 1 << 20, 1 << 22

Attrs = tuple[tuple[str, Any], ...]


class Formula:
    """An input, which has no `kernel`, or else a call on other formulas.

    It runs on a flat list of tensors, one for each input from left to right.
    """

    def __init__(
        self,
        results: TensorSpec | list[TensorSpec],
        kernel: str = "",
        operands: dict[InputKey, Formula] | None = None,
        attrs: Attrs = (),
    ) -> None:
        self.kernel, self.operands, self.attrs = kernel, operands or {}, dict(attrs)
        self.gives_list = isinstance(results, list)
        self.results = results if isinstance(results, list) else [results]
        parts = self.operands.values()
        size = max(sizes := [math.prod(x.results[0].shape) for x in (self, *parts)])
        is_elementwise = bool(kernel) and kernel_specs()[kernel].is_elementwise
        passes = _PASSES.get(kernel, 1 if is_elementwise else 4) if kernel else 0
        self.calls: int = is_elementwise + sum(x.calls for x in parts)
        self.large_inputs: int = (
            sum(x.large_inputs for x in parts) if kernel else size >= large_calls.smallest
        )
        # Neither empty, nor over the limit on a tensor's size.
        self.is_ordinary = min(sizes) > 0 and size <= MOST_VALUES
        self.numpy_cost: int = passes * size + sum(x.numpy_cost for x in parts)
        self.rounds_otherwise: bool = kernel in ROUNDED_OTHERWISE or any(
            x.rounds_otherwise for x in parts
        )
        # Whether it can join a later call's code. A number among the attributes would be part of
        # that code, which would then be compiled anew whenever the number changes.
        self.can_wait = is_elementwise and not any(isinstance(attr, float) for _, attr in attrs)
        # For an input whose value is part of the code, that value.
        self.known: Tensor | None = None
        self._spent, self._is_planned = 0, False
        self._plan: Runner | None = None

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self._is_planned and self._has_earned_a_plan():
            self._plan, self._is_planned = self._planned(), True
        if self._plan is not None:
            return self._plan(inputs)
        found = quiet().run(self._in_numpy, (x._array() for x in inputs))
        self._spent += self.numpy_cost
        # In a plan's order, on which the rounding of a later sum may depend.
        return [wrap(np.asarray(y, order="C")) for y in (found if self.gives_list else [found])]

    def _has_earned_a_plan(self) -> bool:
        if self.rounds_otherwise:
            return self.numpy_cost >= COST_PLANNED_AT_ONCE
        return self._spent >= COST_BEFORE_A_PLAN and self.numpy_cost >= COST_OF_A_CALL

    def _in_numpy(self, inputs: Iterator[Array]) -> Any:
        if not self.kernel:
            return next(inputs)
        arrays = {key: np.asarray(x._in_numpy(inputs)) for key, x in self.operands.items()}
        return stock_kernel(self.kernel).kernel_func(**regroup_lists(arrays), **self.attrs)

    def _planned(self) -> Runner | None:
        if not can_generate_code():
            return None
        from tapeflow.backends.native.lowering import can_lower
        from tapeflow.backends.native.program import Program

        graph = Graph([], [], [], [])
        graph.outputs += self._add_to(graph)
        if not all(map(can_lower, graph.nodes)):
            return None
        return Program(graph, is_generic=True)([])

    def _add_to(self, graph: Graph) -> list[Value]:
        outputs = [Value(*result) for result in self.results]
        if not self.kernel:
            graph.inputs += outputs
            return outputs if self.known is None else [Value(*self.results[0], self.known)]
        inputs = {key: x._add_to(graph)[0] for key, x in self.operands.items()}
        graph.nodes.append(Node(stock_kernel(self.kernel), inputs, self.attrs, tuple(outputs)))
        return outputs


@lru_cache(maxsize=2048)
def input_of(shape: Shape, dtype: str) -> Formula:
    return Formula(TensorSpec(shape, dtype))


@cache
def known_input(number: float, dtype: str) -> Formula:
    formula = Formula(TensorSpec((), dtype))
    formula.known = wrap(np.array(number, dtype))
    return formula


@lru_cache(maxsize=1024)
def call_of(kernel: str, attrs: Attrs, keys: tuple[InputKey, ...], *operands: Formula) -> Formula:
    """Return the formula of a call. Its shape rule raises if the operands do not suit."""
    by_key = dict(zip(keys, operands, strict=True))
    results = kernel_specs()[kernel].results(
        {k: x.results[0] for k, x in by_key.items()}, dict(attrs)
    )
    return Formula(results, kernel, by_key, attrs)
