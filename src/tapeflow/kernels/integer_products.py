"""The kernel that multiplies 8-bit integers, for backends that have instructions for it."""

from typing import Any

from tapeflow.core.dtypes import Shape
from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import assume
from tapeflow.core.tensor import TensorSpec
from tapeflow.kernels.spec import shape_rule
from tapeflow.kernels.windows import Window, convolution_window, output_shape

# So many products of a step and a weight have a sum that float32 holds.
MOST_EXACT_TERMS = 2**24 // (255 * 128)


def product_window(x: Shape, filter: Shape, **attrs: Any) -> Window:
    """Return how the filter slides over `x`. A matrix has no taps, and meets the last axis."""
    if len(filter) != 2:
        return convolution_window("convolution", x, filter, **attrs)
    if not x or not assume(x[-1] == filter[0]):
        raise ShapeError(f"cannot multiply matrices of shapes {x} and {filter}")
    return ()


@shape_rule("IntegerProduct")
def integer_product(
    x: TensorSpec, filter: TensorSpec, lowest: TensorSpec, *, middle: int = 0, **attrs: Any
) -> TensorSpec:
    """The exact convolution or matrix product of `x` and `filter - middle`, both whole numbers.

    The latter must be from -128 to 127. `x`, in which NaN counts as 0, must be from `lowest` to
    `lowest + 255`, and so must 0. `lowest` is int32, and the same for all the terms of a sum.
    """
    window, columns = product_window(x.shape, filter.shape, **attrs), filter.shape[-1]
    shape = output_shape(x.shape[0], window, columns) if window else (*x.shape[:-1], columns)
    return TensorSpec(shape, "int32")
