"""Leaving an optimizer's work on large variables to the plan that is being traced.

Done eagerly, it would hold the old and the new state at once, which the plan need not.
"""

from collections.abc import Mapping
from typing import Any, cast

from tapeflow.compiler.leaks import LeakCheckingTrace
from tapeflow.core.backend import backends
from tapeflow.core.context import listeners
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import Shape
from tapeflow.core.engine import execute
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, is_built_in
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.core.variable import Variable
from tapeflow.kernels.spec import kernel_specs

_SMALLEST_POSTPONED = 1 << 18
# Far more than any optimizer's formula takes, and far less than Python's stack allows.
_LONGEST_CHAIN = 40


class _Postponed(Deferred):
    """The result of a kernel's call, which is made once something needs its values."""

    __slots__ = ("depth",)

    def __init__(
        self,
        spec: TensorSpec,
        kernel: KernelConfig,
        inputs: Mapping[InputKey, Tensor],
        attrs: Mapping[str, Any],
    ) -> None:
        # Under other identities, or they would count as tensors that have leaked.
        copies, attrs = {key: Tensor(x._data, x._dtype) for key, x in inputs.items()}, dict(attrs)
        super().__init__(*spec, lambda: cast(Tensor, execute(kernel, copies, attrs))._array())
        self.depth: int = 1 + max(map(_depth, copies.values()))


def _depth(x: Tensor) -> int:
    """Return the longest chain of calls that a tensor's values wait for."""
    data = x._data
    return data.depth if isinstance(data, _Postponed) and not data.is_settled else 0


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
        y = Tensor(_Postponed(spec, kernel, inputs, attrs), spec.dtype)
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
            if isinstance(tensor._data, _Postponed):
                tensor._data = tensor._array()
        super().commit()
