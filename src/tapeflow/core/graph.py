"""A traced computation: kernel calls in order, on values of known shape and dtype."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tapeflow.core.deferred import Form
from tapeflow.core.dtypes import Shape
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig, is_built_in
from tapeflow.core.tensor import Tensor


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph. Only a constant has its data."""

    shape: Shape
    dtype: str
    constant: Tensor | None = None
    # For a weight that will be given narrow, if the backend's code may depend on that.
    form: Form | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Node:
    kernel: KernelConfig
    inputs: dict[InputKey, Value]
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]

    @property
    def op(self) -> str | None:
        """The kernel's name, or None for a user's kernel, of which nothing may be assumed."""
        return self.kernel.kernel_name if is_built_in(self.kernel) else None

    @property
    def bodies(self) -> dict[str, Graph]:
        """The graphs among the attributes, as of a loop or a branch."""
        return {name: attr for name, attr in self.attrs.items() if isinstance(attr, Graph)}

    def reading(self, renamed: Mapping[Value, Value]) -> Node:
        """Return the same call with some of its inputs replaced."""
        if renamed.keys().isdisjoint(self.inputs.values()):
            return self
        inputs = {key: renamed.get(x, x) for key, x in self.inputs.items()}
        return Node(self.kernel, inputs, self.attrs, self.outputs)


@dataclass(eq=False, slots=True)
class Graph:
    """`inputs` change with every call. `weights` seldom do, so work on them alone is kept."""

    inputs: list[Value]
    weights: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    # For each output that may be written over an input, by its position, that input's position.
    updates: Mapping[int, int] = field(default_factory=dict)
    # Whether the caller looks at the other outputs before any input is overwritten.
    is_inspected: bool = False
    # Whether plans for other sizes use the same weights, which should then be packed alike.
    shares_weights: bool = False

    def use_counts(self) -> Counter[Value]:
        counts = Counter(value for node in self.nodes for value in node.inputs.values())
        counts.update(self.outputs)
        return counts

    def producers(self) -> dict[Value, Node]:
        return {y: node for node in self.nodes for y in node.outputs}

    def with_weights(self, renamed: Mapping[Value, Value]) -> Graph:
        """Return the graph with new weights in place of some of its weights and constants."""
        weights = [renamed.get(x, x) for x in dict.fromkeys((*self.weights, *renamed))]
        nodes = [node.reading(renamed) for node in self.nodes]
        outputs = [renamed.get(y, y) for y in self.outputs]
        return replace(self, weights=weights, nodes=nodes, outputs=outputs)

    def pruned(self, *, keeps_effects: bool = True) -> Graph:
        """Keep what the outputs need, and users' kernels, which may have effects."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (keeps_effects and node.op is None):
                needed.update(node.inputs.values())
                nodes.append(node)
        return replace(self, nodes=nodes[::-1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        # A trace copies attributes that the user could change, and nobody changes a body.
        return self

    def __str__(self) -> str:
        """List the graph, a call to a line. Values are numbered, and scalars written out."""
        names: dict[Value, str] = {}

        def declared(prefix: str, values: Sequence[Value], start: int = 0) -> list[str]:
            names.update((value, f"{prefix}{start + i}") for i, value in enumerate(values))
            return [f"{names[v]}: {v.dtype}[{', '.join(map(str, v.shape))}]" for v in values]

        def spelled(x: Value | list[Value]) -> str:
            if isinstance(x, list):
                return f"[{', '.join(map(spelled, x))}]"
            # A graph that a pass has broken must still print.
            return names.get(x) or ("?" if x.constant is None else str(x.constant._array()[()]))

        literals = [v for v in self.use_counts() if v.constant is not None and v.shape]
        lines = [f"input {text}" for text in declared("x", self.inputs)]
        lines += [f"weight {text}" for text in declared("w", self.weights)]
        lines += [f"constant {text}" for text in declared("c", literals)]
        count = 0
        for node in self.nodes:
            arguments = [f"{key}={spelled(x)}" for key, x in regroup_lists(node.inputs).items()]
            attrs = {key: item for key, item in node.attrs.items() if key not in node.bodies}
            arguments += [f"{key}={item!r}" for key, item in attrs.items() if item is not None]
            op = node.op or f"custom {node.kernel.kernel_name}"
            results = ", ".join(declared("v", node.outputs, count))
            lines.append(f"{results} = {op}({', '.join(arguments)})")
            for name, body in node.bodies.items():
                lines += f"  {name}:", textwrap.indent(str(body), "    ")
            count += len(node.outputs)
        return "\n".join([*lines, f"return {', '.join(map(spelled, self.outputs))}".rstrip()])


# From a graph's inputs to its outputs, each of which is a new tensor.
Runner: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]
# From a graph's weights to a runner that uses them.
Executable: TypeAlias = Callable[[Sequence[Tensor]], Runner]
