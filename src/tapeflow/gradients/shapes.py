"""Gradients of the kernels that rearrange or repeat values."""

from collections.abc import Sequence

from tapeflow.core.dtypes import Shape
from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, declare_constant, gradient
from tapeflow.core.memoizing import memoized
from tapeflow.core.sizes import surely
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.gradients.broadcasting import unbroadcast
from tapeflow.kernels.shapes import permutation

declare_constant("BroadcastArgs")


@gradient("Reshape")
def reshape_grad(dy: Tensor, x: TensorSpec, *, shape: Sequence[int]) -> Thunks:
    return {"x": lambda: run_kernel("Reshape", {"x": dy}, {"shape": x.shape})}


@gradient("ExpandDims")
def expand_dims_grad(dy: Tensor, input: TensorSpec, *, dim: int | None = 0) -> Thunks:
    return {"input": lambda: dy.reshape(input.shape)}


@gradient("Transpose")
def transpose_grad(dy: Tensor, x: TensorSpec, *, perm: Sequence[int] | None = None) -> Thunks:
    return {"x": lambda: run_kernel("Transpose", {"x": dy}, {"perm": _inverse(x.shape, perm)})}


@memoized
def _inverse(shape: Shape, perm: Sequence[int] | None) -> Shape:
    return tuple(map(permutation(shape, perm).index, range(len(shape))))


def untranspose(y: Tensor, order: Sequence[int]) -> Tensor:
    """Undo `transpose(x, order)`."""
    return y.transpose(sorted(range(len(order)), key=order.__getitem__))


@gradient("BroadcastTo")
def broadcast_to_grad(dy: Tensor, x: TensorSpec, *, shape: Sequence[int]) -> Thunks:
    return {"x": lambda: unbroadcast(dy, x.shape)}


@gradient("Tile")
def tile_grad(dy: Tensor, x: TensorSpec, *, reps: Sequence[int]) -> Thunks:
    # Each repeated axis of dy splits into (copy, position), and the copies are summed.
    split: list[int] = []
    copy_axes: list[int] = []
    for count, size in zip(reps, x.shape, strict=True):
        if not surely(count == 1):
            copy_axes.append(len(split))
            split.append(count)
        split.append(size)
    return {"x": lambda: dy.reshape(split).sum(copy_axes)}
