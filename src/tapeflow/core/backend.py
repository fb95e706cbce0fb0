"""What a backend is, and which one is in use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape

if TYPE_CHECKING:
    from tapeflow.core.graph import Graph
    from tapeflow.core.inputs import InputKey
    from tapeflow.core.tensor import Tensor


class Backend:
    """Where kernels run. This base class keeps its buffers in NumPy arrays.

    A backend with memory of its own overrides `upload`, `download` and `describe`. Its kernels then
    receive and return what `upload` returns. Any backend may override `compile`.
    """

    # Whether what `compile` returns takes and gives tensors, in place of their buffers.
    _compiles_for_tensors = False
    # Whether its runners can take an `overwriting.Assignment`, and make it themselves.
    _updates_in_place = False
    # Whether a buffer still has the values that it was given, so that a tensor can keep just that.
    # Such a backend's `upload` also takes a `Deferred`.
    _keeps_host_values = False

    def upload(self, array: Array) -> Any:
        """Bring an array's values into this backend's memory.

        Args:
            array: A NumPy array in one of the tensors' dtypes. It must not be written to.

        Returns:
            A buffer: any object that this backend's kernels take. By default it is `array` itself.
        """
        return array

    def download(self, buffer: Any) -> Array:
        """Bring a buffer's values into NumPy's memory.

        Args:
            buffer: What `upload` or one of this backend's kernels returned.

        Returns:
            An array of the shape and dtype that `describe` gives.
        """
        array: Array = buffer
        return array

    def describe(self, buffer: Any) -> tuple[Shape, str]:
        """Tell what a buffer holds, without copying its values.

        Args:
            buffer: What `upload` or one of this backend's kernels returned.

        Returns:
            Its shape as a tuple, and its dtype's name, such as "float32".
        """
        return buffer.shape, DTYPE_NAMES[buffer.dtype]

    def compile(self, graph: Graph) -> Callable[[list[Any]], Callable[[list[Any]], Any]] | None:
        """Compile a traced function, once for each plan of `jit`, `predict`, `fit` or `evaluate`.

        Args:
            graph: The function after tapeflow's passes, to read and not to change. It has `nodes`
                in running order, and lists of values: `inputs`, `weights` and `outputs`. A node has
                an `op`, which names a built-in kernel or else is None; that `kernel`'s
                `KernelConfig`; `inputs`, a dict of values by name, or by `(name, position)` for a
                list's items; `attrs`; and a tuple of `outputs`. A value is hashable, and has a
                `shape`, a `dtype` and a `constant`, which is a tensor if the graph holds its data
                and else None.

        Returns:
            A function `bind(weights)` that returns a function `run(inputs)`, which returns the
            outputs. Each is a list of buffers in the graph's order, and none may be written to
            afterwards. `bind` is called again only when a weight has changed. With None, the
            default, the graph runs kernel by kernel.
        """
        return None

    @property
    def _takes_varying_sizes(self) -> bool:
        """Whether `compile` takes a graph whose shapes hold a `Varying`."""
        return False

    @property
    def _multiplies_bytes(self) -> bool:
        """Whether its plans are faster with the kernel `IntegerProduct` than with floats."""
        return False

    def _activate(self) -> None:
        """Get ready to run kernels, or raise. It is called each time that the backend is chosen."""

    def _declines(self, name: str, tensors: Mapping[InputKey, Tensor]) -> bool:
        """Whether a call of one of tapeflow's own kernels is better left to that of `cpu`."""
        return False

    @property
    def _has_own_memory(self) -> bool:
        return type(self).upload is not Backend.upload


# Not frozen, which would make one take three times as long.
@dataclass(slots=True, eq=False)
class DeviceBuffer:
    """A tensor's values, held in a backend's own memory."""

    backend: Backend
    handle: Any
    shape: Shape


class _Nowhere(Backend):
    def download(self, buffer: Any) -> Array:
        raise ValueError("a tensor is used after it was disposed")


# Holds the values of disposed tensors, so that live ones need no check.
NOWHERE = _Nowhere()


class _Backends:
    def __init__(self) -> None:
        self.by_name: dict[str, Backend] = {}
        # Those that are made when first named, unless a user has taken the name by then.
        self.late: dict[str, Callable[[], Backend]] = {}
        self.with_own_memory: set[str] = set()
        self.active = os.environ.get("TAPEFLOW_BACKEND") or "native"

    def named(self, name: str) -> Backend:
        if name not in self.by_name:
            if name not in self.late:
                names = ", ".join(self.by_name | self.late)
                raise ValueError(f"no backend is named {name!r}; there are {names}")
            backend = self.late[name]()
            backend._activate()
            # Another thread may have been quicker.
            with suppress(ValueError):
                register_backend(name, backend)
        return self.by_name[name]


backends = _Backends()


def register_backend(name: str, backend: Backend | Callable[[], Backend] = Backend) -> None:
    """Add a backend. The kernels that it lacks run on `cpu`.

    Args:
        name: What `set_backend` and its kernels call it. One that is taken raises.
        backend: A `Backend`, or a function that makes one, which is called at once. The default
            keeps its values in NumPy arrays.
    """
    if name in backends.by_name:
        raise ValueError(f"register_backend: a backend named {name!r} is already registered")
    instance = backend() if callable(backend) else backend
    if not isinstance(instance, Backend):
        raise TypeError(f"register_backend: expected a tf.Backend, got {type(instance).__name__}")
    if instance._has_own_memory:
        backends.with_own_memory.add(name)
    backends.by_name[name] = instance


def set_backend(name: str) -> None:
    """Choose the backend for the whole process. Existing tensors stay usable.

    Args:
        name: "cpu", "native", "webgpu", or one given to `register_backend`. "webgpu" needs the
            extra `gpu`, and raises if there is no adapter.
    """
    backends.named(name)._activate()
    backends.active = name


def get_backend() -> str:
    """Tell which backend is in use.

    Returns:
        Its name, as `set_backend` takes it.
    """
    return backends.active
