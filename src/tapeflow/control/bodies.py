"""Tracing a function once, on tensors that have no values, into the body of a loop or a branch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.context import listeners, listening
from tapeflow.core.engine import run_kernel
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig, is_built_in
from tapeflow.core.sizes import FreeSizeError
from tapeflow.core.tensor import Tensor, TensorSpec, wrap
from tapeflow.core.trace import Obstacle, Trace
from tapeflow.core.variable import Variable
from tapeflow.kernels.spec import UNKNOWN, kernel_specs

Described = Tensor | TensorSpec | Value
# Odd, so that no two keys become one. A random kernel hashes a key's second word last.
_KEY_FACTORS, _KEY_STEPS = map(wrap, np.array([[1, 0x3779B1], [0, 1]], np.int32))


class NeedsValuesError(ValueError):
    """The function cannot become a body, so its caller runs it in Python, on real values."""


class _Valueless(Backend):
    def download(self, buffer: None) -> NoReturn:
        raise NeedsValuesError(
            "a tensor from inside scan, while_loop, cond or vmap has no values. Return it from "
            "the function that made it."
        )


_VALUELESS = _Valueless()


class Closure(NamedTuple):
    """A body whose inputs are its parameters, and then the tensors that it took from outside."""

    body: Graph
    captured: list[Tensor]


class BodyTrace(Trace):
    """Records what depends on the parameters. Other calls run outside, and so only once.

    Unless the body `always_runs`, only calls on constants do, as another could fail needlessly.
    """

    def __init__(self, *, always_runs: bool, is_loop: bool = True) -> None:
        super().__init__(strict=False)
        self._always_runs, self._is_loop = always_runs, is_loop
        self._tapes, self._outer = listeners.tapes, listeners.trace
        self._captured: dict[Value, Tensor] = {}
        self.order = gradient_order()
        if self._outer is not None:
            self.assumptions, self.is_export = self._outer.assumptions, self._outer.is_export
            self.unrolls_loops = self._outer.unrolls_loops
        # The number of the step that is running, if the body draws random numbers.
        self.step: Tensor | None = None

    @contextmanager
    def inside(self) -> Iterator[None]:
        with listening((), self), nullcontext() if self._always_runs else self.in_branch():
            yield

    def in_branch(self) -> AbstractContextManager[None]:
        return nullcontext() if self._outer is None else self._outer.in_branch()

    def parameter(self, like: Described) -> Tensor:
        return self.add_argument(_valueless(like))

    def alias(self, tensor: Tensor, parameter: Tensor) -> None:
        """Read `parameter` wherever the body would take `tensor` from outside."""
        self._values[tensor._serial] = self.value_of(parameter)

    def tensor_for(self, value: Value) -> Tensor:
        """Return a tensor that stands for one of the body's values."""
        if value in self._captured:
            return self._captured[value]
        tensor = _valueless(value)
        self._values[tensor._serial] = value
        return tensor

    def close(self, outputs: Iterable[Tensor], parameters: Iterable[Tensor] = ()) -> Closure:
        if self.obstacle is not None:
            raise NeedsValuesError(self.obstacle)
        results = [self.value_of(y) for y in outputs]
        body = Graph(list(map(self.value_of, parameters)), [], self.nodes, results).pruned()
        captured = [x for x in body.use_counts() if x in self._captured]
        body.inputs += captured
        return Closure(body, [self._captured[x] for x in captured])

    def value_of(self, tensor: Tensor) -> Value:
        if tensor._serial not in self._values:
            value = self._values[tensor._serial] = Value(tensor.shape, tensor.dtype)
            self._captured[value] = tensor
        return self._values[tensor._serial]

    def is_constant(self, tensor: Tensor) -> bool:
        if self._is_own(tensor) or is_differentiated(tensor, self._tapes):
            return False
        return self._outer is None or self._outer.is_constant(tensor)

    def follows_sizes(self, kernel: str, inputs: Mapping[InputKey, Tensor]) -> bool:
        if self._outer is None or any(map(self._is_own, inputs.values())):
            return False
        return self._outer.follows_sizes(kernel, inputs)

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        name = kernel.kernel_name
        if not is_built_in(kernel):
            self.give_up(f"it calls the kernel {name}, which was registered by you")
        if all(map(self._may_run_outside, inputs.values())) or self.follows_sizes(name, inputs):
            with self._outside():
                return run_kernel(name, regroup_lists(inputs), attrs)
        described = kernel_specs()[name].results(inputs, attrs)
        specs = described if isinstance(described, list) else [described]
        if any(size is UNKNOWN for y in specs for size in y.shape):
            self.give_up(f"the shape that {name} returns depends on data")
        results = list(map(_valueless, specs))
        self.record(kernel, inputs, attrs, results)
        self._varying.update(map(self.value_of, results))
        return results if isinstance(described, list) else results[0]

    def add_key(self, draw: Callable[[], Tensor]) -> Tensor:
        """Make each step's key from one that is drawn outside."""
        with self._outside():
            key = draw() if self._outer is None else self._outer.add_key(draw)
        if not self._is_loop:
            return key
        if self.step is None:
            self.step = self.parameter(TensorSpec((), "int32"))
        return key * _KEY_FACTORS + self.step * _KEY_STEPS

    def add_feed(self, draw: Callable[[], Tensor]) -> Tensor:
        self.give_up("it draws numbers in Python")

    def tensor_of_sizes(self, values: Any, dtype: str | None) -> Tensor:
        if self._outer is None:
            raise FreeSizeError(values)
        with self._outside():
            return self._outer.tensor_of_sizes(values, dtype)

    def read_variable(self, variable: Variable) -> Tensor:
        if variable in self.writes:
            return self.writes[variable]
        with self._outside():
            return variable._current()

    def write_variable(self, variable: Variable, tensor: Tensor) -> None:
        self.writes[variable] = run_kernel("StopGradient", {"x": tensor})

    def maker_of(self, *tensors: Tensor) -> Trace | None:
        return super().maker_of(*tensors) or (self._outer and self._outer.maker_of(*tensors))

    def constant_of(self, value: Value) -> Tensor | None:
        tensor = self._captured.get(value)
        return tensor if tensor is not None and self.is_constant(tensor) else None

    @property
    def is_for_a_backend(self) -> bool:
        return self._outer is not None and self._outer.is_for_a_backend

    def choose_form(self, preferred: bool) -> bool:
        return preferred if self._outer is None else self._outer.choose_form(preferred)

    def note_read(self, tensor: Tensor) -> None:
        if self._is_own(tensor):
            self.give_up("it reads a value that differs from step to step")
        with self._outside():
            tensor._observe()

    def note_new_variable(self) -> None:
        self.give_up("it makes a variable")

    def give_up(self, reason: str) -> NoReturn:
        self.obstacle = self.obstacle or Obstacle.here(reason)
        raise NeedsValuesError(self.obstacle)

    def _outside(self) -> AbstractContextManager[None]:
        return listening(self._tapes, self._outer)

    def _is_own(self, tensor: Tensor) -> bool:
        return self._values.get(tensor._serial) in self._varying

    def _may_run_outside(self, tensor: Tensor) -> bool:
        return not self._is_own(tensor) if self._always_runs else self.is_constant(tensor)


