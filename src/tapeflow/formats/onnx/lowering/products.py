"""Products with weights, which ONNX takes in more shapes than TF.js does."""

from tapeflow.formats.export.lowering import activation, normalization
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


@own_lowering("FusedBatchNorm")
def batch_norm(y: Result, x: Wire, *, variance_epsilon: float = 0.001, **given: Wire) -> Wire:
    if x.rank < 2 or any(item.shape != x.shape[-1:] for item in given.values()):
        return normalization.batch_norm(y, x, variance_epsilon=variance_epsilon, **given)
    mean, variance = (cast(given[name], y.dtype) for name in ("mean", "variance"))
    scale, offset = given.get("scale") or filled(mean, 1), given.get("offset") or filled(mean, 0)
    vectors = cast(scale, y.dtype), cast(offset, y.dtype), mean, variance
    x = move_axis(cast(x, y.dtype), -1, 1)
    return move_axis(
        node("BatchNormalization", x, *vectors, epsilon=float(variance_epsilon)), 1, -1
    )
