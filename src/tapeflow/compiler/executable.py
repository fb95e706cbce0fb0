"""Handing a graph to a backend, whose compiled code works on its own buffers."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tapeflow.core.backend import Backend
from tapeflow.core.buffers import buffer_of, tensor_of
from tapeflow.core.deferred import Form, form_of
from tapeflow.core.graph import Executable, Graph, Runner
from tapeflow.core.replay import Replay
from tapeflow.core.tensor import Tensor


def executable_for(graph: Graph, backend: Backend) -> Executable:
    compiled = backend.compile(graph)
    if compiled is None:
        return Replay(graph)
    if backend._compiles_for_tensors:
        return cast(Executable, compiled)
    expected = [(y.dtype, y.shape) for y in graph.outputs]

    def bind(weights: Sequence[Tensor]) -> Runner:
        run_on_buffers = compiled([buffer_of(backend, weight) for weight in weights])

        def run(inputs: Sequence[Tensor]) -> list[Tensor]:
            buffers = run_on_buffers([buffer_of(backend, x) for x in inputs])
            outputs = [tensor_of(backend, buffer) for buffer in buffers]
            if (found := [(y.dtype, y.shape) for y in outputs]) != expected:
                name = type(backend).__name__
                raise ValueError(f"jit: the code from {name}.compile gave {found}, not {expected}")
            return outputs

        return run

    return bind


def executable_for_forms(graph: Graph, backend: Backend, weights: Sequence[Tensor]) -> Executable:
    """Like `executable_for`, with code that reads the narrow ones among `weights` as they are.

    It is compiled again if it gets weights in other forms, as it does once they have been trained.
    """

    @functools.lru_cache(1)
    def compiled_for(*forms: Form | None) -> Executable:
        pairs = zip(graph.weights, forms, strict=True)
        renamed = {x: replace(x, form=form) for x, form in pairs}
        return executable_for(graph.with_weights(renamed), backend)

    def executable(weights: Sequence[Tensor]) -> Executable:
        return compiled_for(*(form_of(x._data) for x in weights))

    first = executable(weights)
    return first if isinstance(first, Replay) else lambda weights: executable(weights)(weights)
