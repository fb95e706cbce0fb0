"""The trace of a jitted function's first call, which has real values."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tapeflow.compiler.executable import executable_for
from tapeflow.compiler.passes import run_passes
from tapeflow.compiler.passes.bodies import rewrite_bodies
from tapeflow.compiler.passes.hoisting import constant_values
from tapeflow.compiler.postponing import PostponingTrace
from tapeflow.compiler.text_lengths import is_text_length
from tapeflow.core.backend import backends
from tapeflow.core.context import listeners
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_built_in
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Feed
from tapeflow.kernels.spec import kernel_specs

# A longer loop takes less time to compile twice, the second time from the code cache.
_MOST_REPLAYED_STEPS = 32


class FirstCall(PostponingTrace):
    """Compiles a long loop by itself, as replaying it kernel by kernel would take longer."""

    def __init__(self, *, strict: bool, keys: Sequence[Tensor] = ()) -> None:
        super().__init__(strict=strict)
        # Drawn for this call already, by a trace that was abandoned.
        self._keys = deque(keys)
        # Those that the function has read. Its plan holds only for the same ones.
        self.text_lengths: list[Value] = []
        self._has_met_a_tape = False

    def add_key(self, draw: Callable[[], Tensor]) -> Tensor:
        if not self._keys:
            return super().add_key(draw)
        key = self._keys.popleft()
        self.feeds.append(Feed(self._add_varying(key), draw, key))
        return key

    def note_read(self, tensor: Tensor) -> None:
        value = self._values.get(tensor._serial)
        if value is not None and value in self._varying and is_text_length(self, value):
            self.text_lengths.append(value)
        else:
            super().note_read(tensor)

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        self._has_met_a_tape |= bool(listeners.tapes)
        is_loop = kernel.kernel_name in ("Scan", "While") and is_built_in(kernel)
        if not is_loop or attrs.get("length", math.inf) <= _MOST_REPLAYED_STEPS:
            return super().run(kernel, inputs, attrs)
        results = self._run_compiled(kernel, inputs, attrs)
        self.record(kernel, inputs, attrs, results)
        return results

    def _run_compiled(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> list[Tensor]:
        """Take for constant what the plan is likely to, so that the plan finds its code made."""
        given = {key: self.value_of(x) for key, x in inputs.items()}
        tensors = {x: inputs[key] for key, x in given.items() if x.constant is None}
        variables = [] if self._has_met_a_tape else list(self.reads.values())
        fixed = constant_values(Graph([], variables, self.nodes, []))
        weights = [x for x in tensors if x in fixed]
        others = [x for x in tensors if x not in fixed]
        specs = kernel_specs()[kernel.kernel_name].results(inputs, attrs)
        assert isinstance(specs, list)
        node = Node(kernel, given, attrs, tuple(Value(*spec) for spec in specs))
        graph = rewrite_bodies(Graph(others, weights, [node], list(node.outputs)), run_passes)
        bind = executable_for(graph, backends.named(backends.active))
        return bind([tensors[x] for x in weights])([tensors[x] for x in others])
