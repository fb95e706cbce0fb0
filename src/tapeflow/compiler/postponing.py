"""Leaving an optimizer's work on large variables to the plan that is being traced.

Done eagerly, it would hold the old and the new state at once, which the plan need not.
"""

from collections.abc import Mapping
from typing import Any

from tapeflow.compiler.leaks import LeakCheckingTrace
from tapeflow.core.backend import Backend, DeviceBuffer, backends
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.engine import execute
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_built_in
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.core.variable import Variable
from tapeflow.kernels.spec import kernel_specs

_SMALLEST_POSTPONED = 1 << 18
# Far more than any optimizer's formula takes, and far less than Python's stack allows.
_LONGEST_CHAIN = 40


class _Call:
    """A kernel's call, which is made once something needs its values."""

    def __init__(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> None:
        # Under other identities, or they would count as tensors that have leaked.
        copies = {key: Tensor(x._data, x._dtype) for key, x in inputs.items()}
        self.depth: int = 1 + max(map(_depth, copies.values()))
        self._state: tuple[KernelConfig, dict[InputKey, Tensor], dict[str, Any]] | Array
        self._state = kernel, copies, dict(attrs)

    def result(self) -> Array:
        if isinstance(state := self._state, tuple):
            computed = execute(*state)
            assert isinstance(computed, Tensor)
            self._state, self.depth = (state := computed._array()), 0
        return state


class _Later(Backend):
    def download(self, buffer: _Call) -> Array:
        return buffer.result()


_LATER = _Later()


def _depth(x: Tensor) -> int:
    """Return the longest chain of calls that a tensor's values wait for."""
    data = x._data
    return data.handle.depth if isinstance(data, DeviceBuffer) and data.backend is _LATER else 0


class PostponingTrace(LeakCheckingTrace):
    """Postpones elementwise calls off the tape that have the shape of a large, trained variable."""

    def __init__(self, *, strict: bool) -> None:
        super().__init__(strict=strict)
        self._shapes: set[Shape] = set()

    def read_variable(self, variable: Variable) -> Tensor:
        is_trained = listeners.tapes and variable.trainable and variable.size >= _SMALLEST_POSTPONED
        if is_trained and backends.named(backends.active)._updates_in_place:
            self._shapes.add(variable.shape)
        return super().read_variable(variable)

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        if (spec := self._postponed_result(kernel, inputs, attrs)) is None:
            return super().run(kernel, inputs, attrs)
        y = Tensor(DeviceBuffer(_LATER, _Call(kernel, inputs, attrs), spec.shape), spec.dtype)
        self.record(kernel, inputs, attrs, [y])
        return y

    def _postponed_result(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> TensorSpec | None:
        if self.obstacle or listeners.tapes or listeners.recorder or not is_built_in(kernel):
            return None
        if self._shapes.isdisjoint(x._shape for x in inputs.values()):
            return None
        spec = kernel_specs()[kernel.kernel_name]
        if not spec.is_elementwise or max(map(_depth, inputs.values())) >= _LONGEST_CHAIN:
            return None
        # Work on floats raises nothing, so no error comes late.
        if any(x._dtype not in ("float32", "bool") for x in inputs.values()):
            return None
        result = spec.results(inputs, attrs)
        return result if isinstance(result, TensorSpec) else None

    @property
    def awaits_plan(self) -> bool:
        """Whether the plan should take this call too. A user's kernel must not run twice."""
        return any(map(_depth, self.writes.values())) and all(node.op for node in self.nodes)

    def commit(self) -> None:
        for tensor in self.writes.values():
            if isinstance(data := tensor._data, DeviceBuffer) and data.backend is _LATER:
                tensor._data = tensor._array()
        super().commit()
