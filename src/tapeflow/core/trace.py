"""Recording a function's kernel calls while it runs on real values."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from tapeflow.core.context import listeners
from tapeflow.core.engine import execute
from tapeflow.core.errors import JitError
from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.sizes import (
    FreeSizeError,
)
from tapeflow.core.tensor import Tensor
from tapeflow.core.user_warnings import UserLine
from tapeflow.core.variable import Variable, store_values


class Obstacle(NamedTuple):
    """Why a function cannot be compiled, and the user's line that is the cause."""

    reason: str
    filename: str
    line: int

    @classmethod
    def here(cls, reason: str) -> Obstacle:
        line = UserLine.here()
        return cls(reason, line.filename, line.number)

    def __str__(self) -> str:
        from pathlib import Path

        # Under a command, no line is the user's.
        is_command = "typer" in Path(self.filename).parent.parts[-2:]
        return self.reason if is_command else f"{self.reason} ({self.filename}, line {self.line})"


class Feed(NamedTuple):
    """An input that Python draws anew for each call."""

    value: Value
    draw: Callable[[], Tensor]
    first: Tensor


class Trace:
    """Listens to `run_kernel`. Assignments stay pending until `commit`."""

    # Whether the graph will go to a runtime that has no Python to fall back on.
    is_export = False
    # Whether a loop costs more there than its steps written out.
    unrolls_loops = False

    def __init__(self, *, strict: bool) -> None:
        self.arguments: list[Value] = []
        self.feeds: list[Feed] = []
        self.nodes: list[Node] = []
        self.reads: dict[Variable, Value] = {}
        self.writes: dict[Variable, Tensor] = {}
        self.assumptions: dict[Callable[[], bool], None] = {}
        self.obstacle: Obstacle | None = None
        self.new_variable: Obstacle | None = None
        self._strict = strict
        self._values: dict[int, Value] = {}
        self._varying: set[Value] = set()

    @property
    def is_for_a_backend(self) -> bool:
        """Whether the active backend will compile the graph, so that it may hold its kernels."""
        return not self.is_export

    def add_argument(self, tensor: Tensor) -> Tensor:
        """Return a stand-in with its own identity, so that `f(x, x)` traces two inputs."""
        stand_in = Tensor(tensor._data, tensor.dtype)
        self.arguments.append(self._add_varying(stand_in))
        return stand_in

    def add_feed(self, draw: Callable[[], Tensor]) -> Tensor:
        tensor = draw()
        self.feeds.append(Feed(self._add_varying(tensor), draw, tensor))
        return tensor

    def add_key(self, draw: Callable[[], Tensor]) -> Tensor:
        """Like `add_feed`, for the key of a random kernel."""
        return self.add_feed(draw)

    def follows_sizes(self, kernel: str, inputs: Mapping[InputKey, Tensor]) -> bool:
        """Whether a call only works on constants and on an export's free sizes."""
        return False

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether Python may read it, since it is the same in every run."""
        return self._values.get(tensor._serial) not in self._varying

    def maker_of(self, *tensors: Tensor) -> Trace | None:
        """Return the innermost trace in which one of them differs from run to run, if any."""
        return self if any(self._values.get(x._serial) in self._varying for x in tensors) else None

    def constant_of(self, value: Value) -> Tensor | None:
        return value.constant

    def choose_form(self, preferred: bool) -> bool:
        """Settle a choice between two graphs that compute the same, such as a loop or its steps.

        An export's check follows the export's choices, although its own sizes are not free.
        """
        return preferred

    def branch(self, as_kernel: Callable[[], Any], verdict: Tensor, *branches: Any) -> Any:
        """Trace a `cond`. Most traces have it become a kernel that holds both branches."""
        return as_kernel()

    def in_branch(self) -> AbstractContextManager[None]:
        """Mark calls that may never run, so that their checks say nothing of free sizes."""
        return nullcontext()

    def assume(self, holds: Callable[[], bool]) -> None:
        """Have the plan dropped once `holds()` is false. Every call asks, so it must be quick."""
        self.assumptions[holds] = None

    def value_of(self, tensor: Tensor) -> Value:
        """Return the tensor's place in the graph. One from outside the trace is a constant."""
        if tensor._serial not in self._values:
            self._values[tensor._serial] = Value(tensor.shape, tensor.dtype, tensor)
        return self._values[tensor._serial]

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        result = execute(kernel, inputs, attrs)
        self.record(kernel, inputs, attrs, result if isinstance(result, list) else [result])
        return result

    def record(
        self,
        kernel: KernelConfig,
        inputs: Mapping[InputKey, Tensor],
        attrs: Mapping[str, Any],
        results: list[Tensor],
    ) -> None:
        if self.obstacle is not None:
            return
        values = {key: self.value_of(tensor) for key, tensor in inputs.items()}
        outputs = {y._serial: Value(y.shape, y.dtype) for y in results}
        self._values.update(outputs)
        self.nodes.append(Node(kernel, values, copy.deepcopy(attrs), tuple(outputs.values())))
        if not self._varying.isdisjoint(values.values()):
            self._varying.update(outputs.values())
            if kernel.data_dependent_shape and not attrs.get("pad_to_max_output_size"):
                self.give_up(f"the shape that {kernel.kernel_name} returns depends on data")

    def tensor_of_sizes(self, values: Any, dtype: str | None) -> Tensor:
        """Only a trace that has free sizes can make a tensor of them."""
        raise FreeSizeError(values)

    def read_variable(self, variable: Variable) -> Tensor:
        if variable in self.writes:
            return self.writes[variable]
        tensor = variable._value
        if variable not in self.reads:
            self.reads[variable] = self._add_varying(tensor)
        self._values[tensor._serial] = self.reads[variable]
        return tensor

    def write_variable(self, variable: Variable, tensor: Tensor) -> None:
        pending = Tensor(tensor._data, tensor.dtype)
        self._values[pending._serial] = self.value_of(tensor)
        self.writes[variable] = pending

    def commit(self) -> None:
        store_values(self.writes, list(self.writes.values()))

    def note_read(self, tensor: Tensor) -> None:
        if self._values.get(tensor._serial) in self._varying:
            self.give_up("it reads a value that depends on its inputs, variables or random numbers")

    def note_new_variable(self) -> None:
        self.new_variable = self.new_variable or Obstacle.here("it makes a variable on every call")

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or Obstacle.here(reason)
        if self._strict:
            raise JitError(f"jit: cannot compile the function, because {self.obstacle}")

    def _add_varying(self, tensor: Tensor) -> Value:
        value = self._values[tensor._serial] = Value(tensor.shape, tensor.dtype)
        self._varying.add(value)
        return value


def drawn_per_call(draw: Callable[[], Tensor]) -> Tensor:
    """Return `draw()`, and have a plan that is being traced call it again on each run."""
    return draw() if listeners.trace is None else listeners.trace.add_feed(draw)
