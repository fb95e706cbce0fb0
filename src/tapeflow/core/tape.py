"""The record of kernel calls that reverse-mode differentiation walks backwards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from tapeflow.core.context import listeners
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import FLOATS, float_dtype
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import GradientError
from tapeflow.core.escapes import Escapes
from tapeflow.core.gradient_registry import BodyGradConfig, GradConfig, rules
from tapeflow.core.inputs import InputKey, flatten_lists, regroup_lists
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.core.variable import Variable

# Makes a named tuple in a third of the time that calling its class takes.
_new = tuple.__new__
_DIFFERENTIABLE = {*FLOATS, "complex64"}
_NOTHING_NEEDED = GradConfig("", None)


class Entry:
    """One call, with only what its rule asked to keep.

    `Tape.record` fills in the fields, since an `__init__` would add a Python call to every op.
    """

    __slots__ = ("attrs", "inputs", "output", "rule", "saved", "takes_list", "tracked")

    rule: GradConfig
    inputs: dict[Any, Tensor | TensorSpec]
    takes_list: bool
    attrs: Mapping[str, Any]
    # The inputs that lead back to a source, with their serial numbers.
    tracked: list[tuple[InputKey, int]]
    # Its serial number. Each of a list of outputs has a spec too, since it may get no gradient.
    output: int | list[tuple[int, TensorSpec]]
    # The outputs that the rule asked for.
    saved: Sequence[Tensor]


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
            rule = rules.entries.get(name)
        if rule is not None and rule.grad_func is None:
            return
        needs = _NOTHING_NEEDED if rule is None else rule
        to_save, constant = needs.inputs_to_save, needs.constant_inputs
        sources, takes_list = self.tracked, False
        kept: dict[InputKey, Tensor | TensorSpec] = {}
        tracked = []
        for key in inputs:
            x, input = inputs[key], key
            if type(key) is tuple:
                input, takes_list = key[0], True
            kept[key] = x if input in to_save else _new(TensorSpec, (x._shape, x._dtype))
            if x._serial in sources and input not in constant:
                tracked.append((key, x._serial))
        if not tracked:
            return
        entry, flags = Entry(), needs.outputs_to_save
        # A missing rule is a fault only if a gradient comes this way.
        entry.rule = GradConfig(name, None) if rule is None else rule
        entry.inputs, entry.takes_list = kept, takes_list
        entry.attrs, entry.tracked = attrs, tracked
        if type(result) is list:
            entry.output = [(y._serial, TensorSpec(y._shape, y._dtype)) for y in result]
            entry.saved = list(compress(result, flags))
            sources.update([y._serial for y in result])
        else:
            y: Any = result
            entry.output, entry.saved = y._serial, (y,) if flags and flags[0] else ()
            sources.add(y._serial)
        self.entries.append(entry)

    def sources_since(self, start: int) -> set[int]:
        """Return the tracked tensors that the entries from `start` on read but did not make."""
        read, made = set[int](), set[int]()
        for entry in self.entries[start:]:
            read.update(serial for _, serial in entry.tracked)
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


def _accumulate(gradients: dict[int, Tensor], serial: int, dx: Tensor) -> None:
    earlier = gradients.get(serial)
    gradients[serial] = dx if earlier is None else run_kernel("Add", {"a": earlier, "b": dx})


def _pull_back(entries: list[Entry], gradients: dict[int, Tensor]) -> None:
    """Turn the gradients of each call's outputs into those of its inputs, the last call first."""
    while entries:
        entry = entries.pop()
        output: Any = entry.output
        if type(output) is int:
            dy: Any = gradients.pop(output, None)
        elif type(entry.rule) is BodyGradConfig:
            _pull_back_through_body(entry, entry.rule, gradients)
            continue
        else:
            dy = _pop_all(gradients, output)
        if dy is None:
            continue
        name, grad_func, inputs = entry.rule.kernel_name, entry.rule.grad_func, entry.inputs
        if grad_func is None:
            raise GradientError(
                f"kernel {name} has no gradient rule. Register one with tf.register_gradient, "
                "or wrap its input in tf.stop_gradient."
            )
        if entry.takes_list or entry.attrs:
            thunks: Any = grad_func(dy, *entry.saved, **regroup_lists(inputs), **entry.attrs)
        elif entry.saved:
            thunks = grad_func(dy, *entry.saved, **inputs)
        else:
            thunks = grad_func(dy, **inputs)
        if entry.takes_list or type(thunks) is not dict:
            if not isinstance(thunks, Mapping):
                raise GradientError(f"the gradient rule of {name} must return a dict of functions")
            thunks = flatten_lists(thunks)
        for key, serial in entry.tracked:
            x, thunk = inputs[key], thunks.get(key)
            if not callable(thunk):
                raise GradientError(f"the gradient rule of {name} gives no function for {key!r}")
            dx = thunk()
            if not (type(dx) is Tensor and dx._shape == x.shape and dx._dtype == x.dtype in FLOATS):
                dx = _conformed(name, key, dx, x)
            if serial in gradients:
                _accumulate(gradients, serial, dx)
            else:
                gradients[serial] = dx


def _pull_back_through_body(
    entry: Entry, rule: BodyGradConfig, gradients: dict[int, Tensor]
) -> None:
    assert isinstance(entry.output, list)
    dys, wanted = [gradients.pop(serial, None) for serial, _ in entry.output], dict(entry.tracked)
    if any(dy is not None for dy in dys):
        found = rule.grad_func(dys, wanted, **regroup_lists(entry.inputs), **entry.attrs)
        for key, serial in entry.tracked:
            if key in found:
                _accumulate(gradients, serial, found[key])


def _pop_all(
    gradients: dict[int, Tensor], outputs: list[tuple[int, TensorSpec]]
) -> list[Tensor] | None:
    if gradients.keys().isdisjoint(dict(outputs)):
        return None
    return [
        gradients.pop(serial) if serial in gradients else filled_gradient(spec, 0)
        for serial, spec in outputs
    ]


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
