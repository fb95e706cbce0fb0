"""The short way through `run_kernel`, for a call whose time is mostly Python's.

It serves NumPy's kernels on tensors that are in memory, and first offers large ones to generated
code. For any other call it gives None, and the engine takes the long way.
"""

import contextvars
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from tapeflow.core.arrays import to_array
from tapeflow.core.backend import backends
from tapeflow.core.dtypes import DTYPE_NAMES, FLOAT32
from tapeflow.core.inputs import regroup_lists
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.size_limit import MOST_VALUES, UNBOUNDED_KERNELS, size_limit
from tapeflow.core.tensor import Tensor, wrap

Result: TypeAlias = Tensor | list[Tensor]
SmallCall: TypeAlias = Callable[[Mapping[Any, Any], Mapping[str, Any]], Result | None]
# It stands for a traced function of tensors, or returns None to have that function run.
Recipe: TypeAlias = Callable[[list[Tensor]], list[Tensor] | None]

# NaN and infinity are results, not warnings. NumPy keeps that setting in a context variable, and
# entering a prepared context costs a tenth of what `np.errstate` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy


class _LargeCalls:
    """What may run in place of a NumPy kernel, once an input has `smallest` values.

    The native backend fills it in.
    """

    # From here, one of NumPy's passes over the values takes longer than a plan's call does.
    smallest: int
    # For the kernels that take NumPy many passes, how often that size is halved.
    halvings: dict[str, int]
    # Takes the kernel, the inputs, the attributes, and whether the result may be `Deferred`. It
    # returns None to have the kernel run.
    run: Callable[[KernelConfig, Mapping[Any, Any], Mapping[str, Any], bool], Result | None]
    # Takes a function of tensors, and the tensors.
    trace: Callable[[Any, list[Tensor]], Recipe | None]

    def __init__(self) -> None:
        self.smallest, self.halvings = 1 << 17, {}
        self.run, self.trace = lambda *call: None, lambda *call: None

    def is_large(self, name: str, inputs: Iterable[Any]) -> bool:
        """Whether a call of this kernel has a large input."""
        smallest = self.smallest >> self.halvings.get(name, 0)
        return any(getattr(x, "size", 0) >= smallest for x in inputs)


large_calls = _LargeCalls()
# By a kernel's function, the one of NumPy's that is all it does for float32.
float32_ufuncs: dict[Callable[..., Any], np.ufunc] = {}


def small_call(config: KernelConfig) -> SmallCall:
    """Make the function that runs a kernel's small calls, given the inputs and the attributes.

    Most kernels take one input or two. Those are passed by position, which needs no loop or dict.
    """
    if config.backend_name in backends.with_own_memory:
        return lambda inputs, attrs: None
    keys = positional_keys(config.kernel_func)
    if len(keys) not in (1, 2) or keys == ("tensors",) or config.kernel_name in UNBOUNDED_KERNELS:
        return _of_any(config)
    return _of_one(config, *keys) if len(keys) == 1 else _of_two(config, *keys)


def positional_keys(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of the arguments that a kernel's function takes by position too."""
    if type(function) is not FunctionType:
        return ()
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _of_one(config: KernelConfig, key: str) -> SmallCall:
    function, ufunc = config.kernel_func, float32_ufuncs.get(config.kernel_func)
    halvings = large_calls.halvings.get(config.kernel_name, 0)

    def call(inputs: Mapping[Any, Any], attrs: Mapping[str, Any]) -> Result | None:
        x = inputs.get(key)
        if type(x) is not Tensor or len(inputs) != 1:
            return None
        a = x._data
        if type(a) is not ndarray or not 0 < a.size < large_calls.smallest >> halvings:
            result = large_calls.run(config, inputs, attrs, True)
            if result is not None or type(a) is not ndarray or not a.size:
                return result
        if attrs:
            y = quiet().run(function, a, **attrs)
        else:
            y = quiet().run(ufunc if ufunc and x._dtype == "float32" else function, a)
        if type(y) is ndarray and y.dtype is FLOAT32:
            return Tensor(y, "float32")
        return host_result(config, y)

    return call


def _of_two(config: KernelConfig, first: str, second: str) -> SmallCall:
    function, ufunc = config.kernel_func, float32_ufuncs.get(config.kernel_func)
    # Halved at least once, that size has a square within the limit on a tensor's size.
    halvings = large_calls.halvings.get(config.kernel_name) or 1

    def call(inputs: Mapping[Any, Any], attrs: Mapping[str, Any]) -> Result | None:
        left, right = inputs.get(first), inputs.get(second)
        if type(left) is not Tensor or type(right) is not Tensor or len(inputs) != 2:
            return None
        a, b, small = left._data, right._data, large_calls.smallest >> halvings
        if not (type(a) is type(b) is ndarray and 0 < a.size < small and 0 < b.size < small):
            result = large_calls.run(config, inputs, attrs, True)
            if result is not None or not (type(a) is type(b) is ndarray and a.size and b.size):
                return result
            if a.size * b.size > MOST_VALUES and not (ufunc and a.shape == b.shape):
                size_limit.check_call(config.kernel_name, inputs, attrs)
        if attrs:
            y = quiet().run(function, a, b, **attrs)
        elif ufunc and left._dtype == right._dtype == "float32":
            y = quiet().run(ufunc, a, b)
        else:
            y = quiet().run(function, a, b)
        if type(y) is ndarray and y.dtype is FLOAT32:
            return Tensor(y, "float32")
        return host_result(config, y)

    return call


def _of_any(config: KernelConfig) -> SmallCall:
    name, function = config.kernel_name, config.kernel_func

    def call(inputs: Mapping[Any, Any], attrs: Mapping[str, Any]) -> Result | None:
        arrays, bound, has_lists = {}, 1, False
        for key, x in inputs.items():
            if type(x) is not Tensor:
                return None
            if type(a := x._data) is not ndarray or (size := a.size) >= large_calls.smallest:
                return large_calls.run(config, inputs, attrs, True)
            arrays[key] = a
            bound *= size
            has_lists |= type(key) is tuple
        if not 0 < bound <= MOST_VALUES or name in UNBOUNDED_KERNELS:
            size_limit.check_call(name, inputs, attrs)
        named = regroup_lists(arrays) if has_lists else arrays
        return host_result(config, quiet().run(function, **named, **attrs))

    return call


def host_result(config: KernelConfig, result: Any) -> Result:
    """Make tensors of what a NumPy kernel has returned."""
    if type(result) is ndarray and (dtype := DTYPE_NAMES.get(result.dtype)):
        return Tensor(result, dtype)
    if isinstance(result, (list, tuple)):
        return [_host_tensor(config, item) for item in result]
    return _host_tensor(config, result)


def _host_tensor(config: KernelConfig, result: Any) -> Tensor:
    if isinstance(result, (ndarray, np.generic)):
        dtype = DTYPE_NAMES.get(result.dtype)
        if dtype is not None:
            return Tensor(np.asarray(result), dtype)
    return wrap(to_array(f"the result of {config.kernel_name}", result))
