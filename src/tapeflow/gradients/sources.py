"""Running a function on a tape, with nested lists and dicts of tensors as its sources."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core import tree
from tapeflow.core.context import listeners
from tapeflow.core.dtypes import NUMBERS, float_dtype
from tapeflow.core.errors import ShapeError
from tapeflow.core.masks import attach_mask, mask_of
from tapeflow.core.tape import Tape, filled_gradient
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.core.variable import Variable
from tapeflow.ops.arithmetic import add
from tapeflow.ops.creation import cast, clone
from tapeflow.ops.operands import operand


class Nest(NamedTuple):
    """Nested containers, taken apart. A list of plain numbers is one tensor, not a container."""

    structure: tree.Structure
    leaves: list[Any]

    @classmethod
    def of(cls, nested: Any) -> "Nest":
        if type(nested) is Tensor:
            return cls(None, [nested])
        leaves: list[Any] = []
        return cls(tree.flatten(nested, leaves, _is_plain_list), leaves)

    def filled(self, leaves: Iterable[Any]) -> Any:
        return tree.unflatten(self.structure, iter(leaves))


class Recording:
    """One run of `f(x)`, from which gradients can be pulled back.

    A variable in `x` is followed wherever `f` reads it, as a model reads its own weights.
    """

    def __init__(self, op: str, f: Callable[[Any], Any], x: Any) -> None:
        self._op, self.inputs = op, Nest.of(x)
        # Each source gets its own identity, apart from any use of the same tensor by a closure.
        self.sources: list[Tensor] = []
        tape = Tape()
        for leaf in self.inputs.leaves:
            self.sources.append(source := _source(operand(op, leaf, NUMBERS)))
            tape.watch(source)
            if (variable := _origin(leaf)) is not None:
                tape.origins[source._serial] = variable
        if tape.origins:
            tape._watches = set(tape.origins.values()).__contains__
        self._tape = tape
        self.outputs = run_on(op, self._tape, lambda: f(self.inputs.filled(self.sources)))

    def pull_back(
        self, seeds: Iterable[tuple[Tensor, Tensor]], *, again: bool = False
    ) -> list[Tensor]:
        """Return each source's gradient, given `(y, dy)` pairs. `again` allows another pull."""
        tape = self._tape
        found = (tape.copy() if again else tape).backpropagate(seeds)
        for serial, variable in tape.origins.items():
            if (dx := total(found, [serial, *tape.variable_values.get(variable, ())])) is not None:
                found[serial] = dx
        if tape.escapes:
            lacks_gradient = any(x._serial not in found for x in self.sources)
            tape.warn_of_escapes(self._op, lacks_gradient=lacks_gradient)
        return [
            found[x._serial] if x._serial in found else filled_gradient(x, 0) for x in self.sources
        ]


def _source(x: Tensor) -> Tensor:
    mask = mask_of(x)
    is_followed = type(x) is not Tensor or listeners.tapes or listeners.trace
    source = clone(x) if is_followed else Tensor(x._data, x._dtype, x._located)
    return source if mask is None else attach_mask(source, mask)


def _origin(leaf: Any) -> Variable | None:
    """Return the variable that `leaf` is, or that it stands for in an outer gradient."""
    if isinstance(leaf, Variable):
        return leaf
    for tape in listeners.tapes:
        if type(leaf) is Tensor and leaf._serial in tape.origins:
            return tape.origins[leaf._serial]
    return None


def total(gradients: dict[int, Tensor], serials: Iterable[int]) -> Tensor | None:
    """Add up the gradients of those of these tensors that got one."""
    parts = [gradients[serial] for serial in sorted(serials) if serial in gradients]
    return reduce(add, parts) if parts else None


def run_on(op: str, tape: Tape, f: Callable[[], Any]) -> Nest:
    outer = listeners.tapes
    try:
        listeners.tapes = (*outer, tape)
        result = Nest.of(f())
        for place, y in enumerate(result.leaves):
            if not isinstance(y, Tensor):
                raise TypeError(f"{op}: the function must return a tensor, got {type(y).__name__}")
            if isinstance(y, Variable):
                result.leaves[place] = clone(y)
        return result
    finally:
        listeners.tapes = outer


def seed_for(op: str, name: str, like: Tensor, given: TensorLike | None) -> Tensor:
    """Return `given` as a gradient for `like`; by default, ones."""
    dtype = float_dtype(like.dtype)
    if given is None:
        is_plain = not like.shape and listeners.trace is None
        return Tensor(np.array(1, dtype), dtype) if is_plain else filled_gradient(like, 1)
    seed = cast(as_tensor(op, given, dtype), dtype)
    if seed.shape != like.shape:
        raise ShapeError(f"{op}: {name} has shape {seed.shape}, but must have shape {like.shape}")
    return seed


def _is_plain_list(item: Any) -> bool:
    return type(item) in (list, tuple) and all(
        isinstance(part, int | float | complex | np.generic) or _is_plain_list(part)
        for part in item
    )
