"""A traced computation: kernel calls in order, on values of known shape and dtype."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tapeflow.core.dtypes import Shape
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_stock
from tapeflow.core.tensor import Tensor


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph. Only a constant has its data."""

    shape: Shape
    dtype: str
    constant: Tensor | None = None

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
        return self.kernel.kernel_name if is_stock(self.kernel) else None


@dataclass(slots=True)
class Graph:
    """`inputs` change with every call. `weights` seldom do, so work on them alone is kept."""

    inputs: list[Value]
    weights: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def use_counts(self) -> Counter[Value]:
        counts = Counter(value for node in self.nodes for value in node.inputs.values())
        counts.update(self.outputs)
        return counts


# From a graph's inputs to its outputs, each of which is a new tensor.
Runner: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]
# From a graph's weights to a runner that uses them.
Executable: TypeAlias = Callable[[Sequence[Tensor]], Runner]
