"""The stages of a plan. Each becomes one kernel call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tapeflow.backends.native.codegen.attention import Panel
from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.dots import Dot
from tapeflow.backends.native.codegen.winograd import Matrix
from tapeflow.backends.native.expressions import Expression, load, loaded_views
from tapeflow.backends.native.views import Buffer, View
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Node
from tapeflow.kernels.windows import Window


class Reduction(NamedTuple):
    """The "sum", "product", "max" or "min" over the axes of `source` after the stage's own."""

    kind: str
    source: Expression
    divisor: int = 1

    def views(self) -> Iterator[View]:
        return self.source.views()


class Contraction(NamedTuple):
    """`a` has the axes (*batch, *rows, *depth), and `b` has (*batch, *depth, columns)."""

    a: View
    b: View
    depth_rank: int

    def views(self) -> Iterator[View]:
        return iter((self.a, self.b))


class Streaming(NamedTuple):
    """A product of matrices of which one, or the result, is large and is passed over once.

    `b` has the axes (depth, columns), or if it `is_packed` (panels, depth, width).
    """

    a: View
    b: View

    @property
    def is_packed(self) -> bool:
        return len(self.b.shape) == 3

    def views(self) -> Iterator[View]:
        return iter((self.a, self.b))


class IntegerContraction(NamedTuple):
    """`a` has the axes (*rows, *depth) in the dtype of `dot`, and `b` holds `BytePanels`."""

    a: View
    b: View
    dot: Dot
    is_paired: bool

    def views(self) -> Iterator[View]:
        return iter((self.a, self.b))


class Depthwise(NamedTuple):
    """`image` is padded already, and `weights` has the axes (tap rows, taps, channels)."""

    image: View
    weights: View
    window: Window

    def views(self) -> Iterator[View]:
        return iter((self.image, self.weights))


class Transform(NamedTuple):
    """`matrix @ patch @ matrix.T`, where `source` has the axes (*patches, y, x, channels)."""

    source: View
    matrix: Matrix

    def views(self) -> Iterator[View]:
        return iter((self.source,))


class TileOutput(NamedTuple):
    """An image whose tiles are the transforms of `products`: `patches` convolved with `weights`."""

    products: View
    patches: View
    weights: View
    matrix: Matrix

    def views(self) -> Iterator[View]:
        return iter((self.products, self.patches, self.weights))


class Pick(NamedTuple):
    """An int32 offset for each element; or two, and the share of what the second finds."""

    offsets: tuple[View, ...]
    share: View | None = None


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


class Linking(NamedTuple):
    """For each segment its first row, and then for each row the next that has the same id."""

    ids: View

    def views(self) -> Iterator[View]:
        return iter((self.ids,))


class SegmentSum(NamedTuple):
    """For each segment, the sum of those `rows` that `links` lists for it."""

    rows: View
    links: View

    def views(self) -> Iterator[View]:
        return iter((self.rows, self.links))


class Routine(NamedTuple):
    """A kernel with no epilogue, such as a sort. It reads dense `inputs` and writes one vector."""

    kernel: Generator
    inputs: tuple[View, ...]
    sizes: tuple[int, ...]
    tasks: int
    cost: int

    def views(self) -> Iterator[View]:
        return iter(self.inputs)


class Scoring(NamedTuple):
    """Fills a band. `queries` and `keys` have the axes (*batch, queries or keys, head)."""

    scores: View
    queries: View
    keys: View

    @property
    def bands(self) -> list[View]:
        return [self.scores]

    def reads(self) -> list[View]:
        return [self.queries, self.keys]


class Sweeping(NamedTuple):
    """Fills bands with expressions. It may fold one over the keys: (how, into what, which)."""

    stores: tuple[tuple[View, Expression], ...]
    total: tuple[str, View, Expression] | None

    @property
    def bands(self) -> list[View]:
        return [band for band, _ in self.stores]

    def reads(self) -> list[View]:
        return loaded_views([*(values for _, values in self.stores), *(self.total or ())[2:]])


class Mixing(NamedTuple):
    """Sums the rows of `matrix`, which has one for each key or query, by a band's weights."""

    weights: View
    matrix: View
    is_over_keys: bool

    @property
    def bands(self) -> list[View]:
        return []

    def reads(self) -> list[View]:
        return [self.weights, self.matrix]


class Attention(NamedTuple):
    """Work on scores of that `shape`, whose bands and totals are views of no memory.

    It has no epilogue, and writes one vector. In that, each mix's result has the strides and the
    offset that `layouts` gives. Each batch's queries are cut into `shares`.
    """

    shape: Shape
    panel: Panel
    shares: int
    phases: tuple[Scoring | Sweeping | Mixing, ...]
    layouts: tuple[tuple[Shape, int], ...]

    @property
    def totals(self) -> list[View]:
        return [p.total[1] for p in self.phases if isinstance(p, Sweeping) and p.total]

    def views(self) -> Iterator[View]:
        own = {*self.totals, *(band for phase in self.phases for band in phase.bands)}
        return (view for phase in self.phases for view in phase.reads() if view not in own)


Core = (
    Reduction
    | Contraction
    | Streaming
    | IntegerContraction
    | Depthwise
    | Transform
    | TileOutput
    | Lookup
    | Linking
    | SegmentSum
    | Routine
    | Attention
)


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
