"""Running an image whose numbers are formulas of its inputs' sizes.

Its code takes those numbers as arguments. So a new shape needs no lowering, no code and no packing,
only the values of the formulas.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.image import HostStep, StepTable, compile_graph
from tapeflow.backends.native.program import LoadedImage
from tapeflow.backends.native.threads import get_num_threads
from tapeflow.core.context import listeners
from tapeflow.core.graph import Graph, Runner
from tapeflow.core.overwriting import Assignment
from tapeflow.core.sizes import FreeSizeError, Symbolic
from tapeflow.core.tensor import Tensor
from tapeflow.core.varying import Formulas, Point, Varying, substituted, typical, varies

# One of MiniLM's shapes takes 30 kB, and loading it again 2 ms.
_MOST_SHAPES = 128


class GeneralProgram:
    """An `Executable` for a graph whose shapes vary. Each symbol is the size of some input."""

    def __init__(self, graph: Graph, formulas: Formulas) -> None:
        image, self._user_kernels = compile_graph(graph, current_target(), get_num_threads())
        constants = [slot for slot in image.slots.values() if slot.constant is not None]
        # Code and packed weights are made once, so no size may be part of them.
        substituted((image.kernels, constants), _refuse)
        places = {
            size.terms: (position, axis)
            for position, x in enumerate(graph.inputs)
            for axis, size in enumerate[object](x.shape)
            if isinstance(size, Varying)
        }
        self._formulas = formulas
        self._places = [places[symbol.terms] for symbol in self._formulas.symbols]
        self._image = image
        self._slots = {n: slot for n, slot in image.slots.items() if varies(*slot.shape)}
        self._works = [
            _Table(work).at if isinstance(work, StepTable) else functools.partial(_host_step, work)
            for work, *_ in image.calls
        ]
        self._example = self._loaded(Point(formulas, list(map(typical, formulas.symbols))), None)

    def __call__(self, weights: Sequence[Tensor]) -> Runner:
        constants = self._example.constants(weights)

        @functools.lru_cache(_MOST_SHAPES)
        def runner_for(*sizes: int, is_profiled: bool) -> Callable[..., list[Tensor]]:
            point = Point(self._formulas, sizes)
            if not point.passes_guards():
                raise ValueError(f"a plan does not hold for the sizes {sizes}")
            return self._loaded(point, self._example).runner(constants)

        def run(inputs: Sequence[Tensor], assignment: Assignment | None = None) -> list[Tensor]:
            sizes = [inputs[position]._shape[axis] for position, axis in self._places]
            return runner_for(*sizes, is_profiled=listeners.recorder is not None)(
                inputs, assignment
            )

        return run

    def _loaded(self, point: Point, like: LoadedImage | None) -> LoadedImage:
        image = self._image
        calls = zip(image.calls, self._works, strict=True)
        image = image._replace(
            arena_bytes=point(image.arena_bytes),
            slots=image.slots | substituted(self._slots, point),
            calls=[call._replace(work=work_at(point)) for call, work_at in calls],
        )
        return LoadedImage(image, self._user_kernels, like=like)


class _Table:
    """A step table, with the places of its formulas. Most of those stand in many places."""

    def __init__(self, table: StepTable) -> None:
        self._table, words = table, table.words.tolist()
        self._places = np.flatnonzero([varies(word) for word in words])
        # By identity, as comparing two that differ would leave a guard.
        distinct = {id(word): word for word in table.words[self._places]}
        numbers = {key: number for number, key in enumerate(distinct)}
        self._formulas = list(distinct.values())
        self._choices = np.array([numbers[id(word)] for word in table.words[self._places]], int)
        self._words = np.array(list(map(typical, words)), np.int64)

    def at(self, point: Point) -> StepTable:
        table, words = self._table, self._words.copy()
        words[self._places] = np.array(list(map(point, self._formulas)), np.int64)[self._choices]
        return table._replace(
            words=words,
            is_parallel=bool(point(table.is_parallel)),
            profiles={} if listeners.recorder is None else substituted(table.profiles, point),
            pauses={word: _host_step(step, point) for word, step in table.pauses.items()},
        )


def _refuse(size: Symbolic) -> NoReturn:
    raise FreeSizeError(size)


def _host_step(step: HostStep, point: Point) -> HostStep:
    if any(isinstance(attr, Graph) for attr in step.attrs.values()):
        raise FreeSizeError("a size in a loop that runs kernel by kernel")
    attrs = {k: point.filled_in(x) if type(x) is str else x for k, x in step.attrs.items()}
    return step._replace(attrs=substituted(attrs, point))
