"""The record of kernel calls that reverse-mode differentiation walks backwards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NoReturn

from tapeflow.core.context import listeners
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import FLOATS, Shape, float_dtype
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import GradientError
from tapeflow.core.escapes import Escapes
from tapeflow.core.gradient_registry import (
    BodyGradConfig,
    CompositeConfig,
    GradConfig,
    rules,
    stock_rules,
)
from tapeflow.core.inputs import InputKey, flatten_lists, input_name, regroup_lists
from tapeflow.core.recipes import usable_recipes
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.core.variable import Variable

_DIFFERENTIABLE = {*FLOATS, "complex64"}


class Entry:
    """One call, with only what its rule asked to keep.

    `Tape.record` fills in the fields, since an `__init__` would add a Python call to every op.
    """

    __slots__ = ("attrs", "inputs", "output", "rule", "saved", "tracked")

    rule: GradConfig
    # Each one's key, shape and dtype, and whether it leads back to a source.
    inputs: list[tuple[InputKey, Shape, str, bool]]
    attrs: Mapping[str, Any]
    # The serial numbers of the inputs that do.
    tracked: list[int]
    # Its serial number. Each of a list of outputs has a spec too, since it may get no gradient.
    output: int | list[tuple[int, TensorSpec]]
    # The inputs that the rule asked for, and then the outputs.
    saved: list[Tensor]


class Tape:
    """Records the calls that depend on its sources."""

    def __init__(self, watches: Callable[[Variable], bool] | None = None) -> None:
        self.entries: list[Entry] = []
        self.tracked: set[int] = set()
        # A variable that is assigned between two reads has a value for each.
        self.variable_values: dict[Variable, set[int]] = {}
        # The variable that each source was read from, if any, by the source's serial number.
        self.origins: dict[int, Variable] = {}
        self.escapes = Escapes()
        self._watches = watches

    def watch(self, source: Tensor) -> None:
        self.tracked.add(source._serial)

    def note_variable(self, variable: Variable, value: Tensor) -> None:
        if self._watches is not None and self._watches(variable):
            self.watch(value)
            self.variable_values.setdefault(variable, set()).add(value._serial)

    def note_read(self, tensor: Tensor, *, is_implicit: bool) -> None:
        if tensor._serial in self.tracked and tensor.dtype in _DIFFERENTIABLE:
            self.escapes.note_read(is_implicit=is_implicit)

    def note_assignment(self, variable: Variable, value: Tensor) -> None:
        # Statistics and states are assigned on purpose, and are not trainable.
        if value._serial in self.tracked and variable.trainable:
            self.escapes.note_assignment()

    def warn_of_escapes(self, op: str, *, lacks_gradient: bool) -> None:
        self.escapes.warn(op, lacks_gradient=lacks_gradient)

    def record(
        self,
        name: str,
        inputs: Mapping[InputKey, Tensor],
        attrs: Mapping[str, Any],
        result: Tensor | list[Tensor],
        rule: GradConfig | None = None,
    ) -> None:
        if self.escapes:
            self.escapes.note_call(inputs.values(), attrs, result)
        if rule is None:
            rule = rules.entries.get(name) or _missing_rule(name)
        if rule.grad_func is None:
            return
        sources, described, tracked, saved = self.tracked, [], [], []
        for key in inputs:
            x, input = inputs[key], key[0] if type(key) is tuple else key
            if is_tracked := x._serial in sources and input not in rule.constant_inputs:
                tracked.append(x._serial)
            if input in rule.inputs_to_save:
                saved.append(x)
            described.append((key, x._shape, x._dtype, is_tracked))
        if not tracked:
            return
        entry, flags = Entry(), rule.outputs_to_save
        entry.rule, entry.inputs, entry.attrs = rule, described, attrs
        entry.tracked, entry.saved = tracked, saved
        if type(result) is list:
            entry.output = [(y._serial, TensorSpec(y._shape, y._dtype)) for y in result]
            saved += compress(result, flags)
            sources.update([y._serial for y in result])
        else:
            y: Any = result
            entry.output = y._serial
            if flags and flags[0]:
                saved.append(y)
            sources.add(y._serial)
        self.entries.append(entry)

    def sources_since(self, start: int) -> set[int]:
        """Return the tracked tensors that the entries from `start` on read but did not make."""
        read, made = set[int](), set[int]()
        for entry in self.entries[start:]:
            read.update(entry.tracked)
            made.update([entry.output] if isinstance(entry.output, int) else dict(entry.output))
        return read - made

    def copy(self) -> Tape:
        twin = copy.copy(self)
        twin.entries = list(self.entries)
        return twin

    def backpropagate(self, seeds: Iterable[tuple[Tensor, Tensor]]) -> dict[int, Tensor]:
        """Given `(y, dy)` pairs, return the gradients of the sources reached, by serial number.

        This uses the tape up, so that each saved tensor is freed as soon as its rule has run.
        """
        gradients: dict[int, Tensor] = {}
        for y, dy in seeds:
            if self.escapes:
                self.escapes.note_use(y)
            _accumulate(gradients, y._serial, dy)
        outer = listeners.is_pulling_back
        try:
            listeners.is_pulling_back = True
            _pull_back(self.entries, gradients)
        finally:
            listeners.is_pulling_back = outer
        for dx in gradients.values():
            # A backend may have put off its last calls, which keeps their inputs alive.
            if isinstance(dx._data, Deferred):
                dx._array()
        return gradients


def filled_gradient(of: Tensor | TensorSpec, value: float) -> Tensor:
    """Return a gradient for `of` that is `value` everywhere."""
    attrs = {"shape": of.shape, "value": value, "dtype": float_dtype(of.dtype)}
    return run_kernel("Fill", {}, attrs)


def _missing_rule(name: str) -> GradConfig:
    """It is a fault only if a gradient comes this way."""

    def refuse(dy: Any, /, **arguments: Any) -> NoReturn:
        raise GradientError(
            f"kernel {name} has no gradient rule. Register one with tf.register_gradient, "
            "or wrap its input in tf.stop_gradient."
        )

    return GradConfig(name, refuse)


def _accumulate(gradients: dict[int, Tensor], serial: int, dx: Tensor) -> None:
    earlier = gradients.get(serial)
    gradients[serial] = dx if earlier is None else run_kernel("Add", {"a": earlier, "b": dx})


def _pull_back(entries: list[Entry], gradients: dict[int, Tensor]) -> None:
    """Turn the gradients of each call's outputs into those of its inputs, the last call first."""
    recipes = usable_recipes()
    while entries:
        entry = entries.pop()
        output: Any = entry.output
        rule = entry.rule
        if type(output) is not int:
            dxs = _through_several(entry, output, gradients)
        elif (dy := gradients.pop(output, None)) is None:
            continue
        elif recipes and (
            stock_rules.get(rule.kernel_name) is rule or type(rule) is CompositeConfig
        ):
            # Any other rule may hold tensors, or do something else each time.
            kind: Hashable = rule.kernel_name, dy._shape, tuple(entry.inputs)
            if entry.attrs:
                kind = kind, tuple(entry.attrs.items())
            dxs = recipes.run(kind, _apply_rule, entry, [dy, *entry.saved])
        else:
            dxs = _apply_rule(entry, [dy, *entry.saved])
        place = 0
        for dx in dxs:
            serial, place = entry.tracked[place], place + 1
            if dx is None:
                continue
            if serial in gradients:
                _accumulate(gradients, serial, dx)
            else:
                gradients[serial] = dx


