"""`tf.jit`: when to trace, when to run a plan, and when to fall back."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, overload

from tapeflow.compiler.general.generalizing import Abandoned, Generalizer, Offer
from tapeflow.compiler.mode import get_jit_mode
from tapeflow.compiler.retracing import RetraceGuard
from tapeflow.compiler.signature import Template, signature, take_tensors, template_of
from tapeflow.compiler.text_lengths import TextLengths
from tapeflow.compiler.warm_up import MOST_SIGNATURES, Decision, WarmUp
from tapeflow.core.backend import backends
from tapeflow.core.context import listeners, listening, one_off
from tapeflow.core.debug_mode import debugging
from tapeflow.core.discovery import importing
from tapeflow.core.errors import JitError, JitFallbackWarning
from tapeflow.core.gradient_registry import rules
from tapeflow.core.kernel_registry import kernels
from tapeflow.core.replay import ShapeChangedError
from tapeflow.core.tensor import Tensor
from tapeflow.core.trace import Obstacle
from tapeflow.pickles import pickled

if TYPE_CHECKING:
    from tapeflow.compiler.first_call import FirstCall
    from tapeflow.compiler.plan import Plan

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_PLANS_PER_SIGNATURE = 4
_CALLS_PER_RETRY = 64
_next_moment = itertools.count().__next__


class _Compiled(NamedTuple):
    plan: Plan
    results: Template


@dataclass
class _History:
    """What is known about the calls with one signature."""

    last_used: int
    plans: list[_Compiled] = field(default_factory=list)
    made_variables: bool = False
    is_eager: bool = False
    # Calls in a row that found every plan outdated.
    misses: int = 0
    # For a function that reads its texts' lengths, this has the plans.
    by_length: _ByLength | None = None


@pickled
class Jitted:
    """A function with its cache of plans. `warm_up` says which calls are worth one."""

    def __init__(
        self,
        function: Callable[..., Any],
        warm_up: WarmUp,
        *,
        strict: bool = False,
        guard: RetraceGuard | None = None,
    ) -> None:
        self._function, self.warm_up, self._strict, self._guard = function, warm_up, strict, guard
        self._has_warned = False
        self._drop_plans()

    def _drop_plans(self) -> None:
        self._histories: dict[tuple[Hashable, Hashable], _History] = {}
        self._generalizer = Generalizer(waits=self.warm_up.eager_calls > 0)

    def forget(self) -> None:
        self._drop_plans()
        self.warm_up.forget()

    def __getstate__(self) -> dict[str, Any]:
        # Plans hold the original's variables, so a copy must trace its own.
        left_out = ("_histories", "_generalizer")
        return {name: item for name, item in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_is_patient" in state:  # As 0.1.0 pickled it.
            eager_calls = int(state.pop("_is_patient"))
            state |= {"warm_up": state["warm_up"] or WarmUp(eager_calls), "_guard": None}
        vars(self).update(state)
        self._drop_plans()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_off = debugging.is_on or get_jit_mode() == "never"
        if listeners.tapes or listeners.trace is not None or is_off:
            template, given = take_tensors((args, kwargs), convert_arrays=True)
            args, kwargs = template.filled(given)
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        call = signature(args, tensors), signature((kwargs,), tensors) if kwargs else None
        setting = backends.active, kernels.version, rules.version
        history = self._histories.get(key := (call, setting))
        keys: Sequence[Tensor] = ()
        if history is not None:
            history.last_used = _next_moment()
            if history.is_eager:
                return self._call((args, kwargs), tensors)
            for plan, results in history.plans:
                if plan.is_current():
                    history.misses = 0
                    try:
                        return results.filled(plan.run(tensors))
                    except ShapeChangedError as error:
                        self._fall_back(history, Obstacle.here(error.reason))
                        return self._call((args, kwargs), tensors)
            if (by_length := history.by_length) is not None and by_length.is_current():
                return by_length(by_length.lengths(tensors), *args, **kwargs)
            history.misses += 1
            # What changes before every call, such as an annealed setting, is not worth compiling.
            if history.misses > _MOST_PLANS_PER_SIGNATURE and history.misses % _CALLS_PER_RETRY:
                return self._call((args, kwargs), tensors)
        # A run that is resumed must round as the whole run does, whatever shapes it has seen.
        elif not self.warm_up.is_resumable and (offer := self._offer(key, args, kwargs, tensors)):
            if isinstance(offer, Offer):
                return offer.run(tensors)
            keys = offer.keys
        plans = [other for _, other in self._histories].count(setting)
        decision = self.warm_up.decide(key, tensors, plans, was_traced=history is not None)
        if not decision.compiles and not keys:
            # Only tapeflow's own functions wait, and they are given no arrays to convert.
            with one_off(decision.is_one_off):
                return self._function(*args, **kwargs)
        if self._guard is not None:
            self._guard.note(self._function, args, kwargs)
        history = history or self._add_history(key)
        return self._trace(history, decision, (args, kwargs), tensors, keys)

    def _offer(
        self, key: tuple[Hashable, Hashable], args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Offer | Abandoned | None:
        def may_trace() -> bool:
            plans = (plan for x in self._histories.values() for plan, _ in x.plans)
            # A user's kernel has no shape rule.
            return not self._has_warned and all(n.op for p in plans for n in p.graph.nodes)

        offer = self._generalizer.offer(key, (args, kwargs), tensors, self._function, may_trace)
        if not isinstance(offer, Offer):
            return offer
        if offer.replaces:
            self._histories = {k: x for k, x in self._histories.items() if k not in offer.replaces}
        if offer.made is None:
            self._add_history(key).plans = [_Compiled(offer.plan, offer.results)]
        if offer.fed is not None and self._guard is not None:
            self._guard.note(self._function, args, kwargs)
        return offer

    def _add_history(self, key: tuple[Hashable, Hashable]) -> _History:
        # The table is replaced and not changed, since other threads may be reading it.
        latest = sorted(self._histories.items(), key=lambda item: -item[1].last_used)
        history = _History(_next_moment())
        self._histories = dict([(key, history), *latest][:MOST_SIGNATURES])
        return history

    def _call(self, arguments: Any, tensors: list[Tensor]) -> Any:
        args, kwargs = template_of(arguments).filled(tensors)
        return self._function(*args, **kwargs)

    def _call_traced(self, trace: FirstCall, arguments: Any, tensors: list[Tensor]) -> Any:
        args, kwargs = template_of(arguments).filled([trace.add_argument(x) for x in tensors])
        returned = self._function(*args, **kwargs)
        # Only `tf.jit` has a guard. What a model's own functions are given is not the user's.
        if self._guard is not None:
            trace.warn_of_changed_arguments(self._name, (args, kwargs), returned)
        return returned

    def _trace(
        self,
        history: _History,
        decision: Decision,
        arguments: Any,
        tensors: list[Tensor],
        keys: Sequence[Tensor],
    ) -> Any:
        # On first need, as the passes would make importing tapeflow a fifth slower.
        with importing:
            from tapeflow.compiler.first_call import FirstCall
            from tapeflow.compiler.plan import Plan

        trace = FirstCall(strict=self._strict, keys=keys)
        with listening((), trace), one_off(decision.is_one_off):
            returned = self._call_traced(trace, arguments, tensors)
        results, outputs = take_tensors(returned, convert_arrays=False)
        obstacle = trace.obstacle or (trace.new_variable if history.made_variables else None)
        if obstacle is None and (leaf := results.opaque_leaf()) is not None:
            obstacle = Obstacle.here(f"it returns a {type(leaf).__name__}, which is not a tensor")
        if obstacle is None and self._misses_lengths(trace):
            obstacle = Obstacle.here("the length of one text decides which others it measures")
        if obstacle is not None:
            self._fall_back(history, obstacle)
        elif trace.new_variable is not None:
            # Perhaps it only sets itself up. The next call shows whether it does so again.
            history.made_variables = True
        elif trace.text_lengths and not isinstance(self, _ByLength):
            history.by_length = _ByLength(self, trace)
        else:
            plan = Plan(trace, outputs, backends.named(backends.active))
            # With copies for results, a traced tensor that is still alive has leaked.
            returned, outputs = None, [Tensor(y._data, y._dtype) for y in outputs]
            trace.warn_of_leaks(self._name)
            history.plans = [_Compiled(plan, results), *history.plans][:_MOST_PLANS_PER_SIGNATURE]
            if decision.runs_plan or trace.awaits_plan:
                # What holds the old values would keep the plan from overwriting them.
                trace.writes.clear()
                outputs.clear()
                return results.filled(plan.run(tensors, [feed.first for feed in trace.feeds]))
            returned = results.filled(outputs)
        trace.commit()
        return returned

    def _misses_lengths(self, trace: FirstCall) -> bool:
        return False

    @property
    def _name(self) -> str:
        """A model's own functions have private names, which would mean nothing to its user."""
        name = str(getattr(self._function, "__name__", "the function"))
        return name if self._guard is not None or not name.startswith("_") else "the model"

    def _fall_back(self, history: _History, obstacle: Obstacle) -> None:
        if self._strict:
            raise JitError(f"jit: cannot compile the function, because {obstacle}")
        history.is_eager = True
        if not self._has_warned:
            self._has_warned = True
            message = f"jit: {self._name} runs eagerly, because {obstacle}"
            warnings.warn_explicit(message, JitFallbackWarning, obstacle.filename, obstacle.line)


