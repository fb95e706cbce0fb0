"""Proving that a step's new weights will be finite, before it writes them over the old ones.

`fit` undoes a step that gives NaN or infinity, which takes the old values. It lets go of those once
interval arithmetic shows that there will be nothing to undo. That starts from the largest value in
each gradient, or in its factors, and from the bounds that it found for the state in the last step.
A step that cannot be proved so is not written in place.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tapeflow.compiler.passes.nodes import Nodes, scalar
from tapeflow.core.dtypes import FLOATS, Array
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.undo import Bounds, current_undo
from tapeflow.core.variable import Variable

# Well within float32, at both ends. Each result also widens by more than its rounding error.
_LARGEST, _SMALLEST, _ROUNDING = 1e37, 1e-37, 1e-6
# Measuring the state is a pass over it, so after a vain one this many steps go without.
_STEPS_AFTER_FAILURE = 32


class _UnboundedError(ArithmeticError):
    pass


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(corners), max(corners)


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    if b[0] <= 0 <= b[1]:
        raise _UnboundedError
    return _product(a, (1 / b[1], 1 / b[0]))


def _root(x: Bounds) -> Bounds:
    if x[0] < 0:
        raise _UnboundedError
    return math.sqrt(x[0]), math.sqrt(x[1])


def _magnitude(x: Bounds) -> Bounds:
    return max(x[0], -x[1], 0), max(-x[0], x[1])


def _sum_of(terms: int, *factors: Bounds) -> Bounds:
    # Twice the exact sum, for what rounding adds up to.
    most = 2 * terms * math.prod(_magnitude(x)[1] for x in factors)
    return -most, most


def _clipped(lowest: float, highest: float, x: Bounds) -> Bounds:
    return min(max(x[0], lowest), highest), min(max(x[1], lowest), highest)


# Each kernel's inputs that matter, and its result's bounds from theirs.
_RULES: dict[str, tuple[Sequence[str], Callable[..., Bounds]]] = {
    "Add": ("ab", lambda a, b: (a[0] + b[0], a[1] + b[1])),
    "Sub": ("ab", lambda a, b: (a[0] - b[1], a[1] - b[0])),
    "Multiply": ("ab", _product),
    "RealDiv": ("ab", _quotient),
    "Maximum": ("ab", lambda a, b: (max(a[0], b[0]), max(a[1], b[1]))),
    "Minimum": ("ab", lambda a, b: (min(a[0], b[0]), min(a[1], b[1]))),
    "Select": ("te", lambda t, e: (min(t[0], e[0]), max(t[1], e[1]))),
    "Neg": ("x", lambda x: (-x[1], -x[0])),
    "Abs": ("x", _magnitude),
    "Square": ("x", lambda x: _product(_magnitude(x), _magnitude(x))),
    "Sqrt": ("x", _root),
    "Relu": ("x", partial(_clipped, 0, math.inf)),
    "Sign": ("x", lambda x: (-1, 1)),
    **dict.fromkeys(("Reshape", "Transpose", "BroadcastTo"), ("x", lambda x: x)),
}
# These sum products of their inputs' elements, and take no element twice for one result.
_SUMS = {"BatchMatMul": ("a", "b"), "UnsortedSegmentSum": ("x",), "ScatterNd": ("updates",)}


class _Term(NamedTuple):
    rule: Callable[..., Bounds]
    inputs: list[Value]


def _term_for(node: Node) -> _Term | None:
    """Return how to bound a node's result, or None if it should be measured."""
    op, inputs, attrs, out = node.op, node.inputs, node.attrs, node.outputs[0]
    if out.dtype not in FLOATS:
        return None
    if op in _RULES:
        return _Term(_RULES[op][1], [inputs[name] for name in _RULES[op][0]])
    if op == "ClipByValue":
        rule = partial(_clipped, attrs["clip_value_min"], attrs["clip_value_max"])
        return _Term(rule, [inputs["x"]])
    # A gradient with small factors never reaches memory, so those stand in for it.
    factors = [inputs[name] for name in _SUMS.get(op or "", ())]
    if factors and sum(x.size for x in factors) <= 2 * out.size:
        return _Term(partial(_sum_of, min(x.size for x in factors)), factors)
    return None


