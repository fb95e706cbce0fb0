"""`run_kernel`, the one door through which every computation passes."""

import contextvars
import math
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy import ndarray

from tapeflow.core.arrays import to_array
from tapeflow.core.backend import backends
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.context import listeners
from tapeflow.core.debug_mode import check_for_new_nan, debugging
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import DTYPE_NAMES
from tapeflow.core.errors import DTypeError
from tapeflow.core.inputs import InputKey, flatten_lists, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig, find_kernel, kernels
from tapeflow.core.masks import live_masks, lost_masks, note_op
from tapeflow.core.narrow_kernels import narrow_result
from tapeflow.core.size_limit import MOST_VALUES, UNBOUNDED_KERNELS, size_limit
from tapeflow.core.tensor import Tensor, wrap

# NaN and infinity are results, not warnings. NumPy keeps that setting in a context variable, and
# entering a prepared context costs a tenth of what `np.errstate` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy
_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class _LargeCalls:
    """What a backend may do in place of a NumPy kernel, once an input has `smallest` values.

    Its function gets the kernel, the tensors, the attributes, and whether the result may be
    `Deferred`. It returns the result, or None to have the kernel run.
    """

    def __init__(self) -> None:
        # From here, NumPy takes longer over a sum or an exponential than a plan's call does.
        self.smallest = 1 << 16
        self.by_backend: dict[str, Callable[..., Tensor | list[Tensor] | None]] = {}


large_calls = _LargeCalls()


def run_kernel(
    name: str,
    inputs: Mapping[str, Tensor | Sequence[Tensor] | None] | Sequence[Tensor],
    attrs: Mapping[str, Any] | None = None,
) -> Tensor | Any:
    """Run a kernel on the active backend, where gradients and `jit` see it.

    Args:
        name: A registered kernel, such as "Sin". If the backend lacks it, that of `cpu` runs.
        inputs: Tensors, or lists of them, by name. A bare list stands for `{"tensors": list}`.
        attrs: The kernel's other keywords, which are plain values and get no gradient.

    Returns:
        A tensor, or a list of them for a kernel with several outputs.

    >>> tf.run_kernel("Tile", {"x": tf.tensor([1, 2])}, {"reps": (2,)}).tolist()
    [1.0, 2.0, 1.0, 2.0]
    """
    try:
        config = kernels.memo[backends.active][name]
    except KeyError:
        config = None
    config = config or find_kernel(name)
    tensors: Any = inputs
    # Small ops spend most of their time here, so the usual call takes no detour: its inputs are
    # single tensors in NumPy's memory, and nobody times or checks it.
    arrays: dict[str, Any] | None = None
    if type(inputs) is dict:
        arrays, bound = {}, 1
        for key in tensors:
            x = tensors[key]
            if type(x) is not Tensor or type(data := x._data) is not ndarray:
                arrays = None
                break
            if (size := data.size) >= large_calls.smallest:
                arrays = None
                break
            arrays[key] = data
            bound *= size
    if arrays is None:
        tensors = _flat_tensors(name, inputs)
    is_watched = listeners.recorder or debugging.is_on
    if listeners.trace is not None:
        result = listeners.trace.run(config, tensors, attrs or {})
    elif arrays is None or is_watched or config.backend_name in backends.with_own_memory:
        result = execute(config, tensors, attrs or _NO_ATTRS)
    else:
        if bound > MOST_VALUES or not bound or name in UNBOUNDED_KERNELS:
            size_limit.check_call(name, tensors, attrs or _NO_ATTRS)
        if attrs:
            y = quiet().run(config.kernel_func, **arrays, **attrs)
        else:
            y = quiet().run(config.kernel_func, **arrays)
        dtype = DTYPE_NAMES.get(y.dtype) if type(y) is ndarray else None
        result = _host_result(config, y) if dtype is None else Tensor(y, dtype)
    if live_masks or lost_masks:
        note_op(tensors.values(), result)
    for tape in listeners.tapes:
        tape.record(name, tensors, attrs or _NO_ATTRS, result)
    return result


