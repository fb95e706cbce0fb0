"""Finding the selections that rewrite a small part of a variable, and lowering them as patches.

`x.at[key].set(values)` is `where(mask, values, x)`, with the values gathered to their places and a
mask that is the same along most axes. That is a pass over all of `x`. A patch passes over the mask.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from tapeflow.backends.native.codegen.patching import Axis, PatchKernel
from tapeflow.backends.native.lowering.routines import run_routine
from tapeflow.backends.native.schedule import CpuSchedule
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.lowering.index_checks import checked_indices
from tapeflow.compiler.fusion.rules import NUMERIC
from tapeflow.compiler.fusion.views import Buffer, merged_axes
from tapeflow.core.dtypes import INT32_MAX, Shape
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.varying import varies

# The mask and the values must each be this many times smaller than the variable.
_LEAST_SAVING = 4
# The kernels that give one input again, whole or with a part changed, and that input's name.
_BASES = {"Reshape": "x", "TensorScatterUpdate": "tensor", "Select": "e"}


def with_patches(graph: Graph) -> Graph:
    """Return the graph with patches on the ways from variables' old values to their new ones."""
    if not graph.updates:
        return graph
    producers = graph.producers()
    patches: dict[Node, Node] = {}
    for output, given in graph.updates.items():
        value, found = graph.outputs[output], {}
        while (node := producers.get(value)) is not None and node.op in _BASES:
            if node.op == "Select" and (patched := _as_patch(node, producers)) is not None:
                found[node] = patched
            value = node.inputs[_BASES[node.op]]
        if value is graph.inputs[given]:
            patches |= found
    if not patches:
        return graph
    return replace(graph, nodes=[patches.get(node, node) for node in graph.nodes]).pruned()


def _as_patch(select: Node, producers: Mapping[Value, Node]) -> Node | None:
    (out,), (mask, values, base) = select.outputs, map(select.inputs.get, ("condition", "t", "e"))
    assert mask and values and base
    node = producers.get(values)
    adds = node is not None and node.op == "Add" and node.inputs["a"] is base
    values = node.inputs["b"] if node and adds else values
    sources: dict[int, Value] = {}
    while (node := producers.get(values)) and (axis := _spread_axis(node, out)) is not None:
        if axis in sources:
            break
        sources[axis], values = node.inputs["indices"], node.inputs["x"]
    # A patch's strides are part of its code.
    if varies(*values.shape):
        return None
    places = _places(out.shape, mask.shape, list(sources))
    is_small = max(math.prod(places), values.size) * _LEAST_SAVING <= out.size <= INT32_MAX
    is_plain = base.shape == out.shape and base.dtype == values.dtype == out.dtype in NUMERIC
    if not (is_small and is_plain and values.size):
        return None
    inputs: dict[InputKey, Value] = {"base": base, "mask": mask, "values": values}
    inputs |= {("sources", place): indices for place, indices in enumerate(sources.values())}
    return Node(PATCH, inputs, {"axes": tuple(sources), "adds": adds}, select.outputs)


def _spread_axis(node: Node, out: Value) -> int | None:
    """Return the axis along which a gather spreads values over all of `out`, if it does."""
    if node.op != "GatherV2" or node.attrs.get("batch_dims"):
        return None
    indices, rank = node.inputs["indices"], len(out.shape)
    axis = (node.attrs.get("axis") or 0) % rank
    spreads = indices.shape == (out.shape[axis],) and len(node.inputs["x"].shape) == rank
    return axis if spreads and indices.dtype == "int32" else None


def _places(shape: Shape, mask: Shape, gathered: Sequence[int]) -> Shape:
    """Return `shape` with 1 for each axis along which neither the mask nor a gather decides."""
    padded = (1,) * (len(shape) - len(mask)) + mask
    return tuple(size if axis in gathered else padded[axis] for axis, size in enumerate(shape))


def patch(
    schedule: CpuSchedule,
    base: Expression,
    mask: Expression,
    values: Expression,
    sources: Sequence[Expression] = (),
    *,
    axes: Sequence[int],
    adds: bool,
) -> Expression:
    """Lower `where(mask, new, base)`, where `new` is `values` gathered along `axes`."""
    shape, places = base.shape, _places(base.shape, mask.shape, axes)
    # A copy, since the values may be another part of `base`.
    new = schedule.copy(values)
    strides = [0] * (len(shape) - len(new.shape)) + list(new.strides)
    is_taken = schedule.broadcast(mask.cast("bool"), places)
    offsets = is_taken.cast("int32").like(0)
    for axis, indices in zip(axes, sources, strict=True):
        inside = checked_indices(schedule, indices, new.shape[axis], "gather: index")
        along = schedule.reshaped(inside, (shape[axis], *[1] * (len(shape) - axis - 1)))
        offsets, strides[axis] = offsets + schedule.broadcast(along, places) * strides[axis], 0
    both = [Buffer(shape, base.dtype).whole().strides, strides]
    within = [size // count for size, count in zip(shape, places, strict=True)]
    walks = (
        tuple(Axis(size, *steps) for size, steps in merged_axes(sizes, both))
        for sizes in (places, within)
    )
    inputs = base, is_taken.select(offsets, -1), load(new)
    kernel = PatchKernel(base.dtype, adds, *walks)
    patched = run_routine(schedule, kernel, inputs, (), math.prod(shape), base.dtype)
    return schedule.reshaped(patched, shape)


def _never_called(**inputs: object) -> NoReturn:
    raise AssertionError("a patch is only ever lowered")


PATCH = KernelConfig("Patch", "native", _never_called)
