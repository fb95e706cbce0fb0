"""The gradient of broadcasting, which many rules share."""

from tapeflow.core.dtypes import Shape
from tapeflow.core.tensor import Tensor


def unbroadcast(dy: Tensor, shape: Shape) -> Tensor:
    """Sum `dy` over the axes along which a tensor of `shape` was repeated."""
    if dy._shape == shape:
        return dy
    aligned = (1,) * (dy.ndim - len(shape)) + shape
    repeated = [axis for axis, size in enumerate(aligned) if size != dy.shape[axis]]
    return dy.sum(repeated).reshape(shape)
