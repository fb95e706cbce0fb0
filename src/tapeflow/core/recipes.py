"""Running a gradient rule on small tensors without the rule.

A built-in rule makes the same kernel calls whenever its shapes and attributes are the same, which
`jit` relies on too. Its ops and their checks take longer than those kernels do. So once it has run
a few times for such a call, it is traced, and from then on NumPy's kernels are called directly.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from numpy import asarray, ndarray

from tapeflow.core.backend import backends
from tapeflow.core.context import listeners, listening
from tapeflow.core.debug_mode import debugging
from tapeflow.core.dtypes import NUMPY_DTYPES, Array
from tapeflow.core.gradient_registry import rules
from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import regroup_lists
from tapeflow.core.kernel_registry import is_stock, kernels
from tapeflow.core.small_calls import float32_ufuncs, large_calls, positional_keys, quiet
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Trace

if TYPE_CHECKING:
    from tapeflow.core.tape import Entry

    # From an entry, `dy` and the saved tensors, to the tracked inputs' gradients.
    ApplyRule = Callable[[Entry, Tensor, list[Tensor]], Iterable[Tensor]]

# Tracing a rule takes about as long as so many of its runs.
RUNS_BEFORE_TRACING = 8
_MOST_KNOWN = 4096


# A function, and what picks its arguments from a list.
_Step = tuple[Callable[..., Array], Callable[[list[Any]], Sequence[Array]]]


class _Recipe:
    """It works on a list of arrays: `dy`, the saved tensors, constants, and each step's result."""

    def __init__(
        self, constants: list[Array], steps: list[_Step], results: list[tuple[int, str]]
    ) -> None:
        self.constants, self.steps = constants, steps
        # The place in the list and the dtype of each gradient.
        self.results = results

    def follow(self, arrays: list[Any]) -> None:
        arrays += self.constants
        for function, pick in self.steps:
            arrays.append(function(*pick(arrays)))


_DY_ITSELF = _Recipe([], [], [])


class Recipes:
    """For each kind of call: its recipe, or how often it has come, or None if it can have none."""

    def __init__(self, apply_rule: ApplyRule) -> None:
        self._apply_rule = apply_rule
        self._known: dict[Hashable, _Recipe | int | None] = {}

    def run(self, entry: Entry, dy: Tensor) -> Iterable[Tensor]:
        """Return the tracked inputs' gradients, by the recipe or else by the rule."""
        kind: Hashable = entry.rule.grad_func, dy._shape, tuple(entry.inputs)
        if entry.attrs:
            kind = kind, *entry.attrs.items()
        try:
            recipe = self._known[kind]
        except KeyError:
            recipe = 0
        except TypeError:
            # An attribute is a list.
            recipe = None
        if type(recipe) is not _Recipe:
            if isinstance(recipe, int) and _is_built_in(entry):
                self._count(kind, recipe, entry, dy)
            return self._apply_rule(entry, dy, entry.saved)
        if recipe is _DY_ITSELF:
            return (dy,)
        arrays = []
        for x in (dy, *entry.saved):
            arrays.append(data if type(data := x._data) is ndarray else x._array())
        quiet().run(recipe.follow, arrays)
        gradients = []
        for place, dtype in recipe.results:
            gradients.append(Tensor(arrays[place], dtype) if place else dy)
        return gradients

    def _count(self, kind: Hashable, runs: int, entry: Entry, dy: Tensor) -> None:
        if len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        is_due = runs >= RUNS_BEFORE_TRACING
        self._known[kind] = _traced(entry, dy, self._apply_rule) if is_due else runs + 1


def usable_recipes(apply_rule: ApplyRule) -> Recipes | None:
    """Return None if anybody listens to kernel calls, and so must see the rules' own."""
    if listeners.tapes or listeners.trace or listeners.recorder or debugging.is_on:
        return None
    if backends.active in backends.with_own_memory:
        return None
    return recipes_for(apply_rule, backends.active, kernels.version, rules.version)


@lru_cache(maxsize=4)
def recipes_for(apply_rule: ApplyRule, backend: str, *versions: int) -> Recipes:
    return Recipes(apply_rule)


def _is_built_in(entry: Entry) -> bool:
    rule = entry.rule
    module = getattr(rule.grad_func, "__module__", None) or ""
    return module.startswith("tapeflow.gradients.") and rule is rules.entries.get(rule.kernel_name)


def _traced(entry: Entry, dy: Tensor, apply_rule: ApplyRule) -> _Recipe | None:
    trace, given = Trace(strict=False), [dy, *entry.saved]
    if any(x.size >= large_calls.smallest for x in given):
        return None
    stand_ins = list(map(trace.add_argument, given))
    with listening((), trace):
        gradients = list(map(trace.value_of, apply_rule(entry, stand_ins[0], stand_ins[1:])))
    if trace.obstacle or trace.feeds or trace.reads or not all(map(_is_plain, trace.nodes)):
        return None
    if gradients == trace.arguments[:1]:
        return _DY_ITSELF
    used = (*gradients, *(x for node in trace.nodes for x in node.inputs.values()))
    constants = {x: x.constant._array() for x in used if x.constant is not None}
    values = [*trace.arguments, *constants, *(node.outputs[0] for node in trace.nodes)]
    arrays, steps = [*(x._array() for x in given), *constants.values()], []
    for node in trace.nodes:
        function, inputs = _by_position(node)
        pick = _picker([values.index(x) for x in inputs])
        if not node.outputs[0].shape:
            function = _as_array(function)
        steps.append((function, pick))
        arrays.append(quiet().run(function, *pick(arrays)))
        # The engine would convert any other.
        if arrays[-1].dtype != NUMPY_DTYPES[node.outputs[0].dtype]:
            return None
    return _Recipe([*constants.values()], steps, [(values.index(x), x.dtype) for x in gradients])


def _is_plain(node: Node) -> bool:
    """Whether the engine would only call the kernel's function, and get one array."""
    is_small = all(x.size < large_calls.smallest for x in node.inputs.values())
    gives_list = node.kernel.kernel_name in ("Unpack", "SplitV") or len(node.outputs) != 1
    return is_small and is_stock(node.kernel) and not gives_list


def _by_position(node: Node) -> tuple[Callable[..., Any], list[Value]]:
    """Return a function that makes the call, and the inputs in the order that it takes them."""
    function, inputs = node.kernel.kernel_func, node.inputs
    keys = positional_keys(function)
    if set(keys) != inputs.keys():

        def by_name(*arrays: Array) -> Any:
            return function(**regroup_lists(dict(zip(names, arrays, strict=True))), **attrs)

        names, attrs = list(inputs), node.attrs
        return by_name, list(inputs.values())
    ordered = [inputs[key] for key in keys]
    if node.attrs:
        return partial(function, **node.attrs), ordered
    is_float32 = all(x.dtype == "float32" for x in ordered)
    return float32_ufuncs.get(function, function) if is_float32 else function, ordered


def _as_array(function: Callable[..., Any]) -> Callable[..., Array]:
    """NumPy gives a scalar in place of an array with no axes."""
    return lambda *arrays: asarray(function(*arrays))


def _picker(places: list[int]) -> Callable[[list[Any]], Sequence[Array]]:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
