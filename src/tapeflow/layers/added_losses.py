"""The losses that layers add while they run: by `add_loss`, and by activity regularizers."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from tapeflow.compiler.first_call import FirstCall
from tapeflow.control.bodies import BodyTrace
from tapeflow.core.context import listeners, unobserved
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.core.variable import Variable
from tapeflow.layers.regularizers import Regularizer
from tapeflow.layers.rules import penalty
from tapeflow.ops.creation import clone, zeros
from tapeflow.ops.operands import with_dtype

if TYPE_CHECKING:
    from tapeflow.layers.base import Layer


class CompiledLoss(Variable):
    """Where a plan leaves a loss, for the program to read after the compiled function."""

    __slots__ = ()


class Ledger:
    """The losses of each layer: of its latest call, of all calls, or of none."""

    def __init__(self, keeps: Literal["latest", "all", "none"]) -> None:
        self.keeps = keeps
        self.by_layer: weakref.WeakKeyDictionary[Layer, list[Tensor]] = weakref.WeakKeyDictionary()
        self.is_used = False

    def add(self, layer: Layer, loss: Tensor) -> None:
        self.by_layer.setdefault(layer, []).append(loss)
        self.is_used = True

    def forget(self, outer: Layer | None) -> None:
        if self.is_used and self.keeps == "latest" and self.by_layer and outer is not None:
            for layer in outer._all_layers():
                self.by_layer.pop(layer, None)

    def losses(self) -> list[Tensor]:
        return [loss for losses in self.by_layer.values() for loss in losses]


class _Script:
    """The calls and losses of one `tf.jit` trace, which its plan notes again before each run."""

    def __init__(self) -> None:
        # A layer with None is the start of its call.
        self.events: list[tuple[weakref.ref[Layer], CompiledLoss | None]] = []
        self.has_losses = False

    def replay(self) -> bool:
        if self.has_losses or _thread.ledger.is_used:
            for reference, loss in self.events:
                if loss is None:
                    _thread.ledger.forget(reference())
                elif (layer := reference()) is not None:
                    _thread.ledger.add(layer, loss)
        return True


class _Thread(threading.local):
    def __init__(self) -> None:
        self.ledger = self.programs_ledger = Ledger("latest")
        # The outermost layer that is running, and the identity of the trace in which it began.
        self.outermost: tuple[Callable[[], Layer | None], int] = (lambda: None, 0)


_thread = _Thread()
_scripts: weakref.WeakKeyDictionary[FirstCall, _Script] = weakref.WeakKeyDictionary()


@contextmanager
def own_ledger(keeps: Literal["latest", "all", "none"]) -> Iterator[Ledger]:
    """Keep the losses of a block apart from those of the program's own calls."""
    outer = _thread.ledger, _thread.outermost
    try:
        _thread.ledger = Ledger(keeps)
        yield _thread.ledger
    finally:
        _thread.ledger, _thread.outermost = outer


def begin_call(layer: Layer) -> None:
    """Note that the program, and not another layer, calls `layer`."""
    trace = listeners.trace
    _thread.outermost = weakref.ref(layer), id(trace)
    _thread.ledger.forget(layer)
    if trace is not None and (script := _script()) is not None:
        script.events.append((weakref.ref(layer), None))


def note_loss(layer: Layer, given: TensorLike) -> None:
    loss, ledger, trace = as_tensor("add_loss", given), _thread.ledger, listeners.trace
    if ledger.keeps == "none":
        return
    outermost, began_in = _thread.outermost
    if isinstance(trace, BodyTrace) and began_in != id(trace):
        trace.give_up("it adds a loss")
    loss = _as_float(loss).sum()
    # Tapes and traces take this for the loss itself, but the check for leaks does not know it.
    twin = Tensor(loss._data, loss.dtype)
    twin._serial = loss._serial
    # The next call forgets only its own layers' losses, so one from a closure counts as its own.
    if ledger.keeps == "latest" and (outer := outermost()) is not None:
        layer = layer if layer in outer._all_layers() else outer
    ledger.add(layer, twin)
    if (script := _script()) is not None:
        with unobserved():
            result = CompiledLoss(zeros((), loss.dtype), trainable=False)
        script.events.append((weakref.ref(layer), result.assign(loss)))
        script.has_losses = True


def note_activity(layer: Layer, regularizer: Regularizer, outputs: Tensor | list[Tensor]) -> None:
    """As in Keras, the penalty is per sample, so that it does not grow with the batch."""
    for y in outputs if isinstance(outputs, list) else [outputs]:
        samples = y.shape[0] if y.ndim else 1
        # A free number of samples is an export's, which holds no loss.
        if _thread.ledger.keeps != "none" and isinstance(samples, int):
            note_loss(layer, penalty(layer.name, regularizer, _as_float(y)) / max(samples, 1))


def losses_of(layer: Layer) -> list[Tensor]:
    by_layer = _thread.ledger.by_layer
    added = (loss for inner in layer._all_layers() for loss in by_layer.get(inner, ()))
    return [*map(clone, added), *layer._penalties()]


def _script() -> _Script | None:
    """Return that of the `tf.jit` function in tracing, after which the program may read losses."""
    trace = listeners.trace
    if not isinstance(trace, FirstCall) or _thread.ledger is not _thread.programs_ledger:
        return None
    if trace not in _scripts:
        _scripts[trace] = _Script()
        # A plan asks its assumptions before each run.
        trace.assume(_scripts[trace].replay)
    return _scripts[trace]


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype == "float64" else with_dtype(x, "float32")
