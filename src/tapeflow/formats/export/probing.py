"""Finding out at which sizes a function runs, and tracing it at enough of them.

Free axes that must be equal form a group. Each group is varied alone, so that a large size stays
cheap, and then all are varied together.
"""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tapeflow.formats.export.recording import Function, Recording, record
from tapeflow.formats.export.refusal import ExportError, FreeSizeError
from tapeflow.formats.export.specs import Axis, InputSpec, Sizes, describe_axis, free_axes

_Group: TypeAlias = tuple[Axis, ...]

# The batch, and every other axis. Powers of two suit networks that halve and double their images.
_STARTS = ((2, 32), (2, 8), (2, 64), (2, 128), (2, 256), (2, 4), (2, 2))
# Strides shrink small sizes all to the same result, which would pass for a fixed one.
_LARGE_SIZES = (255, 256, 131, 128, 67, 64, 19)
# Beyond the fewest traces, none is made whose largest tensor would hold more values than this.
_MOST_VALUES = 2**22
# Two points fit any line.
_FEWEST_SIZES = 3
_MOST_SUBSETS = 20


class Traces(NamedTuple):
    """`alike` run the same kernels, and define the graph. `unseen` are for checking it."""

    specs: list[InputSpec]
    alike: list[Recording]
    unseen: list[Recording]


def trace_at_several_sizes(fn: Function, specs: Sequence[InputSpec]) -> Traces:
    return _Prober(fn, list(specs)).run()


def _refuse_branches(traced: Sequence[Recording]) -> None:
    for choices in zip(*(x.branches for x in traced), strict=False):
        if len(set(choices)) > 1:
            raise FreeSizeError(
                f"the layer {choices[0][0]!r} takes other steps for other sizes of image, so the "
                "model's input needs a fixed height and width"
            )


