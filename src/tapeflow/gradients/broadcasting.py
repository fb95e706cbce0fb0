"""The gradient of broadcasting, which many rules share."""

from tapeflow.core.dtypes import Shape
from tapeflow.core.memoizing import memoized
from tapeflow.core.sizes import FreeSizeError, Size, same_shape, surely
from tapeflow.core.tensor import Tensor


def unbroadcast(dy: Tensor, shape: Shape) -> Tensor:
    """Sum `dy` over the axes along which a tensor of `shape` was repeated."""
    try:
        if dy._shape == shape:
            return dy
    except FreeSizeError:
        pass
    repeated, keeps_dims = _repeated_axes(dy._shape, shape)
    if repeated is None:
        # A free size may be 1 or not, so each axis is split into its copies and the size itself.
        pairs = zip((1,) * (dy.ndim - len(shape)) + shape, dy.shape, strict=True)
        split = [n for size, full in pairs for n in (full // size, size)]
        return dy.reshape(split).sum(range(0, len(split), 2)).reshape(shape)
    total = dy.sum(repeated, keeps_dims)
    return total if same_shape(total._shape, shape) else total.reshape(shape)


@memoized
def _repeated_axes(whole: Shape, shape: Shape) -> tuple[Shape | None, bool]:
    """Return None if one has a free size. With them comes whether `shape` has them all too."""
    aligned = (1,) * (len(whole) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if not surely(size == whole[axis]))
    is_free = any(isinstance(aligned[axis], Size) for axis in axes)
    return None if is_free else axes, len(shape) == len(whole)
