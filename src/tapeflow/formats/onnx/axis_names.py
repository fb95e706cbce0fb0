"""Names for the free axes of a graph's inputs and outputs."""

from collections.abc import Sequence
from typing import TypeAlias

from tapeflow.formats.export.probing import Traces

NamedShape: TypeAlias = list[int | str]

# By rank, for the axes between the batch and the channels.
_INNER_AXES = {3: ["length"], 4: ["height", "width"], 5: ["depth", "height", "width"]}


def named_shapes(traces: Traces, names: Sequence[str]) -> list[NamedShape]:
    """Return the shapes of the inputs and then the outputs, which have these `names`.

    Axes that were equal in every call share a name.
    """
    calls = [[*x.inputs, *x.outputs.values()] for x in (*traces.alike, *traces.unseen)]
    known: dict[tuple[int, ...], str] = {}
    shapes: list[NamedShape] = []
    for index, (owner, tensors) in enumerate(zip(names, zip(*calls, strict=True), strict=True)):
        rank = tensors[0].ndim
        axes = list(zip(*(x.shape for x in tensors if x.ndim == rank), strict=True))
        is_free = [len(set(sizes)) > 1 for sizes in axes]
        for axis, sizes in enumerate(axes):
            if is_free[axis] and sizes not in known:
                name = _role(axis, is_free)
                if index >= len(traces.specs) or name in known.values():
                    name = f"{owner}_{name}"
                while name in known.values():
                    name += "_"
                known[sizes] = name
        shapes.append([known.get(sizes, sizes[0]) for sizes in axes])
    return shapes


def _role(axis: int, is_free: list[bool]) -> str:
    rank = len(is_free)
    if axis == 0:
        return "batch"
    if rank == 2:
        return "length"
    inner = _INNER_AXES.get(rank)
    if inner and not is_free[-1]:
        return inner[axis - 1]
    return inner[axis - 2] if inner and not is_free[1] else f"axis_{axis}"
