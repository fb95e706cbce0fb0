"""`run_kernel`, the one door through which every computation passes."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tapeflow.core.backend import Backend, backends
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.context import listeners
from tapeflow.core.debug_mode import check_for_new_nan, debugging
from tapeflow.core.deferred import Deferred
from tapeflow.core.errors import DTypeError
from tapeflow.core.inputs import InputKey, flatten_lists, regroup_lists
from tapeflow.core.kernel_registry import KernelConfig, find_kernel, is_stock, kernels, stock_kernel
from tapeflow.core.masks import live_masks, lost_masks, note_op
from tapeflow.core.narrow_kernels import narrow_result
from tapeflow.core.size_limit import MOST_VALUES, UNBOUNDED_KERNELS, size_limit
from tapeflow.core.small_calls import SmallCall, host_result, large_calls, quiet, small_call
from tapeflow.core.tensor import Tensor, wrap

_NO_ATTRS: Mapping[str, Any] = {}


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
    attrs = attrs or _NO_ATTRS
    tensors: Any = inputs
    result = run_small = None
    if listeners.trace is None and listeners.recorder is None and not debugging.is_on:
        try:
            run_small = kernels.memo[backends.active][name]
        except KeyError:
            run_small = _prepare(name)
        if type(inputs) is dict:
            result = run_small(inputs, attrs)
    if result is None:
        # Variables are read, and lists taken apart.
        tensors = _flat_tensors(name, inputs)
        if listeners.trace is not None:
            result = listeners.trace.run(find_kernel(name), tensors, attrs or {})
        elif run_small is None or (result := run_small(tensors, attrs)) is None:
            result = execute(find_kernel(name), tensors, attrs)
    if live_masks or lost_masks:
        note_op(tensors.values(), result)
    for tape in listeners.tapes:
        tape.record(name, tensors, attrs, result)
    return result


def _prepare(name: str) -> SmallCall:
    # Read first, so that a kernel which another thread replaces meanwhile is not kept.
    memo = kernels.memo.setdefault(backends.active, {})
    run_small = memo[name] = small_call(find_kernel(name))
    return run_small


def execute(
    config: KernelConfig, tensors: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
) -> Tensor | list[Tensor]:
    """Call a kernel without telling tapes or a trace."""
    recorder = listeners.recorder
    if recorder is None and not debugging.is_on:
        return _call(config, tensors, attrs)
    try:
        # What the kernel runs in turn is part of its own time.
        listeners.recorder, start = None, time.perf_counter()
        result = _call(config, tensors, attrs)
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
    config: KernelConfig, tensors: Mapping[InputKey, Tensor], attrs: Mapping[str, Any]
) -> Tensor | list[Tensor]:
    bound, is_narrow = 1.0, False
    for tensor in tensors.values():
        bound *= math.prod(tensor._shape)
        is_narrow |= type(tensor._data) is Deferred
    if not 0 < bound <= MOST_VALUES or config.kernel_name in UNBOUNDED_KERNELS:
        size_limit.check_call(config.kernel_name, tensors, attrs)
    if config.backend_name in backends.with_own_memory:
        backend, name = backends.named(config.backend_name), config.kernel_name
        if not (is_stock(config) and (listeners.is_on_host or backend._declines(name, tensors))):
            return _execute_on_device(backend, config, tensors, attrs)
        config = stock_kernel(name)
    if is_narrow and (narrow := narrow_result(config, tensors, attrs)) is not None:
        return wrap(narrow)
    is_large = large_calls.is_large(config.kernel_name, tensors.values())
    if is_large and (result := large_calls.run(config, tensors, attrs, False)) is not None:
        return result
    arrays = regroup_lists({key: tensor._array() for key, tensor in tensors.items()})
    return host_result(config, quiet().run(config.kernel_func, **arrays, **attrs))


def _flat_tensors(name: str, inputs: Any) -> dict[InputKey, Tensor]:
    is_named = type(inputs) is dict or (type(inputs) is not list and isinstance(inputs, Mapping))
    flat = flatten_lists(inputs if is_named else {"tensors": inputs})
    for key, item in flat.items():
        if type(item) is not Tensor:
            if not isinstance(item, Tensor):
                kind = type(item).__name__
                raise DTypeError(f"{name}: input {key} must be a tensor, got {kind}")
            flat[key] = item._current()
    return flat


def _execute_on_device(
    backend: Backend,
    config: KernelConfig,
    tensors: Mapping[InputKey, Tensor],
    attrs: Mapping[str, Any],
) -> Tensor | list[Tensor]:
    buffers = regroup_lists({key: buffer_of(backend, x) for key, x in tensors.items()})
    result = config.kernel_func(**buffers, **attrs)
    if type(result) is list:
        return [tensor_of(backend, item) for item in result]
    return tensor_of(backend, result)