class Proof:
    """For a graph whose last outputs are the new values of `variables`.

    Its own `graph` has one more output before those, with what the proof needs measured.
    """

    def __init__(self, graph: Graph, variables: Sequence[Variable]) -> None:
        self._variables, self._place = variables, len(graph.outputs) - len(variables)
        self._producers = graph.producers()
        self._old = {graph.inputs[x]: variables[y - self._place] for y, x in graph.updates.items()}
        self._new = {variables[y - self._place]: graph.outputs[y] for y in graph.updates}
        self._constants: dict[Value, Bounds] = {}
        self._measured: dict[Value, None] = {}
        self._terms: dict[Value, _Term] = {}
        for value in self._new.values():
            self._follow(value, value.size)
        nodes, outputs = Nodes(), list(graph.outputs)
        outputs.insert(self._place, self._measurements(nodes))
        updates = {y + 1: x for y, x in graph.updates.items()}
        self.graph = replace(
            graph, nodes=[*graph.nodes, *nodes], outputs=outputs, updates=updates, is_inspected=True
        )
        self._others = [i for i, y in enumerate(outputs) if i not in updates and y.dtype in FLOATS]
        self._found: dict[Variable, Bounds] = {}
        self._idle_steps = 0
        self._producers = {}

    def _follow(self, value: Value, size: int) -> None:
        """Add the terms that bound a value. Where it has not that `size`, it is measured."""
        if value in self._terms or value in self._old:
            return
        if value.constant is not None:
            self._constants[value] = _bounds_of(value.constant._array())
            return
        node = self._producers.get(value)
        if node is None or value.size != size or (term := _term_for(node)) is None:
            self._measured[value] = None
            return
        for x in term.inputs:
            self._follow(x, size)
        self._terms[value] = term

    def _measurements(self, nodes: Nodes) -> Value:
        """Return a vector with each scalar as it is, and each array's largest magnitude."""
        parts = []
        for value in self._measured:
            x = (
                value
                if value.dtype == "float32"
                else nodes.call("Cast", {"x": value}, dtype="float32")
            )
            if x.size > 1:
                axes = tuple(range(len(x.shape)))
                x = nodes.call("Max", {"x": nodes.call("Abs", {"x": x})}, reduction_indices=axes)
            parts.append(nodes.reshaped(x, ()))
        parts = parts or [scalar(0, "float32")]
        return nodes.call("Pack", {("tensors", i): x for i, x in enumerate(parts)}, axis=0)

    def inspect(self, outputs: list[Array]) -> None:
        """Have the current undo let go of the old values, if the step will be finite."""
        undo, self._found = current_undo.get(), {}
        if undo is None or not all(np.isfinite(outputs[i]).all() for i in self._others):
            return
        if self._idle_steps:
            self._idle_steps -= 1
            return
        known = dict(self._constants)
        for value, found in zip(self._measured, outputs[self._place].tolist(), strict=False):
            known[value] = (found if value.size == 1 else -found), found
        # Bounds grow from step to step, so those that fail may only need measuring again.
        for earlier in (undo.bounds, {}):
            with suppress(_UnboundedError):
                self._found = self._new_bounds(known, earlier)
                undo.let_go(self._variables)
                return
        self._idle_steps = _STEPS_AFTER_FAILURE

    def _new_bounds(
        self, known: dict[Value, Bounds], earlier: dict[Variable, tuple[int, Bounds]]
    ) -> dict[Variable, Bounds]:
        for value, variable in self._old.items():
            serial, bounds = earlier.get(variable, (None, (0, 0)))
            is_same = serial == variable._value._serial
            known[value] = bounds if is_same else _bounds_of(variable._array())
        for value in (*self._old, *self._constants, *self._measured):
            _widened(known[value])
        for value, (rule, inputs) in self._terms.items():
            known[value] = _widened(rule(*map(known.__getitem__, inputs)))
        return {variable: known[value] for variable, value in self._new.items()}

    def note_landing(self) -> None:
        """Keep the bounds of the values that the step has just assigned, for the next one."""
        if (undo := current_undo.get()) is not None:
            undo.bounds |= {v: (v._value._serial, bounds) for v, bounds in self._found.items()}


def _bounds_of(array: Array) -> Bounds:
    return (float(array.min()), float(array.max())) if array.size else (0, 0)


def _widened(bounds: Bounds) -> Bounds:
    """Allow for rounding and underflow, neither of which changes a sign."""
    low, high = bounds
    if not -_LARGEST < low <= high < _LARGEST:
        raise _UnboundedError
    low, high = low - abs(low) * _ROUNDING, high + abs(high) * _ROUNDING
    return (0 if 0 < low < _SMALLEST else low), (0 if -_SMALLEST < high < 0 else high)
