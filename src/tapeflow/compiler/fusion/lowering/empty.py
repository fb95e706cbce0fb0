"""Kernels on empty tensors, such as a cache that holds nothing yet. They need no code."""

import math
from collections.abc import Mapping

from tapeflow.compiler.fusion.expressions import Expression, constant
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Node
from tapeflow.core.inputs import InputKey, regroup_lists

# What fills each kernel's result when it has nothing to work on.
_OF_NOTHING = {
    **dict.fromkeys(("Sum", "Any", "BatchMatMul", "SearchSorted", "FrameGrad"), 0),
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), 0),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv2DBackpropFilter"), 0),
    **dict.fromkeys(("ScatterNd", "UnsortedSegmentSum", "Bincount", "DenseBincount"), 0),
    **dict.fromkeys(("NonMaxSuppressionV4", "NonMaxSuppressionV5"), 0),
    **dict.fromkeys(("Prod", "All"), 1),
    "Mean": math.nan,
}
# While one of these has values, there is work to do.
_SOURCES = ("x", "updates")


def lower_empty(
    schedule: Schedule, node: Node, inputs: Mapping[InputKey, Expression]
) -> list[Expression] | None:
    """Return a call's results, if an empty tensor settles them."""
    values = (*node.inputs.values(), *node.outputs)
    if node.op is None or any(x.dtype not in schedule.rules.dtypes for x in values):
        return None
    if node.op == "Scan" and node.attrs.get("length") == 0:
        carries = regroup_lists(inputs).get("carries", [])
        return [*carries, *(constant(0, y.dtype, y.shape) for y in node.outputs[len(carries) :])]
    if node.bodies or all(x.size for x in values):
        return None
    if not any(y.size for y in node.outputs):
        filler = 0.0
    elif any(x.size for key, x in node.inputs.items() if key in _SOURCES):
        return None
    elif node.op == "TensorScatterUpdate":
        return [inputs["tensor"].cast(node.outputs[0].dtype)]
    elif node.op == "GatherNd" and node.inputs["params"].size:
        return [schedule.broadcast(inputs["params"], node.outputs[0].shape)]
    elif node.op == "PadV2":
        filler = node.attrs.get("constant_value") or 0
    elif node.op in _OF_NOTHING:
        filler = _OF_NOTHING[node.op]
    else:
        return None
    return [constant(filler, y.dtype, y.shape) for y in node.outputs]
