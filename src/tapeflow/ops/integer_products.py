"""Exact products of quantised values.

A backend that multiplies bytes gets the kernel `IntegerProduct`. Everything else gets kernels for
floats: a sum is cut into parts that float32 holds exactly, and the parts are added as int32.
`largest` bounds the product of any two steps.
"""

import math
from typing import Any, NamedTuple

from tapeflow.core.backend import backends
from tapeflow.core.context import listeners
from tapeflow.core.engine import run_kernel
from tapeflow.core.errors import ShapeError
from tapeflow.core.sizes import assume, maximum, surely
from tapeflow.core.tensor import Tensor
from tapeflow.kernels.windows import Padding, Sizes, convolution_window
from tapeflow.ops.creation import ones, scalar
from tapeflow.ops.groups import by_groups, count_groups, grouped_convolution
from tapeflow.ops.operands import with_dtype
from tapeflow.ops.patches import patches
from tapeflow.ops.slicing import pad as pad_with_zeros

_LARGEST_EXACT = 2**24


class Quantized(NamedTuple):
    """Whole numbers, as int32 or float32, that stand for the steps `values - zero`.

    If there is a `lowest`, the values and `zero` are from that to `lowest + 255`.
    """

    values: Tensor
    lowest: Tensor | int | None = None
    zero: Tensor | int = 0

    def steps(self, dtype: str | None = None) -> Tensor:
        values = with_dtype(self.values, dtype or self.values.dtype)
        return values if _is_zero(self.zero) else values - self.zero


def integer_matmul(a: Quantized, b: Quantized, largest: int = 255 * 255) -> Tensor:
    """Return `a @ b` as int32. Both have at least two axes, and their batches broadcast."""
    if b.values.ndim == 2 and _multiplies_bytes(a, b):
        return _byte_product(a, b, {})
    return _matmul_in_parts(_without_nan(a), b.steps("float32"), largest)


def integer_convolution(
    x: Quantized,
    filter: Quantized,
    strides: Sizes,
    pad: Padding,
    *,
    dilations: Sizes = 1,
    largest: int = 255 * 255,
) -> Tensor:
    """Return `grouped_convolution` as int32. A depthwise filter is (*taps, 1, out) here too."""
    groups, (*taps, inputs, outputs) = count_groups(x.values, filter.values), filter.values.shape
    count, attrs = math.prod(taps), dict[str, Any](strides=strides, pad=pad, dilations=dilations)
    if inputs == 1 < groups and x.values.ndim == 4 and count * largest <= _LARGEST_EXACT:
        # Each lane has a channel of its own, so a dot product has nothing to add up.
        y = grouped_convolution(x.steps("float32"), filter.steps("float32"), **attrs)
        return with_dtype(y, "int32")
    if _multiplies_bytes(x, filter):
        if groups == 1:
            return _byte_product(x, filter, attrs)
        if filter.lowest == -128 and _is_zero(filter.zero):

            def convolve(part: Tensor, weights: Tensor) -> Tensor:
                return _byte_product(x._replace(values=part), Quantized(weights, -128), attrs)

            return by_groups(convolve, x.values, filter.values)
    # A convolution's kernel may use Winograd's method, which rounds. A matrix product does not.
    whole = (*taps, inputs * groups, outputs)
    window = convolution_window("convolution", x.values.shape, whole, **attrs)
    seen, weights = patches(_without_nan(x), window), filter.steps("float32")
    pixels, depth = seen.shape[:-1], count * inputs
    if groups == 1:
        return _matmul_in_parts(seen, weights.reshape((depth, outputs)), largest)
    rows = math.prod(pixels)
    a = seen.reshape((rows, count, groups, inputs)).transpose((2, 0, 1, 3))
    b = weights.reshape((depth, groups, outputs // groups)).transpose((1, 0, 2))
    y = _matmul_in_parts(a.reshape((groups, rows, depth)), b, largest)
    return y.transpose((1, 0, 2)).reshape((*pixels, outputs))


def prefers_bytes() -> bool:
    """Whether a plan of the running code would multiply bytes."""
    trace = listeners.trace
    if listeners.tapes or (trace is not None and not trace.is_for_a_backend):
        return False
    return backends.named(backends.active)._multiplies_bytes


def _multiplies_bytes(x: Quantized, weights: Quantized) -> bool:
    """Only a plan gains by it, as that packs the weights once."""
    are_bytes = x.lowest is not None and isinstance(weights.lowest, int)
    return are_bytes and listeners.trace is not None and prefers_bytes()


def _byte_product(x: Quantized, weights: Quantized, attrs: dict[str, Any]) -> Tensor:
    assert x.lowest is not None
    assert isinstance(weights.lowest, int)
    least = x.lowest - x.zero
    lowest = scalar(least, "int32") if isinstance(least, int) else with_dtype(least, "int32")
    steps, middle = x.steps(), weights.lowest + 128

    def product(filter: Tensor, middle: int) -> Tensor:
        inputs = {"x": steps, "filter": filter, "lowest": lowest}
        return run_kernel("IntegerProduct", inputs, {"middle": middle, **attrs})

    # Weights that are not centred on their zero point all lack the same amount.
    if _is_zero(lack := middle - weights.zero):
        return product(weights.values, middle)
    totals = product(ones((*weights.values.shape[:-1], 1), "int32"), 0)
    return product(weights.values, middle) + totals * lack


def _is_zero(x: Tensor | int) -> bool:
    return isinstance(x, int) and x == 0


def _without_nan(x: Quantized) -> Tensor:
    """Return the steps as float32. A byte has no NaN, so that counts as 0."""
    return x._replace(values=with_dtype(x.values, "int32")).steps("float32")


def _matmul_in_parts(a: Tensor, b: Tensor, largest: int) -> Tensor:
    depth, most = a.shape[-1], _LARGEST_EXACT // largest
    if surely(depth <= most):
        return with_dtype(a @ b, "int32")
    if not assume(depth == b.shape[-2]):
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.ndim == 2 < a.ndim:
        rows = a.reshape((math.prod(a.shape[:-1]), depth))
        return _matmul_in_parts(rows, b, largest).reshape((*a.shape[:-1], b.shape[-1]))
    parts, size = _cut(depth, most)
    if not surely(parts * size == depth):
        missing = (0, maximum(parts * size - depth, 0))
        a = pad_with_zeros(a, [*[(0, 0)] * (a.ndim - 1), missing])
        b = pad_with_zeros(b, [*[(0, 0)] * (b.ndim - 2), missing, (0, 0)])
    order = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2, a.ndim)
    a = a.reshape((*a.shape[:-1], parts, size)).transpose(order)
    b = b.reshape((*b.shape[:-2], parts, size, b.shape[-1]))
    return with_dtype(a @ b, "int32").sum(-3)


def _cut(depth: int, most: int) -> tuple[int, int]:
    """Return the number and the size of parts that cover `depth`, with no padding if possible."""
    fewest = -(-depth // most)
    if not isinstance(depth, int):
        return fewest, most
    parts = next((n for n in range(fewest, 2 * fewest) if depth % n == 0), fewest)
    return parts, -(-depth // parts)
