"""The worker threads. They spin in machine code while there is work, and sleep in Python."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from tapeflow.backends.native import memory
from tapeflow.backends.native.codegen.bands import WINDOW_BYTES
from tapeflow.backends.native.codegen.cache import Generator, current_target, load
from tapeflow.backends.native.codegen.runtime import LINE_WORDS, PoolWord, RunSteps, WorkerLoop
from tapeflow.backends.native.threads import get_num_threads

# Calling through CFUNCTYPE releases the GIL.
_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class _Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        words = PoolWord.SHARES + threads * LINE_WORDS
        self._shared, self.address = memory.allocate((words,), np.dtype(np.int64))
        self._shared[:] = 0
        self._shared[PoolWord.THREADS] = threads
        self._shared[PoolWord.YIELD_FUNCTION] = _yield_function()
        self._is_retired = False
        # A worker sleeps on its lock until `wake` releases it.
        self._wakeups = [threading.Lock() for _ in range(1, threads)]
        for thread, wakeup in enumerate(self._wakeups, 1):
            arguments = (_function(WorkerLoop()), thread, wakeup)
            name = f"tapeflow-{thread}"
            threading.Thread(target=self._serve, args=arguments, name=name, daemon=True).start()

    def wake(self) -> None:
        for wakeup in self._wakeups:
            if wakeup.locked():
                wakeup.release()

    def retire(self) -> None:
        self._is_retired = True
        self.wake()

    def _serve(self, loop: Callable[..., None], thread: int, wakeup: threading.Lock) -> None:
        _workspace, address = memory.allocate((WINDOW_BYTES,), np.dtype(np.uint8))
        while wakeup.acquire() and not self._is_retired:
            loop(address, None, self.address, thread)


def _yield_function() -> int | None:
    """Return the address of the system's function that lets another thread have this core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


_pool: _Pool | None = None
_in_use = threading.Lock()


def run_steps(
    steps: int, bases: object, *, is_parallel: bool, run: Callable[..., None] | None = None
) -> None:
    """Run the steps at an address. If another call has the workers, this one works alone.

    `run` is called in place of `steps_runner()`, with its arguments.
    """
    global _pool
    run = run or steps_runner()
    if not is_parallel or _in_use.locked():
        run(steps, bases, 0, 0)
        return
    with _in_use:
        threads = get_num_threads()
        if _pool is None or _pool.threads != threads:
            if _pool is not None:
                _pool.retire()
            _pool = _Pool(threads)
        _pool.wake()
        run(steps, bases, _pool.address if threads > 1 else 0, 0)


@cache
def steps_runner() -> Callable[..., None]:
    return _function(RunSteps())


@cache
def _function(generator: Generator) -> Callable[..., None]:
    code = load(generator, current_target())
    code.keep_until_exit()
    return _Function(code.address)


def _forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    global _pool, _in_use
    _pool, _in_use = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