def _through_several(
    entry: Entry, outputs: list[tuple[int, TensorSpec]], gradients: dict[int, Tensor]
) -> Iterable[Tensor | None]:
    """Return the tracked inputs' gradients, for a call with a list of outputs."""
    if gradients.keys().isdisjoint(dict(outputs)):
        return ()
    dys = [gradients.pop(serial, None) for serial, _ in outputs]
    if type(entry.rule) is BodyGradConfig:
        keys = (key for key, _, _, is_tracked in entry.inputs if is_tracked)
        wanted = dict(zip(keys, entry.tracked, strict=True))
        inputs = regroup_lists(_given_inputs(entry, iter(entry.saved)))
        return map(entry.rule.grad_func(dys, wanted, **inputs, **entry.attrs).get, wanted)
    pairs = zip(dys, outputs, strict=True)
    filled = [filled_gradient(spec, 0) if dy is None else dy for dy, (_, spec) in pairs]
    return _apply_rule(entry, [filled, *entry.saved])


def _apply_rule(entry: Entry, given: Sequence[Any]) -> Iterator[Tensor]:
    """Yield the gradient of each tracked input, given `dy` and then the saved tensors."""
    name, values = entry.rule.kernel_name, iter(given)
    dy = next(values)
    inputs = _given_inputs(entry, values)
    assert entry.rule.grad_func is not None
    thunks = entry.rule.grad_func(dy, *values, **regroup_lists(inputs), **entry.attrs)
    if type(thunks) is not dict and not isinstance(thunks, Mapping):
        raise GradientError(f"the gradient rule of {name} must return a dict of functions")
    flat = flatten_lists(thunks)
    for key, shape, dtype, is_tracked in entry.inputs:
        if is_tracked:
            if not callable(thunk := flat.get(key)):
                raise GradientError(f"the gradient rule of {name} gives no function for {key!r}")
            dx = thunk()
            fits = type(dx) is Tensor and dx._shape == shape and dx._dtype == dtype in FLOATS
            yield dx if fits else _conformed(name, key, dx, inputs[key])


def _given_inputs(entry: Entry, saved: Iterator[Tensor]) -> dict[InputKey, Tensor | TensorSpec]:
    """Return the inputs as a rule gets them: their values only if it asked for those."""
    names = entry.rule.inputs_to_save
    return {
        key: next(saved) if input_name(key) in names else TensorSpec(shape, dtype)
        for key, shape, dtype, _ in entry.inputs
    }


def _conformed(name: str, key: InputKey, dx: Any, x: Tensor | TensorSpec) -> Tensor:
    if not isinstance(dx, Tensor) or dx.shape != x.shape:
        got = f"shape {dx.shape}" if isinstance(dx, Tensor) else f"a {type(dx).__name__}"
        raise GradientError(
            f"the gradient of {name} for {key!r} must be a tensor of shape {x.shape}, "
            f"but its rule gave {got}"
        )
    dtype = float_dtype(x.dtype)
    if dx.dtype != dtype or isinstance(dx, Variable):
        return run_kernel("Cast", {"x": dx}, {"dtype": dtype})
    return dx
