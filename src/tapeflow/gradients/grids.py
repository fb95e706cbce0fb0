"""Gradients of evenly spaced values and diagonals."""

import math

from tapeflow.core.gradient_registry import Thunks, declare_constant, gradient
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.ops.einsum import diagonal

declare_constant("Range", "LinSpace")


@gradient("Diag")
def diag_grad(dy: Tensor, x: TensorSpec) -> Thunks:
    size = math.prod(x.shape)
    return {"x": lambda: diagonal(dy.reshape((size, size))).reshape(x.shape)}
