"""Non-max suppression, with the reference kernels' loop over the boxes in generated code."""

import ctypes
from functools import partial

import numpy as np

from tapeflow.backends.cpu import suppression
from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.core.discovery import importing
from tapeflow.core.dtypes import Array
from tapeflow.core.kernel_registry import KernelConfig, register_kernel

# Fewer boxes are not worth loading LLVM for.
_FEWEST_BOXES = 128


def _greedy(edges: Array, most: int, limit: float) -> Array:
    count = edges.shape[1]
    suits = edges.dtype == np.float32 and edges.shape == (4, count) and count >= _FEWEST_BOXES
    if not suits or most < 1 or not can_generate_code():
        return suppression.greedy(edges, most, limit)

    with importing:
        from tapeflow.backends.native import memory, pool
        from tapeflow.backends.native.codegen.cache import current_target, load
        from tapeflow.backends.native.codegen.runtime import StepWord
        from tapeflow.backends.native.codegen.suppression import (
            SuppressionKernel,
            limit_in_parts,
            suppression_space,
        )

    target = current_target()
    most, code = min(most, count), load(SuppressionKernel(), target)
    order = np.arange(-1, count, dtype=np.int32)
    order[0] = count
    arrays = [memory.dense(x) for x in (edges, order, limit_in_parts(limit))]
    arrays.append(memory.allocate((suppression_space(most, target.lanes),), order.dtype))
    bases = (ctypes.c_void_p * 4)(*(address for _, address in arrays))
    arguments = [0, 0, 1, 0, 2, 0, 3, 0, count, most]
    step = [StepWord.ARGUMENTS + len(arguments), code.address, 1, 1, *arguments]
    _words, address = memory.dense(np.array([*step, 0], np.int64))
    pool.run_steps(address, bases, is_parallel=False)
    found, _ = arrays[-1]
    return found[1 : 1 + found[0]]


for _name, _reference in [
    ("NonMaxSuppressionV3", suppression.suppress),
    ("NonMaxSuppressionV4", suppression.suppress_and_pad),
    ("NonMaxSuppressionV5", suppression.suppress_with_scores),
]:
    _kernel = partial(_reference, choose=_greedy)
    register_kernel(KernelConfig(_name, "native", _kernel, data_dependent_shape=True))
