"""Products that broadcast in ONNX, though not in TF.js."""

from tapeflow.formats.export.lowering import activation
from tapeflow.formats.export.lowering.layout import filled, move_axis
from tapeflow.formats.export.wires import Result, Wire, cast, node
from tapeflow.formats.onnx.lowering.registry import own_lowering


@own_lowering("BatchMatMul")
def matmul(
    y: Result, a: Wire, b: Wire, *, transpose_a: bool = False, transpose_b: bool = False
) -> Wire:
    if 0 in a.shape:
        return filled(y, 0)
    a, b = cast(a, y.dtype), cast(b, y.dtype)
    a, b = (move_axis(x, -1, -2) if flip else x for x, flip in ((a, transpose_a), (b, transpose_b)))
    return node("MatMul", a, b, shape=y.shape)


@own_lowering("Prelu")
def prelu(y: Result, x: Wire, alpha: Wire) -> Wire:
    if x.shape != y.shape:
        return activation.prelu(y, x, alpha)
    return node("Prelu", cast(x, y.dtype), cast(alpha, y.dtype))
