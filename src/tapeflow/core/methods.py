"""A tensor's operators and chained methods: the engine's one reference up to the ops."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from numbers import Integral
from typing import Any, Concatenate, ParamSpec, TypeVar

import tapeflow as tf
from tapeflow.core.sizes import (
    Symbolic,
)

if typing.TYPE_CHECKING:
    from tapeflow.ops.updates import Parts

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_COMPARABLE = int, float, complex, str, bytes, list, tuple, Symbolic
_PYTHON_DTYPES: dict[type, Any] = {
    bool: "bool",
    int: "int32",
    float: "float32",
    complex: "complex64",
}


class _LateMethod:
    """Replaces itself with an op on first use, as the ops do not exist when the class is made."""

    def __init__(self, find_op: Callable[[], Any]) -> None:
        self._find_op = find_op

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, owner: type) -> Any:
        op = self._find_op()
        setattr(self._owner, self._name, op)
        return op.__get__(instance, owner)


def _method(
    find_op: Callable[[], Callable[Concatenate[Any, Arguments], Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    return typing.cast("Callable[Concatenate[Any, Arguments], Result]", _LateMethod(find_op))


def _reflected(
    find_op: Callable[[], Callable[[Any, Any], Result]],
) -> Callable[[Any, Any], Result]:
    return lambda self, other: find_op()(other, self)


def _private(module: str, name: str) -> Callable[[], Callable[[Any, Any], tf.Tensor]]:
    """Like `lambda: tf.add`, for an op that has no public name."""
    return functools.cache(lambda: getattr(import_module(f"tapeflow.ops.{module}"), name))


_true_divide, _floor_divide = (_private("arithmetic", f"{x}_divide") for x in ("true", "floor"))


def _joined(first: Any, others: Any) -> list[Any]:
    is_list = isinstance(others, list | tuple) and any(hasattr(x, "shape") for x in others)
    return [first, *others] if is_list else [first, others]


def _is_comparable(other: object) -> bool:
    return isinstance(other, _COMPARABLE) or hasattr(other, "__array__")


class TensorMethods:
    """Each method is the op of that name, with the tensor as its first argument."""

    __slots__ = ()

    __add__ = _method(lambda: tf.add)
    __radd__ = _reflected(lambda: tf.add)
    __sub__ = _method(lambda: tf.sub)
    __rsub__ = _reflected(lambda: tf.sub)
    __mul__ = _method(lambda: tf.mul)
    __rmul__ = _reflected(lambda: tf.mul)
    __truediv__ = _method(_true_divide)
    __rtruediv__ = _reflected(_true_divide)
    __floordiv__ = _method(_floor_divide)
    __rfloordiv__ = _reflected(_floor_divide)
    __pow__ = _method(lambda: tf.pow)
    __rpow__ = _reflected(lambda: tf.pow)
    __matmul__ = _method(lambda: tf.matmul)
    __rmatmul__ = _reflected(lambda: tf.matmul)
    __mod__ = _method(lambda: tf.mod)
    __rmod__ = _reflected(lambda: tf.mod)
    __pos__ = _method(lambda: tf.clone)
    __neg__ = _method(lambda: tf.neg)
    __abs__ = _method(lambda: tf.abs)
    __lt__ = _method(lambda: tf.less)
    __le__ = _method(lambda: tf.less_equal)
    __gt__ = _method(lambda: tf.greater)
    __ge__ = _method(lambda: tf.greater_equal)
    __and__ = _method(lambda: tf.logical_and)
    __rand__ = _reflected(lambda: tf.logical_and)
    __or__ = _method(lambda: tf.logical_or)
    __ror__ = _reflected(lambda: tf.logical_or)
    __xor__ = _method(lambda: tf.logical_xor)
    __rxor__ = _reflected(lambda: tf.logical_xor)
    __invert__ = _method(lambda: tf.logical_not)

    def __eq__(self, other: Any) -> Any:
        return self.equal(other) if _is_comparable(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self.not_equal(other) if _is_comparable(other) else NotImplemented

    __hash__ = object.__hash__

    __getitem__ = _method(_private("subscripts", "get_item"))

    def __iter__(self) -> Iterator[tf.Tensor]:
        x = typing.cast("tf.Tensor", self)
        return iter(tf.unstack(x) if len(x) else ())

    @property
    def T(self) -> tf.Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def at(self) -> Parts:
        """`x.at[key].set(values)` and `.add(values)` return a copy with the part `x[key]` changed.

        The values broadcast to that part, and the dtype of `x` must hold them.
        A position in the key may be an int32 scalar, as in `x.at[:, t:t + 2]`: one plan serves all.

        >>> tf.zeros([4]).at[1:3].set([5, 6]).at[-1].add(1).tolist()
        [0.0, 5.0, 6.0, 1.0]
        """
        from tapeflow.ops.updates import Parts

        return Parts(typing.cast("tf.Tensor", self))

    def flatten(self) -> tf.Tensor:
        """Return the values along one axis, in row-major order.

        Returns:
            A tensor of shape (size,), in the same dtype.
        """
        return self.reshape([-1])

    def reshape(self, shape: int | Sequence[int], *sizes: int) -> tf.Tensor:
        """Give the values another shape: `x.reshape((4, 3))` or `x.reshape(4, 3)`.

        Args:
            shape: Sizes whose product is `size`, or the first of them. One may be -1, for the rest.
            *sizes: The others, if they are given one by one.

        Returns:
            A tensor of that shape, with the values in the same row-major order.
        """
        whole: Any = (shape, *sizes) if sizes else shape
        return tf.reshape(self, whole)  # type: ignore[arg-type]

    def transpose(
        self, perm: int | Sequence[int] | None = None, conjugate: int = False, *axes: int
    ) -> tf.Tensor:
        """Reorder the axes: `x.transpose((2, 0, 1))` or `x.transpose(2, 0, 1)`.

        Args:
            perm: For each axis of the result, the axis that it was, or the first of those. None
                reverses them.
            conjugate: Whether complex values are conjugated too. After a first axis, the second.
            *axes: The further axes, if they are given one by one.

        Returns:
            A tensor of the same dtype, whose axis `i` has the size `shape[perm[i]]`.
        """
        x, order = typing.cast("tuple[tf.Tensor, Any]", (self, perm))
        if axes or (type(conjugate) is not bool and isinstance(perm, Integral)):
            return tf.transpose(x, (order, conjugate, *axes))
        return tf.transpose(x, order, bool(conjugate))

    def astype(self, dtype: Any) -> tf.Tensor:
        """Convert the values to another dtype, as `cast` does.

        Args:
            dtype: A dtype's name or NumPy type. Python's `int` and `float` are int32 and float32.

        Returns:
            A tensor of `dtype`, in the same shape.
        """
        return self.cast(_PYTHON_DTYPES.get(dtype, dtype) if type(dtype) is type else dtype)

    def concat(self, others: Any, axis: int = 0) -> tf.Tensor:
        """Join this tensor and others along an axis that they have.

        Args:
            others: A tensor or a list of them, shaped like this one except along `axis`.
            axis: The axis along which their sizes add up. A negative one counts from the end.

        Returns:
            A tensor of the same rank, in the widest of the dtypes.
        """
        return tf.concat(_joined(self, others), axis)

    def stack(self, others: Any, axis: int = 0) -> tf.Tensor:
        """Join this tensor and others along a new axis.

        Args:
            others: A tensor or a list of them, shaped like this one.
            axis: The place of that axis in the result. -1 puts it last.

        Returns:
            A tensor with one axis more, in the widest of the dtypes.
        """
        return tf.stack(_joined(self, others), axis)

    def where(self, condition: Any, other: Any) -> tf.Tensor:
        """Keep this tensor's values where `condition` holds, and take `other` elsewhere.

        Args:
            condition: Bools that broadcast with this tensor.
            other: Values that broadcast with both.

        Returns:
            A tensor of the broadcast shape, in the wider of the two dtypes.
        """
        return tf.where(condition, typing.cast("tf.Tensor", self), other)

    abs = _method(lambda: tf.abs)
    acos = _method(lambda: tf.acos)
    acosh = _method(lambda: tf.acosh)
    add = _method(lambda: tf.add)
    all = _method(lambda: tf.all)
    any = _method(lambda: tf.any)
    argmax = _method(lambda: tf.argmax)
    argmin = _method(lambda: tf.argmin)
    argsort = _method(lambda: tf.argsort)
    asin = _method(lambda: tf.asin)
    asinh = _method(lambda: tf.asinh)
    atan = _method(lambda: tf.atan)
    atan2 = _method(lambda: tf.atan2)
    atanh = _method(lambda: tf.atanh)
    avg_pool = _method(lambda: tf.avg_pool)
    batch_norm = _method(lambda: tf.batch_norm)
    batch_to_space_nd = _method(lambda: tf.batch_to_space_nd)
    broadcast_to = _method(lambda: tf.broadcast_to)
    cast = _method(lambda: tf.cast)
    ceil = _method(lambda: tf.ceil)
    clip_by_value = _method(lambda: tf.clip_by_value)
    clone = _method(lambda: tf.clone)
    conj = _method(lambda: tf.conj)
    conv1d = _method(lambda: tf.conv1d)
    conv2d = _method(lambda: tf.conv2d)
    conv2d_transpose = _method(lambda: tf.conv2d_transpose)
    cos = _method(lambda: tf.cos)
    cosh = _method(lambda: tf.cosh)
    cumprod = _method(lambda: tf.cumprod)
    cumsum = _method(lambda: tf.cumsum)
    depth_to_space = _method(lambda: tf.depth_to_space)
    depthwise_conv2d = _method(lambda: tf.depthwise_conv2d)
    dilation2d = _method(lambda: tf.dilation2d)
    div = _method(lambda: tf.div)
    div_no_nan = _method(lambda: tf.div_no_nan)
    dot = _method(lambda: tf.dot)
    elu = _method(lambda: tf.elu)
    equal = _method(lambda: tf.equal)
    erf = _method(lambda: tf.erf)
    euclidean_norm = _method(lambda: tf.euclidean_norm)
    exp = _method(lambda: tf.exp)
    expand_dims = _method(lambda: tf.expand_dims)
    expm1 = _method(lambda: tf.expm1)
    fft = _method(lambda: tf.fft)
    floor = _method(lambda: tf.floor)
    floor_div = _method(lambda: tf.floor_div)
    gather = _method(lambda: tf.gather)
    gelu = _method(lambda: tf.gelu)
    greater = _method(lambda: tf.greater)
    greater_equal = _method(lambda: tf.greater_equal)
    ifft = _method(lambda: tf.ifft)
    irfft = _method(lambda: tf.irfft)
    is_finite = _method(lambda: tf.is_finite)
    is_inf = _method(lambda: tf.is_inf)
    is_nan = _method(lambda: tf.is_nan)
    leaky_relu = _method(lambda: tf.leaky_relu)
    less = _method(lambda: tf.less)
    less_equal = _method(lambda: tf.less_equal)
    local_response_normalization = _method(lambda: tf.local_response_normalization)
    log = _method(lambda: tf.log)
    log1p = _method(lambda: tf.log1p)
    log_sigmoid = _method(lambda: tf.log_sigmoid)
    log_softmax = _method(lambda: tf.log_softmax)
    logical_and = _method(lambda: tf.logical_and)
    logical_not = _method(lambda: tf.logical_not)
    logical_or = _method(lambda: tf.logical_or)
    logical_xor = _method(lambda: tf.logical_xor)
    logsumexp = _method(lambda: tf.logsumexp)
    matmul = _method(lambda: tf.matmul)
    max = _method(lambda: tf.max)
    max_pool = _method(lambda: tf.max_pool)
    maximum = _method(lambda: tf.maximum)
    mean = _method(lambda: tf.mean)
    min = _method(lambda: tf.min)
    minimum = _method(lambda: tf.minimum)
    mirror_pad = _method(lambda: tf.mirror_pad)
    mod = _method(lambda: tf.mod)
    mul = _method(lambda: tf.mul)
    neg = _method(lambda: tf.neg)
    norm = _method(lambda: tf.norm)
    not_equal = _method(lambda: tf.not_equal)
    one_hot = _method(lambda: tf.one_hot)
    ones_like = _method(lambda: tf.ones_like)
    pad = _method(lambda: tf.pad)
    pool = _method(lambda: tf.pool)
    pow = _method(lambda: tf.pow)
    prelu = _method(lambda: tf.prelu)
    print = _method(lambda: tf.print)
    prod = _method(lambda: tf.prod)
    reciprocal = _method(lambda: tf.reciprocal)
    relu = _method(lambda: tf.relu)
    relu6 = _method(lambda: tf.relu6)
    repeat = _method(lambda: tf.repeat)
    reverse = _method(lambda: tf.reverse)
    rfft = _method(lambda: tf.rfft)
    round = _method(lambda: tf.round)
    rsqrt = _method(lambda: tf.rsqrt)
    selu = _method(lambda: tf.selu)
    separable_conv2d = _method(lambda: tf.separable_conv2d)
    sigmoid = _method(lambda: tf.sigmoid)
    sign = _method(lambda: tf.sign)
    silu = _method(lambda: tf.silu)
    sin = _method(lambda: tf.sin)
    sinh = _method(lambda: tf.sinh)
    slice = _method(lambda: tf.slice)
    softmax = _method(lambda: tf.softmax)
    softplus = _method(lambda: tf.softplus)
    sort = _method(lambda: tf.sort)
    space_to_batch_nd = _method(lambda: tf.space_to_batch_nd)
    split = _method(lambda: tf.split)
    sqrt = _method(lambda: tf.sqrt)
    square = _method(lambda: tf.square)
    squared_difference = _method(lambda: tf.squared_difference)
    squeeze = _method(lambda: tf.squeeze)
    std = _method(lambda: tf.std)
    step = _method(lambda: tf.step)
    strided_slice = _method(lambda: tf.strided_slice)
    sub = _method(lambda: tf.sub)
    sum = _method(lambda: tf.sum)
    tan = _method(lambda: tf.tan)
    tanh = _method(lambda: tf.tanh)
    tile = _method(lambda: tf.tile)
    topk = _method(lambda: tf.topk)
    unique = _method(lambda: tf.unique)
    unsorted_segment_sum = _method(lambda: tf.unsorted_segment_sum)
    unstack = _method(lambda: tf.unstack)
    var = _method(lambda: tf.var)
    zeros_like = _method(lambda: tf.zeros_like)
    resize_bilinear = _method(lambda: tf.image.resize_bilinear)
    resize_nearest_neighbor = _method(lambda: tf.image.resize_nearest_neighbor)