def execute(
    config: KernelConfig, tensors: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
) -> Tensor | list[Tensor]:
    """Call a kernel without telling tapes or a trace."""
    recorder = listeners.recorder
    if recorder is None and not debugging.is_on:
        is_in_gradient = bool(listeners.tapes) or listeners.is_pulling_back
        return _call(config, tensors, attrs, is_in_gradient and listeners.trace is None)
    try:
        # What the kernel runs in turn is part of its own time.
        listeners.recorder, start = None, time.perf_counter()
        result = _call(config, tensors, attrs, False)
        seconds = time.perf_counter() - start
    finally:
        listeners.recorder = recorder
    outputs = result if isinstance(result, list) else [result]
    if recorder is not None:
        recorder.add_call(config.kernel_name, seconds, tensors.values(), outputs)
    if debugging.is_on:
        check_for_new_nan(config.kernel_name, tensors, outputs)
    return result


def _call(
    config: KernelConfig,
    tensors: Mapping[InputKey, Tensor],
    attrs: Mapping[str, Any],
    may_wait: bool,
) -> Tensor | list[Tensor]:
    bound, is_large, is_narrow = 1.0, False, False
    for tensor in tensors.values():
        size = math.prod(tensor._shape)
        bound *= size
        is_large |= size >= large_calls.smallest
        is_narrow |= type(tensor._data) is Deferred
    if not 0 < bound <= MOST_VALUES or config.kernel_name in UNBOUNDED_KERNELS:
        size_limit.check_call(config.kernel_name, tensors, attrs)
    if config.backend_name in backends.with_own_memory:
        return _execute_on_device(config, tensors, attrs)
    if is_narrow and (narrow := narrow_result(config, tensors, attrs)) is not None:
        return wrap(narrow)
    run_large = large_calls.by_backend.get(backends.active) if is_large and bound else None
    if run_large and (result := run_large(config, tensors, attrs, may_wait)) is not None:
        return result
    arrays = regroup_lists({key: tensor._array() for key, tensor in tensors.items()})
    return _host_result(config, quiet().run(config.kernel_func, **arrays, **attrs))


def _host_result(config: KernelConfig, result: Any) -> Tensor | list[Tensor]:
    if isinstance(result, (list, tuple)):
        return [_host_tensor(config, item) for item in result]
    return _host_tensor(config, result)


def _flat_tensors(name: str, inputs: Any) -> dict[InputKey, Tensor]:
    if type(inputs) is dict:
        current: dict[InputKey, Tensor] = {}
        for key, item in inputs.items():
            if not isinstance(item, Tensor):
                break
            current[key] = item._current()
        else:
            return current
    flat = flatten_lists(inputs if isinstance(inputs, Mapping) else {"tensors": inputs})
    for key, item in flat.items():
        if not isinstance(item, Tensor):
            raise DTypeError(f"{name}: input {key} must be a tensor, got {type(item).__name__}")
    return {key: item._current() for key, item in flat.items()}


def _host_tensor(config: KernelConfig, result: Any) -> Tensor:
    if isinstance(result, (ndarray, np.generic)):
        dtype = DTYPE_NAMES.get(result.dtype)
        if dtype is not None:
            return Tensor(np.asarray(result), dtype)
    return wrap(to_array(f"the result of {config.kernel_name}", result))


def _execute_on_device(
    config: KernelConfig, tensors: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
) -> Tensor | list[Tensor]:
    backend = backends.named(config.backend_name)
    buffers = regroup_lists({key: buffer_of(backend, x) for key, x in tensors.items()})
    result = config.kernel_func(**buffers, **attrs)
    if type(result) is list:
        return [tensor_of(backend, item) for item in result]
    return tensor_of(backend, result)
