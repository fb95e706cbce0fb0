"""Gradient rules, by kernel name, for all backends at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from tapeflow.core.registry import Registry
from tapeflow.core.tensor import Tensor

Thunk: TypeAlias = Callable[[], Tensor]
Thunks: TypeAlias = Mapping[str, Thunk | Sequence[Thunk]]
Rule = TypeVar("Rule", bound=Callable[..., Any])


@dataclass(frozen=True)
class GradConfig:
    """How gradients pass through one kernel.

    The rule is called as `grad_func(dy, *saved_outputs, **inputs, **attrs)`. It returns, by input
    name, functions of no arguments that compute that input's gradient.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        grad_func: The rule. With None, no gradient flows to any input.
        inputs_to_save: The names of the inputs whose values the rule reads. The others arrive as
            only their `shape` and `dtype`.
        outputs_to_save: A flag for each output: whether the rule is given it.
        constant_inputs: The names of the inputs that get no gradient, such as indices.
    """

    kernel_name: str
    grad_func: Callable[..., Thunks] | None
    inputs_to_save: Sequence[str] = ()
    outputs_to_save: Sequence[bool] = ()
    constant_inputs: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class BodyGradConfig(GradConfig):
    """For a kernel that holds a body, whose gradients are all computed by one call.

    The rule is called as `grad_func(dys, wanted, **inputs, **attrs)`, with None for an output that
    got no gradient, and the keys of the inputs that need one. It returns tensors by those keys, and
    may leave out any that is zero.
    """

    grad_func: Callable[..., Any]


class CompositeConfig(GradConfig):
    """For one of tapeflow's composite ops, which have no kernel."""


rules: Registry[str, GradConfig] = Registry()
# tapeflow's own, whatever a user has registered over them.
stock_rules: dict[str, GradConfig] = {}


def register_gradient(config: GradConfig, *, override: bool = False) -> None:
    """Add a gradient rule, which holds on every backend.

    Args:
        config: The rule, its kernel's name, and what the tape saves for it.
        override: Whether it may replace the kernel's rule. Otherwise a second one raises.
    """
    name = config.kernel_name
    rules.add(name, config, override=override, description=f"the gradient of {name!r}")


def unregister_gradient(kernel_name: str) -> None:
    """Remove a gradient rule.

    Args:
        kernel_name: The kernel whose rule goes. One that has none raises.
    """
    rules.remove(kernel_name, description=f"the gradient of {kernel_name!r}")


def get_gradient(kernel_name: str) -> GradConfig | None:
    """Look up a kernel's gradient rule.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".

    Returns:
        Its `GradConfig`, or None if it has none.
    """
    return rules.entries.get(kernel_name)


def gradient(
    kernel_name: str,
    *,
    save: Sequence[str] = (),
    save_output: bool = False,
    constant: Sequence[str] = (),
    override: bool = False,
) -> Callable[[Rule], Rule]:
    """Register the decorated function as a gradient rule. See `GradConfig`.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        save: The names of the inputs whose values the rule reads.
        save_output: Whether the rule is given the kernel's output, after `dy`.
        constant: The names of the inputs that get no gradient, such as indices.
        override: Whether it may replace the kernel's rule. Otherwise a second one raises.

    Returns:
        A decorator, which returns the function unchanged.
    """

    def register(rule: Rule) -> Rule:
        outputs = (True,) if save_output else ()
        config = GradConfig(kernel_name, rule, save, outputs, constant_inputs=constant)
        register_gradient(config, override=override)
        return rule

    return register


def declare_constant(*kernel_names: str) -> None:
    """State that no gradient flows through these kernels."""
    for name in kernel_names:
        register_gradient(GradConfig(name, None))
