"""The process's random state: a seed and a count of the keys drawn from it."""

import itertools
import os
import threading
from collections.abc import Iterator

import numpy as np

from tapeflow.core.context import listeners
from tapeflow.core.tensor import Tensor, wrap

_draws: Iterator[tuple[float, int]]
_is_seeded = False


class _ThreadState(threading.local):
    draws: Iterator[tuple[float, int]] | None = None


_this_thread = _ThreadState()


def set_seed(seed: int) -> None:
    """Make all later random ops, initial weights and shuffles repeatable.

    Args:
        seed: The number that picks the sequence. Setting it again starts that sequence over.

    >>> tf.set_seed(7); first = tf.random_uniform([3]).tolist()
    >>> tf.set_seed(7); tf.random_uniform([3]).tolist() == first
    True
    """
    global _draws, _is_seeded
    _draws, _is_seeded = _stream(_checked(seed)), True


def random_key(seed: float | None = None) -> Tensor:
    """Return two int32 words for a random kernel: always the same for a seed, else new ones."""
    if seed is not None:
        return _key(_checked(seed), -1)
    return _next_key() if listeners.trace is None else listeners.trace.add_key(_next_key)


def position() -> tuple[float, int]:
    """Return the process's seed, and the number of keys drawn from it."""
    seed, count = next(_draws)
    move_to(seed, count)
    return seed, count


def move_to(seed: float, count: int) -> None:
    global _draws
    _draws = zip(itertools.repeat(seed), itertools.count(count))


def draw_apart(key: Tensor) -> None:
    """Give this thread its own stream, so that its draws do not race with those of the others."""
    _this_thread.draws = _stream(int.from_bytes(key.numpy().tobytes()))


def numpy_generator() -> "np.random.Generator":
    """Return a generator for work outside kernels, such as shuffling, that obeys `set_seed`."""
    return np.random.default_rng(random_key().numpy().view(np.uint32))


def _checked(seed: float) -> float:
    if not isinstance(seed, int | float | np.integer):
        raise TypeError(f"a seed must be a number, got {seed!r}")
    return int(seed) if float(seed).is_integer() else float(seed)


def _stream(seed: float) -> Iterator[tuple[float, int]]:
    return zip(itertools.repeat(seed), itertools.count())


def _next_key() -> Tensor:
    return _key(*next(_this_thread.draws or _draws))


def _key(seed: float, count: int) -> Tensor:
    # On first need, as it loads OpenSSL.
    import hashlib

    digest = hashlib.blake2s(f"{seed} {count}".encode(), digest_size=8).digest()
    return wrap(np.frombuffer(digest, np.int32))


def _seed_from_the_system() -> None:
    global _draws
    if not _is_seeded:
        _draws = _stream(int.from_bytes(os.urandom(16)))


_seed_from_the_system()
if hasattr(os, "register_at_fork"):
    # Otherwise forked workers would all draw the same numbers.
    os.register_at_fork(after_in_child=_seed_from_the_system)
