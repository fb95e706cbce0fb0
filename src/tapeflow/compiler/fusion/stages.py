"""The stages of a plan. Each becomes one kernel call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeVar

from tapeflow.compiler.fusion.expressions import Expression, load, loaded_views
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Node
from tapeflow.core.monitoring import KernelProfile
from tapeflow.kernels.windows import Window


class Core(Protocol):
    """The part of a stage that is not elementwise. A backend may add kinds of its own."""

    def views(self) -> Iterator[View]: ...


class Freedom(IntEnum):
    """How much fusion may ask of a kind of core. Each level includes those before it."""

    NONE = 0
    EPILOGUE = 1
    # It writes each element once, in its epilogue, so its results may have gaps between them.
    GAPS = 2
    # It finds each element through its views' strides, and assumes nothing else of the layout.
    STRIDES = 3


Kind = TypeVar("Kind", bound=type[Core])
_freedoms: dict[type[Core], Freedom] = {}


def allows(freedom: Freedom) -> Callable[[Kind], Kind]:
    def register(kind: Kind) -> Kind:
        _freedoms[kind] = freedom
        return kind

    return register


def freedom_of(core: Core | None) -> Freedom:
    return Freedom.STRIDES if core is None else _freedoms.get(type(core), Freedom.NONE)


@allows(Freedom.STRIDES)
class Reduction(NamedTuple):
    """The "sum", "product", "max" or "min" over the axes of `source` after the stage's own."""

    kind: str
    source: Expression
    divisor: int = 1

    def views(self) -> Iterator[View]:
        return self.source.views()


@allows(Freedom.STRIDES)
class Contraction(NamedTuple):
    """`a` has the axes (*batch, *rows, *depth), and `b` has (*batch, *depth, columns)."""

    a: View
    b: View
    depth_rank: int

    def views(self) -> Iterator[View]:
        return iter((self.a, self.b))


@allows(Freedom.STRIDES)
class Depthwise(NamedTuple):
    """`image` is padded already, and `weights` has the axes (tap rows, taps, channels)."""

    image: View
    weights: View
    window: Window

    def views(self) -> Iterator[View]:
        return iter((self.image, self.weights))


class Pick(NamedTuple):
    """An int32 offset for each element; or two, and the share of what the second finds."""

    offsets: tuple[View, ...]
    share: View | None = None


@allows(Freedom.GAPS)
class Lookup(NamedTuple):
    """Each element comes from `source`, at its place in `origins` plus the offset of every pick."""

    source: View
    origins: View
    picks: tuple[Pick, ...]

    @property
    def tables(self) -> list[View]:
        return [view for pick in self.picks for view in (*pick.offsets, pick.share) if view]

    def views(self) -> Iterator[View]:
        return iter((self.source, *self.tables))


@dataclass(eq=False)
class Stage:
    """An optional core that sums, and its epilogue: `stores` of elementwise work of that `shape`.

    A load of a view that this stage stores stands for the stored expression. Stages run by `order`.
    """

    order: tuple[int, ...]
    shape: Shape
    core: Core | None = None
    stores: dict[View, Expression] = field(default_factory=dict)
    # The nodes whose work it does, for profiles.
    origins: dict[Node, None] = field(default_factory=dict)

    @property
    def node_count(self) -> int:
        return sum(expression.node_count for expression in self.stores.values())

    def reads(self) -> list[View]:
        return [*(self.core.views() if self.core else ()), *loaded_views(self.stores.values())]

    def profile(self) -> KernelProfile:
        read = self.reads()
        name = "+".join(node.kernel.kernel_name for node in self.origins)
        name = name or ("Copy" if read else "Fill")
        inputs = [buffer.shape for buffer in dict.fromkeys(view.buffer for view in read)]
        size = sum(view.nbytes for view in self.stores)
        return KernelProfile(name, 0.0, size, inputs, [v.shape for v in self.stores], True)

    def change_views(self, change: Callable[[View], View]) -> None:
        """Replace each view with one of the same shape, in the core and in the stores."""
        done: dict[Expression, Expression] = {}

        def changed(item: Any) -> Any:
            if isinstance(item, Expression):
                if item not in done:
                    arguments = tuple(map(changed, item.arguments))
                    view = item.view
                    done[item] = load(change(view)) if view else item.with_arguments(arguments)
                return done[item]
            if isinstance(item, View):
                return change(item)
            if not isinstance(item, tuple):
                return item
            # A core is a record, which may hold plain tuples and further records.
            return getattr(type(item), "_make", tuple)(map(changed, item))

        self.stores = {change(view): changed(value) for view, value in self.stores.items()}
        self.core = changed(self.core)


@dataclass(eq=False)
class HostStage:
    """A kernel with no generated code, which Python calls between two native calls."""

    order: tuple[int, ...]
    node: Node
    inputs: list[Buffer]
    outputs: list[Buffer]


class ControlStage(HostStage):
    """A loop or a branch. Fusion stops at it as at a host stage, but generated code runs it."""
