"""The limit on the size of a tensor, which is checked before its memory is taken."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tapeflow.core.errors import ShapeError

# 16 GiB of float32.
MOST_VALUES = 2**32
# No other kernel's result has more values than the product of its inputs' numbers of values. So the
# engine clears most calls with a multiplication for each input, and checks only the rest.
UNBOUNDED_KERNELS = frozenset(
    (
        *("Fill", "Range", "LinSpace", "OneHot", "Diag", "BroadcastTo", "Tile", "Multinomial"),
        *("RandomUniform", "RandomStandardNormal", "TruncatedNormal", "RandomGamma"),
        *("PadV2", "MirrorPad", "SpaceToBatchND", "Frame", "FrameGrad", "IRFFT", "Draw"),
        *("ScatterNd", "SparseToDense", "UnsortedSegmentSum", "Bincount", "DenseBincount"),
        *("ResizeBilinear", "ResizeNearestNeighbor", "CropAndResize", "Transform"),
        *("Conv2D", "Conv3D", "DepthwiseConv2dNative", "FusedConv2D", "FusedDepthwiseConv2D"),
        *("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"),
        *("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"),
        *("MaxPool", "MaxPool3D", "MaxPoolWithArgmax", "AvgPool", "AvgPool3D", "Dilation2D"),
        *("NonMaxSuppressionV4", "TokenIds", "TokenCounts", "IntegerProduct"),
    )
)


class TooLargeError(ShapeError, MemoryError):
    """A tensor would be over the limit."""


class _Limit:
    # Takes a kernel's name, inputs and attributes. `kernels/` sets it, as it has the shape rules.
    check_call: Callable[[str, Mapping[Any, Any], Mapping[str, Any]], None]


size_limit = _Limit()


def check_size(op: str, shape: Sequence[int], held: int = 0) -> None:
    """Refuse a shape over the limit, unless the op's inputs hold as many values already.

    A shape with a free size passes.
    """
    count = math.prod(shape)
    if type(count) is type(held) is int and count > max(MOST_VALUES, held):
        raise TooLargeError(
            f"{op}: a tensor of shape {tuple(shape)} would hold {count:,} values, over the limit "
            f"of {MOST_VALUES:,}"
        )
