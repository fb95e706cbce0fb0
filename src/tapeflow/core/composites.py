"""Ops that are written with other ops, but that eager code runs and differentiates as one call.

A trace sees the ops themselves, so backends, exports and `vmap` need know nothing of this.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from tapeflow.core.context import listeners
from tapeflow.core.gradient_registry import CompositeConfig, Rule, rules, stock_rules
from tapeflow.core.masks import live_masks, lost_masks
from tapeflow.core.recipes import usable_recipes
from tapeflow.core.tensor import Tensor


class Composite:
    """Decorates `function(x, **attrs)`, which returns `y` and then what its rule wants kept."""

    _rule: CompositeConfig

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function, self._name = function, function.__name__

    def gradient(
        self, *, save: Sequence[str] = (), save_output: bool = False
    ) -> Callable[[Rule], Rule]:
        """Like `gradient`. The rule gets the tensors that were kept as a list, `kept`."""

        def register(rule: Rule) -> Rule:
            name, saved = self._name, (*save, "kept")
            self._rule = CompositeConfig(
                name, rule, saved, (save_output,), constant_inputs=["kept"]
            )
            return rule

        return register

    def __call__(self, x: Tensor, **attrs: Any) -> Tensor:
        tapes, x = listeners.tapes, x._current()
        # The rule takes what was kept for constants, so a higher order needs the ops' own rules.
        if listeners.trace or len(tapes) > 1 or (tapes and _has_users_rules(rules.version)):
            return self._function(x, **attrs)[0]
        needs_gradient = bool(tapes) and x._serial in tapes[0].tracked
        try:
            listeners.tapes = ()
            y, *kept = self._results(x, attrs, None if needs_gradient else 1)
        finally:
            listeners.tapes = tapes
        if tapes:
            inputs: dict[Any, Tensor] = {("kept", i): tensor for i, tensor in enumerate(kept)}
            tapes[0].record(self._name, {"x": x} | inputs, attrs, y, self._rule)
        return y

    def _results(self, x: Tensor, attrs: dict[str, Any], count: int | None) -> Iterable[Tensor]:
        # Only the ops themselves pass a mask on.
        if x._serial in live_masks or x._serial in lost_masks or not (recipes := usable_recipes()):
            return self._apply((attrs, count), [x])
        kind = self._name, count, x._shape, x._dtype, *attrs.items()
        return recipes.run(kind, self._apply, (attrs, count), [x])

    def _apply(
        self, call: tuple[dict[str, Any], int | None], given: list[Tensor]
    ) -> Iterable[Tensor]:
        attrs, count = call
        return self._function(*given, **attrs)[:count]


@lru_cache(maxsize=1)
def _has_users_rules(version: int) -> bool:
    """Whether a built-in kernel's rule was replaced, which a composite's rule would pass over."""
    return any(rules.entries.get(name) is not rule for name, rule in stock_rules.items())