class _Prober:
    def __init__(self, fn: Function, specs: list[InputSpec]) -> None:
        self._fn, self._specs, self._axes = fn, specs, free_axes(specs)
        self._tried: dict[tuple[int, ...], Recording | None] = {}
        self._failure: Exception | None = None
        examples = {axis: specs[axis.input].example for axis in self._axes}
        self._given = {a: x.shape[a.axis] for a, x in examples.items() if x is not None}

    def run(self) -> Traces:
        first = self._base = self._first()
        # Inputs of size 1 broadcast, which would hide that they belong together.
        doubled = {axis: 2 for axis, size in self._given.items() if size == 1}
        self._base = self._at(doubled) or first
        varied = {group: self._vary(group) for group in self._groups()}
        stuck = [axis for group, found in varied.items() if not found for axis in group]
        if stuck:
            return trace_at_several_sizes(self._fn, self._with_fixed(stuck))
        together = self._at(
            {axis: found[0].sizes[axis] for g, found in varied.items() for axis in g}
        )
        traced = [self._base, *itertools.chain(*varied.values()), together or self._base]
        _refuse_branches(traced)
        alike = self._most_alike(list(dict.fromkeys(traced)), list(varied))
        unseen = [first, *traced, *self._trials(varied)]
        # With no free size, a second call still shows whether the function repeats itself.
        others = [x for x in dict.fromkeys(unseen) if x is not None and x not in alike]
        return Traces(self._specs, alike, others or [record(self._fn, self._specs, first.sizes)])

    def _first(self) -> Recording:
        failures = []
        starts = {
            tuple(self._given.get(axis, other if axis.axis else batch) for axis in self._axes): None
            for batch, other in _STARTS
        }
        for start in starts:
            sizes = dict(zip(self._axes, start, strict=True))
            if recording := self._attempt(sizes):
                return recording
            failures.append(self._failure)
        assert failures[0] is not None
        if len(self._given) < len(self._axes):
            tried = ", ".join(map(str, starts))
            failures[0].add_note(f"export: the function failed at each of the free sizes {tried}")
        raise failures[0]

    def _attempt(self, sizes: Sizes) -> Recording | None:
        key = tuple(sizes[axis] for axis in self._axes)
        if key not in self._tried:
            try:
                with warnings.catch_warnings():
                    if self._tried:
                        warnings.simplefilter("ignore")
                    self._tried[key] = record(self._fn, self._specs, sizes)
            except ExportError:
                raise
            except Exception as error:
                # A function may object to a size with any kind of exception.
                self._tried[key], self._failure = None, error
        return self._tried[key]

    def _at(self, changes: Sizes) -> Recording | None:
        return self._attempt({**self._base.sizes, **changes})

    def _groups(self) -> Iterator[_Group]:
        """Split the axes of equal size into the smallest sets that can change alone."""
        sizes = self._base.sizes
        for size in dict.fromkeys(sizes.values()):
            left = [axis for axis in self._axes if sizes[axis] == size]
            count = 1
            while count < len(left) and (
                count == 1 or math.comb(len(left), count) <= _MOST_SUBSETS
            ):
                subsets = itertools.combinations(left, count)
                found = next((group for group in subsets if self._can_change(group, size)), None)
                if found is None:
                    count += 1
                else:
                    yield found
                    left = [axis for axis in left if axis not in found]
            yield tuple(left)

    def _can_change(self, group: _Group, size: int) -> bool:
        others = (size + 1, size * 2, size - 1)
        return any(self._at(dict.fromkeys(group, other)) for other in others if other > 1)

    def _vary(self, group: _Group) -> list[Recording]:
        """Return traces at other sizes of `group`, or none if the function allows too few."""
        n, found = self._base.sizes[group[0]], list[Recording]()
        # First each remainder by 2, 3 and 4, then what keeps some or all of n's factors.
        nearby = (n + 1, n + 2, n + 3, n + 7, n - 1, n - 2, n - 3, n + n // 4, n + n // 2)
        for size in dict.fromkeys((*nearby, 2 * n, 3 * n, 5 * n)):
            is_wanted = len(found) < (4 if self._is_cheap(group, size) else _FEWEST_SIZES - 1)
            if size > 1 and size != n and is_wanted and (x := self._at(dict.fromkeys(group, size))):
                found.append(x)
        if len(found) < _FEWEST_SIZES - 1:
            return []
        large = [size for size in (*_LARGE_SIZES, 3 * n - 1, 3 * n) if size > 2 * n]
        large = [size for size in large if self._is_cheap(group, size)]
        if group[0].axis:
            large += [2 * n - 1, 2 * n]
        traces = filter(None, (self._at(dict.fromkeys(group, size)) for size in large))
        return list(dict.fromkeys([*found, *itertools.islice(traces, 2 if group[0].axis else 1)]))

    def _is_cheap(self, group: _Group, size: int) -> bool:
        # Height and width in one group grow the image twice over.
        power = max(Counter(axis.input for axis in group).values())
        growth: float = (size / self._base.sizes[group[0]]) ** power
        # An inner axis matters most: a network's strides act on those.
        return self._base.peak * growth <= _MOST_VALUES * (4 if group[0].axis else 1)

    def _with_fixed(self, stuck: list[Axis]) -> list[InputSpec]:
        if declared := [axis for axis in stuck if axis not in self._given]:
            raise FreeSizeError(
                f"{self._named(declared)} is free, but the function ran at hardly any size but "
                f"{self._base.sizes[declared[0]]}. Give it a size. One failure was: {self._failure}"
            )
        inputs = {axis.input for axis in stuck}
        return [spec.fixed() if i in inputs else spec for i, spec in enumerate(self._specs)]

    def _most_alike(self, traced: list[Recording], groups: list[_Group]) -> list[Recording]:
        """Leave out the odd trace in which sizes happened to be equal, and a step was skipped."""
        [(outline, _)] = Counter(x.outline for x in traced).most_common(1)
        alike = [x for x in traced if x.outline == outline]
        for group in groups:
            if len({x.sizes[group[0]] for x in alike}) < _FEWEST_SIZES:
                counts = {x.sizes[group[0]]: len(x.graph.nodes) for x in traced[::-1]}
                seen = ", ".join(f"{counts[size]} at size {size}" for size in sorted(counts)[:3])
                raise FreeSizeError(
                    f"the function runs different kernels for different sizes of "
                    f"{self._named(group)} ({seen}), as a loop or a recurrent layer over that axis "
                    "does. Give it a fixed size, and the loop is unrolled."
                )
        return alike

    def _trials(self, varied: dict[_Group, list[Recording]]) -> Iterator[Recording | None]:
        """Try the smallest sizes, where broadcasting and clipping set in, and a new mixture."""
        mixture: dict[Axis, int] = {}
        for group, found in varied.items():
            yield self._at(dict.fromkeys(group, 1)) or self._at(dict.fromkeys(group, 5))
            n, traced = self._base.sizes[group[0]], {x.sizes[group[0]] for x in found}
            steps = sorted(abs(size - n) for size in traced)
            fresh = (n + steps[0] * count for count in itertools.count(len(mixture) + 1))
            mixture.update(dict.fromkeys(group, next(s for s in fresh if s not in traced)))
        yield self._at(mixture)

    def _named(self, axes: Sequence[Axis]) -> str:
        return " and ".join(describe_axis(self._specs, axis) for axis in axes)
