"""Running a function beside its file, with each step of its loops in sight."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tapeflow.core.dtypes import NUMPY_DTYPES
from tapeflow.core.engine import execute
from tapeflow.core.graph import Graph
from tapeflow.core.inputs import InputKey, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.tensor import Tensor, wrap
from tapeflow.core.trace import Trace
from tapeflow.formats.export.bodies import CONTROL

# In one run. A `while_loop` need not end on random inputs.
MOST_WHILE_STEPS = 5000


class EndlessLoopError(ValueError):
    pass


class Stepper(Trace):
    """As any trace, it keeps models from compiling shapes that will not come again."""

    is_for_a_backend = False

    def __init__(self) -> None:
        super().__init__(strict=False)
        # The most steps that a `while_loop` has taken.
        self.longest_while = 0
        self._while_steps = itertools.count(1)

    def run(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        result = self.compute(kernel, inputs, attrs)
        self.record(kernel, inputs, attrs, result if isinstance(result, list) else [result])
        return result

    def compute(
        self, kernel: KernelConfig, inputs: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
    ) -> Tensor | list[Tensor]:
        """Make a call, which may be inside a body."""
        if kernel.kernel_name not in CONTROL:
            return execute(kernel, inputs, attrs)
        control: Any = {"Scan": self._scan, "While": self._while, "Cond": self._cond}
        results = control[kernel.kernel_name](**regroup_lists(inputs), **attrs)
        # A result may be an input, but must not share its identity.
        return [Tensor(y._data, y.dtype) for y in results]

    def enter(self, body: Graph, inputs: Sequence[Tensor], place: int) -> list[Tensor]:
        """Run a body. `place` is the number of a loop's step or of a branch."""
        tensors = dict(zip(body.inputs, inputs, strict=True))
        for node in body.nodes:
            given = {key: tensors[x] for key, x in node.inputs.items()}
            made = self.compute(node.kernel, given, node.attrs)
            results = made if isinstance(made, list) else [made]
            tensors.update(zip(node.outputs, results, strict=True))
        return [tensors[y] for y in body.outputs]

    def _scan(
        self,
        carries: Sequence[Tensor] = (),
        sequences: Sequence[Tensor] = (),
        captured: Sequence[Tensor] = (),
        *,
        body: Graph,
        length: int,
        reverse: bool = False,
    ) -> list[Tensor]:
        count = len(carries)
        stacks = [np.empty((length, *y.shape), NUMPY_DTYPES[y.dtype]) for y in body.outputs[count:]]
        for step in reversed(range(length)) if reverse else range(length):
            slices = [wrap(x._array()[step, ...]) for x in sequences]
            results = self.enter(body, [*carries, *slices, *captured], step)
            carries = results[:count]
            for stack, y in zip(stacks, results[count:], strict=True):
                stack[step, ...] = y._array()
        return [*carries, *map(wrap, stacks)]

    def _while(
        self, carries: list[Tensor], captured: Sequence[Tensor] = (), *, body: Graph
    ) -> list[Tensor]:
        steps = 0
        while carries[0]._array():
            if next(self._while_steps) > MOST_WHILE_STEPS:
                raise EndlessLoopError(f"while_loop does not end in {MOST_WHILE_STEPS:,} steps")
            carries, steps = self.enter(body, [*carries, *captured], steps), steps + 1
        self.longest_while = max(self.longest_while, steps)
        return carries

    def _cond(
        self, predicate: Tensor, captured: Sequence[Tensor] = (), *, if_true: Graph, if_false: Graph
    ) -> list[Tensor]:
        place = 0 if predicate._array() else 1
        return self.enter((if_true, if_false)[place], captured, place)
