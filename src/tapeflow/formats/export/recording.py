"""One traced call of the function that is exported."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from tapeflow.core import tree
from tapeflow.core.context import listening
from tapeflow.core.graph import Graph, Value
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Trace
from tapeflow.core.variable import Variable
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.specs import InputSpec, Sizes, sample_inputs

# Takes one tensor for each input, and returns a tensor, or lists and dicts of them.
Function: TypeAlias = Callable[..., Any]


@dataclass(eq=False)
class Recording:
    sizes: Sizes
    graph: Graph
    variables: list[Variable]
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    branches: list[tuple[str, tuple[int, ...]]]

    @cached_property
    def peak(self) -> int:
        """How many values the largest tensor holds."""
        made = (y for node in self.graph.nodes for y in node.outputs)
        return max((value.size for value in (*self.graph.inputs, *made)), default=0)

    @cached_property
    def outline(self) -> Hashable:
        """Everything but sizes, constants' values and the numbers in attributes."""
        graph = self.graph
        places = {value: index for index, value in enumerate((*graph.inputs, *graph.weights))}

        def place(value: Value) -> Hashable:
            return places.get(value), value.dtype, len(value.shape)

        calls = []
        for node in graph.nodes:
            places.update({y: index for index, y in enumerate(node.outputs, len(places))})
            ends = tuple(map(place, (*node.inputs.values(), *node.outputs)))
            calls.append((node.kernel, tuple(node.inputs), ends, _outline(node.attrs)))
        results = tuple(self.outputs), tuple(map(place, graph.outputs))
        return tuple(calls), tuple(map(id, self.variables)), results


def record(fn: Function, specs: Sequence[InputSpec], sizes: Sizes) -> Recording:
    inputs = sample_inputs(specs, sizes)
    # A first call may set the function up.
    for _ in range(2):
        trace = Trace(strict=False)
        with listening((), trace):
            outputs = _named_outputs(fn(*map(trace.add_argument, inputs)))
        if trace.new_variable is None:
            break
    _refuse_effects(trace)
    results = [trace.value_of(y) for y in outputs.values()]
    graph = Graph(trace.arguments, list(trace.reads.values()), trace.nodes, results)
    return Recording(sizes, graph, list(trace.reads), inputs, outputs, trace.branches)


def _refuse_effects(trace: Trace) -> None:
    if obstacle := trace.obstacle or trace.new_variable:
        raise ExportError(f"the function cannot become a graph, because {obstacle}")
    if trace.writes:
        names = ", ".join(dict.fromkeys(repr(variable.name) for variable in trace.writes))
        raise ExportError(f"the function assigns to {names}, but a graph model keeps no state")
    if trace.feeds:
        fed = {feed.value for feed in trace.feeds}
        drawing = (node for node in trace.nodes if not fed.isdisjoint(node.inputs.values()))
        names = ", ".join(sorted({node.kernel.kernel_name for node in drawing}))
        raise ExportError(
            f"the function draws random numbers ({names}), which TF.js would not reproduce. "
            "Pass them as an input, and call layers with training=False."
        )


def _named_outputs(returned: Any) -> dict[str, Tensor]:
    leaves: list[Any] = []
    structure = tree.flatten(returned, leaves)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        kinds = ", ".join(type(leaf).__name__ for leaf in leaves) or "nothing"
        raise ExportError(f"the function must return tensors, but it returns {kinds}")
    paths = _paths(structure)
    names = ["_".join(p if p and not p[0].isdigit() else ("output", *p)) for p in paths]
    if len(set(names)) < len(names):
        raise ExportError(f"the function's results need distinct names, but have {names}")
    return {name: leaf._current() for name, leaf in zip(names, leaves, strict=True)}


def _paths(structure: tree.Structure) -> list[tuple[str, ...]]:
    if structure is None:
        return [()]
    kind, keys, children = structure
    labels = keys or getattr(kind, "_fields", None) or range(len(children))
    pairs = zip(labels, children, strict=True)
    return [(str(label), *rest) for label, child in pairs for rest in _paths(child)]


def _outline(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray | np.generic):
        attr = attr.tolist()
    if isinstance(attr, Mapping):
        return tuple((name, _outline(item)) for name, item in attr.items())
    if isinstance(attr, list | tuple):
        return tuple(map(_outline, attr))
    return Real if isinstance(attr, Real) and not isinstance(attr, bool) else repr(attr)