class _ByLength(Jitted):
    """A function with its texts' lengths as a first argument, so that each has its own plan."""

    def __init__(self, outer: Jitted, trace: FirstCall) -> None:
        function, waits = outer._function, outer.warm_up.eager_calls
        super().__init__(
            functools.wraps(function)(lambda _, /, *args, **kwargs: function(*args, **kwargs)),
            WarmUp(waits, backs_off=waits > 0),
            strict=outer._strict,
        )
        self.lengths = TextLengths(trace, trace.text_lengths)
        self._assumptions = list(trace.assumptions)

    def is_current(self) -> bool:
        return all(holds() for holds in self._assumptions)

    def _misses_lengths(self, trace: FirstCall) -> bool:
        return not self.lengths.is_same(TextLengths(trace, trace.text_lengths))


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
    From the third or fourth shape, sizes that have changed are left free, and one plan serves all.

    If `f` reads a value that may differ between calls, it runs eagerly and warns once. It also
    warns once if an argument keeps changing in a way that needs another plan.

    Args:
        f: A function or a method of tensors and plain values, which may be in nested lists and
            dicts. Leave it out to write `@tf.jit(strict=True)`.
        strict: Whether to raise `JitError` in place of running eagerly.

    Returns:
        A function with the arguments and results of `f`, or without `f`, a decorator.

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
    jitted = Jitted(f, WarmUp(eager_calls=0), strict=strict, guard=RetraceGuard()).__call__

    # A plain function, so that it also works as a method.
    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return jitted(*args, **kwargs)

    return call
