"""Kernels for normalisation."""

from typing import Any, NamedTuple

from tapeflow.core.tensor import TensorSpec
from tapeflow.kernels.checks import axis_index, integer, number
from tapeflow.kernels.spec import as_float, shape_rule


class ResponseSettings(NamedTuple):
    depth_radius: int
    bias: float
    alpha: float
    beta: float


def response_settings(
    depth_radius: int | None = None,
    bias: float | None = None,
    alpha: float | None = None,
    beta: float | None = None,
) -> ResponseSettings:
    """Check the attributes of the LRN kernels, and fill in their defaults."""
    op = "local_response_normalization"
    return ResponseSettings(
        integer(op, "depth_radius", 5 if depth_radius is None else depth_radius, minimum=0),
        number(op, "bias", 1 if bias is None else bias),
        number(op, "alpha", 1 if alpha is None else alpha),
        number(op, "beta", 0.5 if beta is None else beta),
    )


@shape_rule("FusedBatchNorm")
def batch_norm(
    x: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
    offset: TensorSpec | None = None,
    scale: TensorSpec | None = None,
    *,
    variance_epsilon: float = 0.001,
) -> TensorSpec:
    return TensorSpec(x.shape, as_float(x, mean, variance, *filter(None, (offset, scale))))


@shape_rule("LRN")
def local_response(x: TensorSpec, **settings: Any) -> TensorSpec:
    return TensorSpec(x.shape, as_float(x))


@shape_rule("LRNGrad")
def local_response_grad(
    x: TensorSpec, y: TensorSpec, dy: TensorSpec, **settings: Any
) -> TensorSpec:
    return TensorSpec(x.shape, as_float(x, y, dy))


@shape_rule("Softmax")
def softmax(logits: TensorSpec, *, dim: int = -1) -> TensorSpec:
    axis_index("softmax", dim, logits.shape)
    return TensorSpec(logits.shape, as_float(logits))
