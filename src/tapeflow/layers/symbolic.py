"""Placeholders that stand for tensors while layers are connected into a model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Number
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from tapeflow.core import tree
from tapeflow.core.dtypes import dtype_name
from tapeflow.core.methods import TensorMethods
from tapeflow.core.sizes import Size, assume
from tapeflow.core.tensor import Tensor
from tapeflow.core.variable import Variable
from tapeflow.kernels.checks import integer
from tapeflow.pickles import pickled, pickled_in

if TYPE_CHECKING:
    from tapeflow.layers.base import Layer

# A shape whose free sizes, such as the batch, are None.
OpenShape: TypeAlias = tuple[int | None, ...]

_counters: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))


def numbered_name(stem: str) -> str:
    return f"{stem}_{next(_counters[stem])}"


def _operators(op: str, method: str) -> list[Callable[[SymbolicTensor, Any], Any]]:
    """Return an operator and its reflection. They make an `Operator`, which a file can hold."""
    return [_operator(op, method, is_reflected=is_reflected) for is_reflected in (False, True)]


def _operator(
    op: str, method: str, *, is_reflected: bool = False
) -> Callable[[SymbolicTensor, Any], Any]:
    def apply(x: SymbolicTensor, other: Any) -> Any:
        if isinstance(other, SymbolicTensor):
            return _through_operator([other, x] if is_reflected else [x, other], op)
        if other is None:
            raise TypeError(f"{op}: the operand beside a placeholder must not be None")
        if isinstance(other, Variable):
            return _through_op(f"__{'r' * is_reflected}{method}__", x, other)
        return _through_operator(x, op, other, constant_first=is_reflected)

    return apply


def _through_operator(inputs: Any, *arguments: Any, **options: Any) -> SymbolicTensor:
    # Imported here, because every layer needs this module.
    from tapeflow.layers.operators import Operator

    output: SymbolicTensor = Operator(*arguments, **options)(inputs)
    return output


def _through_op(op: Callable[..., Any] | str, /, *arguments: Any, **keywords: Any) -> Any:
    from tapeflow.layers.lambdas import connect_op

    return connect_op(op, *arguments, **keywords)


def _method(name: str) -> Callable[..., Any]:
    return lambda *operands: _through_op(name, *operands)


def open_shape(shape: OpenShape) -> OpenShape:
    """Return the shape with None for each size that an export has left free."""
    return tuple(None if isinstance(size, Size) else size for size in shape)


def shape_for_layers(shape: OpenShape) -> OpenShape:
    """Like `open_shape`, but a general plan's sizes stay, so that a layer's checks guard them."""
    return tuple(None if isinstance(n, Size) and not n.algebra.has_values else n for n in shape)


@pickled
class SymbolicTensor:
    """The shape and dtype of a tensor that a model will compute. An op on it adds a layer."""

    # Makes `array * placeholder` call `__rmul__`.
    __array_ufunc__ = None
    # Or Python would index it for ever.
    __iter__ = None
    # What `if` takes it for, or None if that would pass for a test of its values.
    _truth: bool | None = True

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        _defer_ops()
        return super().__new__(cls)

    def __init__(self, shape: OpenShape, dtype: str, name: str) -> None:
        self.shape, self.dtype, self.name = shape, dtype, name
        # None for a model's input.
        self._source: Call | None = None
        # The calls of the models that start here, where they are layers of other models.
        self._nested_uses: list[Call] = []

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, name={self.name!r})"

    @property
    def ndim(self) -> int:
        """The number of axes, with the batch."""
        return len(self.shape)

    @property
    def T(self) -> Any:
        """The placeholder with its axes reversed."""
        return _through_op("transpose", self)

    @property
    def at(self) -> Any:
        """`x.at[key].set(values)` and `.add(values)`, as on a tensor."""
        return _Parts(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in vars(TensorMethods):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return partial(_through_op, name, self)

    def __bool__(self) -> bool:
        if self._truth is None:
            raise TypeError(f"{self.name} is a placeholder, with no values to test; use tf.where")
        return self._truth

    def __eq__(self, other: Any) -> Any:
        return _Comparison("equal", self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return _Comparison("not_equal", self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__
    __add__, __radd__ = _operators("add", "add")
    __sub__, __rsub__ = _operators("subtract", "sub")
    __mul__, __rmul__ = _operators("multiply", "mul")
    __truediv__, __rtruediv__ = _operators("divide", "truediv")
    __floordiv__, __rfloordiv__ = _operators("floor_divide", "floordiv")
    __pow__, __rpow__ = _operators("power", "pow")
    __matmul__, __rmatmul__ = _method("__matmul__"), _method("__rmatmul__")
    __mod__, __rmod__ = _method("__mod__"), _method("__rmod__")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __and__ = __rand__ = _method("logical_and")
    __or__ = __ror__ = _method("logical_or")
    __xor__ = __rxor__ = _method("logical_xor")
    __invert__ = _method("logical_not")
    __pos__, __getitem__ = _method("__pos__"), _method("__getitem__")

    def __neg__(self) -> SymbolicTensor:
        return _through_operator(self, "negative")

    def __abs__(self) -> SymbolicTensor:
        return _through_operator(self, "abs")


@pickled
class _Comparison(SymbolicTensor):
    """What `==` and `!=` give. To `if` and `in`, it says whether the two are the same placeholder.

    It adds its layer only once it is used as a placeholder, so that any two can be told apart.
    """

    def __init__(self, op: str, a: SymbolicTensor, b: Any) -> None:
        self._truth = (a is b) == (op == "equal")
        self._pending = op, a, b.copy() if isinstance(b, list | np.ndarray) else b

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_pending" not in vars(self):
            return super().__getattr__(name)
        y = _through_op(*self._pending)
        del self._pending
        vars(self).update(vars(y), _truth=self._truth)
        y._source.outputs = [self]
        return getattr(self, name)


def _is_operand(other: Any) -> bool:
    kinds = SymbolicTensor, Number, str, bytes, list, tuple
    return isinstance(other, kinds) or hasattr(other, "__array__")


@dataclass
class _Parts:
    x: SymbolicTensor
    key: Any = ()

    def __getitem__(self, key: Any) -> _Parts:
        return _Parts(self.x, key)

    def set(self, values: Any) -> Any:
        return _through_op(update_part, self.x, self.key, "set", values)

    def add(self, values: Any) -> Any:
        return _through_op(update_part, self.x, self.key, "add", values)


@pickled
def update_part(x: Tensor, key: Any, how: str, values: Any) -> Any:
    return getattr(x.at[key], how)(values)


@cache
def _defer_ops() -> None:
    from tapeflow.layers.deferring import defer_ops_on_placeholders

    defer_ops_on_placeholders()


@pickled
@dataclass(eq=False)
class Call:
    """One use of a layer."""

    layer: Layer
    inputs: list[SymbolicTensor]
    takes_list: bool
    # Constants and placeholders, perhaps in lists.
    keywords: dict[str, Any] = field(default_factory=dict)
    outputs: list[SymbolicTensor] = field(default_factory=list)

    @property
    def needs(self) -> list[SymbolicTensor]:
        """Every placeholder that the call reads."""
        return self.inputs + placeholders_in(self.keywords) if self.keywords else self.inputs


def only_use(layer: str, uses: list[Call], wanted: str) -> Call:
    if not uses:
        raise ValueError(f"{layer}: has no {wanted}, as it is not connected to a tf.Input yet")
    if len(uses) > 1:
        raise ValueError(
            f"{layer}: has no one {wanted}, as it is shared between {len(uses)} calls. Keep the "
            "placeholders of the call that you mean."
        )
    return uses[0]


def placeholders_in(nested: Any) -> list[SymbolicTensor]:
    leaves: list[Any] = []
    tree.flatten(nested, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, SymbolicTensor)]


def substituted(nested: Any, replace: Callable[[SymbolicTensor], Any]) -> Any:
    """Return nested lists and dicts with something else in the place of each placeholder."""
    leaves: list[Any] = []
    structure = tree.flatten(nested, leaves)
    replaced = (replace(x) if isinstance(x, SymbolicTensor) else x for x in leaves)
    return tree.unflatten(structure, replaced)


@pickled_in("tapeflow")
class Input(SymbolicTensor):
    """A model's input: a placeholder that layers are called on.

    Args:
        shape: One sample's sizes, without the batch. None leaves a size free.
        batch_size: The size of every batch, which a stateful layer needs. None leaves it free.
        name: Its key, where a model's inputs are given as a dict.
        dtype: What the model converts its data to.
    """

    def __init__(
        self,
        shape: Sequence[int | None],
        *,
        batch_size: int | None = None,
        name: str | None = None,
        dtype: str = "float32",
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"Input: shape must be a tuple of sizes, got {shape!r}")
        sizes = tuple(
            None if size is None else integer("Input", "a size", size, minimum=1)
            for size in (batch_size, *shape)
        )
        super().__init__(sizes, dtype_name("Input", dtype), name or numbered_name("input"))


def fits(shape: OpenShape, expected: OpenShape) -> bool:
    """Whether two shapes agree wherever both are known."""
    pairs = zip(shape, expected, strict=False)
    agreements = (a is None or b is None or assume(a == b) for a, b in pairs)
    return len(shape) == len(expected) and all(agreements)
