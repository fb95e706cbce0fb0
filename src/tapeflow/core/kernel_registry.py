"""Kernels, by kernel name and backend name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tapeflow.core.backend import backends
from tapeflow.core.registry import Registry

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class KernelConfig:
    """One kernel on one backend.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        backend_name: "cpu", "native", or a name given to `register_backend`.
        kernel_func: Takes the inputs' buffers and the attributes, all by keyword, and returns a
            buffer or a list of them. It must not write to its inputs.
        data_dependent_shape: Whether the result's shape can differ between inputs of one shape.
            `jit` cannot compile such a kernel.
    """

    kernel_name: str
    backend_name: str
    kernel_func: Callable[..., Any]
    data_dependent_shape: bool = field(default=False, kw_only=True)


kernels: Registry[tuple[str, str], KernelConfig] = Registry()
_stock: dict[tuple[str, str], KernelConfig] = {}
_stock_backends: set[str] = set()


def register_kernel(config: KernelConfig, *, override: bool = False) -> None:
    """Add a kernel, for `run_kernel` to find.

    Args:
        config: The function, and the names of the kernel and of its backend.
        override: Whether it may replace the backend's kernel of that name. Otherwise that raises.
    """
    key = (config.kernel_name, config.backend_name)
    kernels.add(key, config, override=override, description=_describe(*key))


def unregister_kernel(kernel_name: str, backend_name: str) -> None:
    """Remove a kernel from one backend. If that has none of this name, it raises.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        backend_name: "cpu", "native", or a name given to `register_backend`.
    """
    kernels.remove((kernel_name, backend_name), description=_describe(kernel_name, backend_name))


def get_kernel(kernel_name: str, backend_name: str) -> KernelConfig | None:
    """Look up a backend's own kernel.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        backend_name: "cpu", "native", or a name given to `register_backend`.

    Returns:
        Its `KernelConfig`, or None, even if `cpu` has one to fall back on.
    """
    return kernels.entries.get((kernel_name, backend_name))


def get_kernels_for_backend(backend_name: str) -> list[KernelConfig]:
    """Return the backend's own kernels, without those that it leaves to `cpu`.

    Args:
        backend_name: "cpu", "native", or a name given to `register_backend`.

    Returns:
        A list with a `KernelConfig` for each.
    """
    return [config for config in kernels.entries.values() if config.backend_name == backend_name]


def kernel(
    kernel_name: str,
    backend: str = "cpu",
    *,
    override: bool = False,
    data_dependent_shape: bool = False,
) -> Callable[[Function], Function]:
    """Register the decorated function as a kernel. See `KernelConfig`.

    Args:
        kernel_name: The name that `run_kernel` is given, such as "Sin".
        backend: The name of the backend that runs it. The others fall back on a kernel of "cpu".
        override: Whether it may replace the backend's kernel of that name. Otherwise that raises.
        data_dependent_shape: Whether the result's shape can differ between inputs of one shape.
            `jit` cannot compile such a kernel.

    Returns:
        A decorator, which returns the function unchanged.
    """

    def register(function: Function) -> Function:
        config = KernelConfig(
            kernel_name, backend, function, data_dependent_shape=data_dependent_shape
        )
        register_kernel(config, override=override)
        return function

    return register


def find_kernel(kernel_name: str) -> KernelConfig:
    """Return the kernel that a call runs: the active backend's, or else `cpu`'s."""
    entries, active = kernels.entries, backends.active
    if is_late := active in backends.late:
        # TAPEFLOW_BACKEND may have named it.
        backends.named(active)
    on_cpu = entries.get((kernel_name, "cpu"))
    config = entries.get((kernel_name, active)) or on_cpu
    # What a user has put in a `cpu` kernel's place serves a GPU too, as it does `native`.
    if is_late and config and on_cpu and is_stock(config) and not is_stock(on_cpu):
        config = on_cpu
    if config is None:
        raise ValueError(f"run_kernel: {_describe(kernel_name, active)} is not registered")
    return config


def mark_stock_kernels() -> None:
    """Note which kernels are tapeflow's own."""
    _stock.update(kernels.entries)
    _stock_backends.update(backend for _, backend in _stock)


def add_stock_kernels(configs: Iterable[KernelConfig]) -> None:
    """Register the kernels of a backend that loads late, but for those that a user has."""
    for config in configs:
        if (key := (config.kernel_name, config.backend_name)) not in kernels.entries:
            register_kernel(_stock.setdefault(key, config), override=True)
        _stock_backends.add(config.backend_name)


def is_stock(config: KernelConfig) -> bool:
    stock = _stock.get((config.kernel_name, config.backend_name))
    return stock is config or stock == config


def is_built_in(config: KernelConfig) -> bool:
    """Whether this computes one of tapeflow's kernels, so that passes may rewrite its calls.

    A new backend's Conv2D is Conv2D. What a user puts in tapeflow's own backends may be anything.
    """
    if config.backend_name in _stock_backends:
        return is_stock(config)
    return (config.kernel_name, "cpu") in _stock


def stock_kernel(kernel_name: str) -> KernelConfig:
    """Return tapeflow's reference kernel, whatever a user has registered over it."""
    return _stock[kernel_name, "cpu"]


def _describe(kernel_name: str, backend_name: str) -> str:
    return f"kernel {kernel_name!r} for backend {backend_name!r}"
