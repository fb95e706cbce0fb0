"""Lowering of the kernels that only eager calls bring here, since `jit`'s passes spell them out."""

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering.elementwise import elementwise
from tapeflow.compiler.fusion.rules import has_one_dtype, lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Value


def _one_minus(x: Expression) -> Expression:
    return x.like(1).apply("subtract", x)


elementwise("ReluGrad", lambda dy, y: y.compare(">", 0).select(dy, 0))
elementwise("SigmoidGrad", lambda dy, y: dy * y * _one_minus(y))
elementwise("TanhGrad", lambda dy, y: dy * _one_minus(y * y))


@lowering("FusedBatchNorm", accepts=has_one_dtype)
def batch_norm(
    schedule: Schedule,
    out: Value,
    x: Expression,
    mean: Expression,
    variance: Expression,
    offset: Expression | None = None,
    scale: Expression | None = None,
    *,
    variance_epsilon: float = 0.001,
) -> Expression:
    def spread(values: Expression) -> Expression:
        return schedule.broadcast(values, out.shape)

    gain = spread(
        variance.like(1).apply("divide", variance.apply("add", variance_epsilon).apply("sqrt"))
    )
    y = spread(x).apply("subtract", spread(mean)) * (
        gain if scale is None else gain * spread(scale)
    )
    return y if offset is None else y.apply("add", spread(offset))
