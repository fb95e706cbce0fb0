"""The gradient of an integer product, which is that of the same product of floats."""

from typing import Any

from tapeflow.core.gradient_registry import Thunks, gradient
from tapeflow.core.tensor import Tensor
from tapeflow.gradients.transforms import grad
from tapeflow.ops.creation import zeros
from tapeflow.ops.groups import grouped_convolution
from tapeflow.ops.operands import with_dtype


@gradient("IntegerProduct", save=["x", "filter"])
def integer_product_grad(
    dy: Tensor, x: Tensor, filter: Tensor, lowest: Tensor, *, middle: int = 0, **attrs: Any
) -> Thunks:
    def product(a: Tensor, b: Tensor) -> Tensor:
        return a @ b if b.ndim == 2 else grouped_convolution(a, b, **attrs)

    steps, weights = with_dtype(x, "float32"), with_dtype(filter, "float32") - middle
    return {
        "x": lambda: grad(lambda a: product(a, weights))(steps, dy),
        "filter": lambda: grad(lambda b: product(steps, b))(weights, dy),
        "lowest": lambda: zeros(lowest.shape),
    }