def gradient_order() -> int:
    """Return how many times what runs now may be differentiated."""
    trace = listeners.trace
    return len(listeners.tapes) + (trace.order if isinstance(trace, BodyTrace) else 0)


def is_differentiated(x: Tensor, tapes: Iterable[Any]) -> bool:
    return any(x._serial in tape.tracked for tape in tapes)


def replay(body: Graph, inputs: Sequence[Tensor]) -> dict[Value, Tensor]:
    """Make the body's calls again, where tapes and traces see them. Return all its values."""
    tensors = dict(zip(body.inputs, inputs, strict=True))
    for node in body.nodes:
        results = call_again(node, {key: tensors[x] for key, x in node.inputs.items()})
        tensors.update(zip(node.outputs, results, strict=True))
    return tensors


def call_again(node: Node, inputs: Mapping[InputKey, Tensor], **attrs: Any) -> list[Tensor]:
    """Run a node's kernel on these inputs, with some of its attributes changed."""
    return call_control(node.kernel.kernel_name, regroup_lists(inputs), **{**node.attrs, **attrs})


def call_control(name: str, inputs: Mapping[str, Any], /, **attrs: Any) -> list[Tensor]:
    """`run_kernel`, with the results always in a list."""
    result = run_kernel(name, inputs, attrs)
    return result if isinstance(result, list) else [result]


def _valueless(like: Described) -> Tensor:
    return Tensor(DeviceBuffer(_VALUELESS, None, like.shape), like.dtype)
