"""Running a gradient rule or a composite op without its Python.

Such a function makes the same kernel calls whenever its shapes and attributes are the same, which
`jit` relies on too. Its ops and their checks take longer than small kernels do, so it is traced
once. On small tensors NumPy's kernels are then called directly. On large ones it is one formula.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from numpy import asarray, ndarray

from tapeflow.core.backend import backends
from tapeflow.core.context import listeners, listening
from tapeflow.core.debug_mode import debugging
from tapeflow.core.dtypes import NUMPY_DTYPES, Array
from tapeflow.core.gradient_registry import rules
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import regroup_lists
from tapeflow.core.kernel_registry import is_stock, kernels
from tapeflow.core.small_calls import Recipe, float32_ufuncs, large_calls, positional_keys, quiet
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Trace

Function = Callable[[Sequence[Tensor]], Iterable[Tensor]]
# A function, and what picks its arguments from a list.
_Step = tuple[Callable[..., Array], Callable[[list[Any]], Sequence[Array]]]

# Tracing a function takes about as long as so many of its runs on small tensors.
RUNS_BEFORE_TRACING = 8
_MOST_KNOWN = 4096


class Recipes:
    """For each kind of call: its recipe, or how often it has come, or None if it can have none."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Recipe | int | None] = {}

    def run(
        self, kind: Hashable, function: Callable[..., Any], subject: Any, given: list[Tensor]
    ) -> Iterable[Tensor]:
        """Return `function(subject, given)`, whose calls must be the same for one `kind`."""
        try:
            recipe = self._known[kind]
        except KeyError:
            recipe = 0
        except TypeError:
            # An attribute is a list.
            recipe = None
        if type(recipe) is int:
            recipe = self._count(kind, recipe, partial(function, subject), given)
        return (recipe and quiet().run(recipe, given)) or function(subject, given)  # type: ignore[arg-type]

    def _count(
        self, kind: Hashable, runs: int, function: Function, given: list[Tensor]
    ) -> Recipe | None:
        if len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        if max(x.size for x in given) >= large_calls.smallest:
            if listeners.is_one_off:
                return None
            # At once, as fusion may change the order of a sum, and so its last digit.
            recipe = large_calls.trace(function, given)
        elif runs < RUNS_BEFORE_TRACING:
            self._known[kind] = runs + 1
            return None
        else:
            recipe = _small_recipe(function, given)
        self._known[kind] = recipe
        return recipe


def usable_recipes() -> Recipes | None:
    """Return None if anybody listens to kernel calls, and so must see the functions' own."""
    if listeners.tapes or listeners.trace or listeners.recorder or debugging.is_on:
        return None
    if backends.active in backends.with_own_memory:
        return None
    return recipes_for(backends.active, kernels.version, rules.version)


@lru_cache(maxsize=4)
def recipes_for(backend: str, *versions: int) -> Recipes:
    return Recipes()


def graph_of(function: Function, given: list[Tensor], trace: Trace) -> Graph | None:
    """Return the function's calls, unless it reads values, variables or random numbers."""
    stand_ins = list(map(trace.add_argument, given))
    with listening((), trace):
        outputs = list(map(trace.value_of, function(stand_ins)))
    if trace.obstacle or trace.feeds or trace.reads:
        return None
    return Graph(trace.arguments, [], trace.nodes, outputs).pruned()


class _Steps:
    """They work on a list of arrays: the given ones, constants, and each step's result."""

    def __init__(
        self, constants: list[Array], steps: list[_Step], results: list[tuple[int, str]]
    ) -> None:
        self.constants, self.steps = constants, steps
        # The place in the list and the dtype of each result.
        self.results = results

    def follow(self, given: list[Tensor]) -> list[Tensor]:
        arrays, results = [], []
        for x in given:
            arrays.append(data if type(data := x._data) is ndarray else x._array())
        arrays += self.constants
        for function, pick in self.steps:
            arrays.append(function(*pick(arrays)))
        for place, dtype in self.results:
            results.append(Tensor(arrays[place], dtype))
        return results


def _small_recipe(function: Function, given: list[Tensor]) -> Recipe | None:
    graph = graph_of(function, given, Trace(strict=False))
    if graph is None or not all(map(_is_plain, graph.nodes)):
        return None
    if graph.outputs == graph.inputs[:1]:
        return itemgetter(slice(1))
    used = (*graph.outputs, *(x for node in graph.nodes for x in node.inputs.values()))
    constants = {x: x.constant._array() for x in used if x.constant is not None}
    values = [*graph.inputs, *constants, *(node.outputs[0] for node in graph.nodes)]
    arrays, steps = [*(x._array() for x in given), *constants.values()], []
    for node in graph.nodes:
        call, inputs = _by_position(node)
        pick = _picker([values.index(x) for x in inputs])
        if not node.outputs[0].shape:
            call = _as_array(call)
        steps.append((call, pick))
        arrays.append(quiet().run(call, *pick(arrays)))
        # The engine would convert any other.
        if arrays[-1].dtype != NUMPY_DTYPES[node.outputs[0].dtype]:
            return None
    results = [(values.index(y), y.dtype) for y in graph.outputs]
    return _Steps([*constants.values()], steps, results).follow


def _is_plain(node: Node) -> bool:
    """Whether the engine would only call the kernel's function, and get one array."""
    is_small = not large_calls.is_large(node.kernel.kernel_name, node.inputs.values())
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
