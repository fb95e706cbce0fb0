"""The kernel that slices with steps."""

from typing import Any

from tapeflow.core.dtypes import Array, Computed, Shape
from tapeflow.core.kernel_registry import kernel
from tapeflow.core.memoizing import memoized
from tapeflow.kernels.striding import selection


@kernel("StridedSlice")
def strided_slice(x: Array, **attrs: Any) -> Computed:
    slices, shape = _chosen(x.shape, *attrs.items())
    return (x[slices] if x.ndim else x).reshape(shape)


@memoized
def _chosen(shape: Shape, *attrs: tuple[str, Any]) -> tuple[tuple[slice, ...], Shape]:
    chosen = selection(shape, **dict(attrs))
    return chosen.slices, chosen.shape
