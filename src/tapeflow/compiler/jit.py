"""`tf.jit`: when to trace, when to run a plan, and when to fall back."""

import functools
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, ParamSpec, TypeVar, overload

from tapeflow.compiler.mode import get_jit_mode
from tapeflow.compiler.plan import Plan
from tapeflow.compiler.signature import Template, signature, take_tensors, template_of
from tapeflow.core.backend import backends
from tapeflow.core.context import listeners, listening, one_off
from tapeflow.core.debug_mode import debugging
from tapeflow.core.errors import JitError, JitFallbackWarning
from tapeflow.core.gradient_registry import rules
from tapeflow.core.kernel_registry import kernels
from tapeflow.core.replay import ShapeChangedError
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Obstacle, Trace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_SIGNATURES = 32
_MOST_PLANS_PER_SIGNATURE = 4
# A patient function's first call, and the one that is traced.
_EAGER_CALLS = 2


class _Compiled(NamedTuple):
    plan: Plan
    results: Template


@dataclass
class _History:
    """What is known about the calls with one signature."""

    calls: int = 0
    plans: list[_Compiled] = field(default_factory=list)
    made_variables: bool = False
    is_eager: bool = False


@dataclass
class WarmUp:
    """How many eager calls each list of shapes has had, so that another process can go on from it.

    A plan rounds otherwise than eager ops do, so exact repeats must switch over at the same call.
    """

    calls: dict[str, int] = field(default_factory=dict)
    inherited: dict[str, int] = field(default_factory=dict)

    def count(self, history: _History, tensors: list[Tensor]) -> None:
        shapes = str([x.shape for x in tensors])
        if history.calls == 1:
            history.calls += self.inherited.pop(shapes, 0)
        self.calls.pop(shapes, None)
        self.calls[shapes] = min(history.calls, _EAGER_CALLS)
        if len(self.calls) > MOST_SIGNATURES:
            del self.calls[next(iter(self.calls))]


class Jitted:
    """A function with its cache of plans.

    With `is_patient`, the first call with a signature runs eagerly, so that a shape that comes only
    once costs no compile.
    """

    def __init__(
        self, function: Callable[..., Any], *, strict: bool = False, is_patient: bool = False
    ) -> None:
        self._function, self._strict, self._is_patient = function, strict, is_patient
        self._has_warned = False
        self.warm_up: WarmUp | None = None
        self.forget()

    def forget(self) -> None:
        self._history = functools.lru_cache(MOST_SIGNATURES)(lambda *key: _History())

    def __getstate__(self) -> dict[str, Any]:
        # Plans hold the original's variables, so a copy must trace its own.
        return {name: item for name, item in vars(self).items() if name != "_history"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.forget()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = "never" if debugging.is_on else get_jit_mode()
        if listeners.tapes or listeners.trace is not None or mode == "never":
            template, given = take_tensors((args, kwargs), convert_arrays=True)
            args, kwargs = template.filled(given)
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        call = signature(args, tensors), signature((kwargs,), tensors) if kwargs else None
        history = self._history(call, backends.active, kernels.version, rules.version)
        history.calls += 1
        if self.warm_up is not None and history.calls <= _EAGER_CALLS:
            self.warm_up.count(history, tensors)
        if history.is_eager:
            return self._call((args, kwargs), tensors)
        if self._is_patient and history.calls == 1 and mode == "auto":
            with one_off():
                return self._call((args, kwargs), tensors)
        for plan, results in history.plans:
            if plan.is_current():
                try:
                    return results.filled(plan.run(tensors))
                except ShapeChangedError as error:
                    reason = f"the shape that {error} returns depends on data"
                    self._fall_back(history, Obstacle.here(reason))
                    return self._call((args, kwargs), tensors)
        return self._trace(history, (args, kwargs), tensors)

    def _call(self, arguments: Any, tensors: list[Tensor]) -> Any:
        args, kwargs = template_of(arguments).filled(tensors)
        return self._function(*args, **kwargs)

    def _trace(self, history: _History, arguments: Any, tensors: list[Tensor]) -> Any:
        trace = Trace(strict=self._strict)
        with listening((), trace), one_off() if self._is_patient else nullcontext():
            returned = self._call(arguments, [trace.add_argument(x) for x in tensors])
        results, outputs = take_tensors(returned, convert_arrays=False)
        obstacle = trace.obstacle or (trace.new_variable if history.made_variables else None)
        if obstacle is None and (leaf := results.opaque_leaf()) is not None:
            obstacle = Obstacle.here(f"it returns a {type(leaf).__name__}, which is not a tensor")
        if obstacle is not None:
            self._fall_back(history, obstacle)
        elif trace.new_variable is not None:
            # Perhaps it only sets itself up. The next call shows whether it does so again.
            history.made_variables = True
        else:
            plan = Plan(trace, outputs, backends.named(backends.active))
            history.plans = [_Compiled(plan, results), *history.plans][:_MOST_PLANS_PER_SIGNATURE]
            is_resumed = self.warm_up is not None and history.calls > _EAGER_CALLS
            if get_jit_mode() == "always" or is_resumed:
                return results.filled(plan.run(tensors, [feed.first for feed in trace.feeds]))
        trace.commit()
        return returned

    def _fall_back(self, history: _History, obstacle: Obstacle) -> None:
        if self._strict:
            raise JitError(f"jit: cannot compile the function, because {obstacle}")
        history.is_eager = True
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self._function, "__name__", "the function")
            message = f"jit: {name} runs eagerly, because {obstacle}"
            warnings.warn_explicit(message, JitFallbackWarning, obstacle.filename, obstacle.line)


@overload
def jit(f: Callable[Arguments, Result], *, strict: bool = False) -> Callable[Arguments, Result]: ...
@overload
def jit(
    *, strict: bool = False
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]: ...
def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Callable[..., Any]:
    """Compile `f` into one plan for each combination of argument shapes, dtypes and plain values.

    The first call runs `f` and records it; later ones run the plan and not `f`. Variables, their
    assignments and random numbers stay live. Other Python state is frozen at that first call.

    If `f` reads a value that may differ between calls, it runs eagerly and warns once. With
    `strict`, it raises `JitError` instead.

    >>> total = tf.variable(0.0)
    >>> @tf.jit
    ... def accumulate(x):
    ...     total.assign(total + tf.sum(x))
    >>> for _ in range(3):
    ...     accumulate(tf.ones([2]))
    >>> total.item()
    6.0
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    if not callable(f):
        raise TypeError(f"jit: expected a function, got a {type(f).__name__}")
    jitted = Jitted(f, strict=strict).__call__

    # A plain function, so that it also works as a method.
    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return jitted(*args, **kwargs)

    return call
