"""Greedy generation with GPT-2: the same loop for every library."""

from collections.abc import Callable

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import GPT2_HEADS, GPT2_LAYERS, GPT2_WIDTH, Array

PROMPT_TOKENS, NEW_TOKENS = 96, 32


def repeated(step: Callable[[Array, int], Array]) -> Callable[[], Array]:
    """Read the prompt now. Each call then continues it anew, and returns the last logits.

    `step` takes tokens and the position of their first, and returns their logits.
    """
    first = step(workloads.token_ids(PROMPT_TOKENS), 0)[:, -1:].copy()

    def generate() -> Array:
        logits = first
        for position in range(PROMPT_TOKENS, PROMPT_TOKENS + NEW_TOKENS):
            logits = step(logits.argmax(-1), position)
        return logits

    return generate


def from_file(predict: Callable[[list], list]) -> Callable[[], Array]:
    """Generate with the ONNX file. Its cache goes back in as the runtime gave it."""
    empty = np.zeros((1, GPT2_HEADS, 0, GPT2_WIDTH // GPT2_HEADS), np.float32)
    caches = {0: [empty] * (2 * GPT2_LAYERS)}

    def step(ids: Array, position: int) -> Array:
        end = position + ids.shape[1]
        past = caches[position] if position == PROMPT_TOKENS else caches.pop(position)
        inputs = [ids, np.ones((1, end), np.int64), np.arange(position, end)[None], *past]
        logits, *caches[end] = predict(inputs)
        return np.asarray(logits)

    return repeated(step)
