"""The cores that only a CPU has. `fusion.stages` has those of every backend."""

from collections.abc import Iterator
from typing import NamedTuple

from tapeflow.backends.native.codegen.attention import Panel
from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.dots import Dot
from tapeflow.backends.native.codegen.winograd import Matrix
from tapeflow.compiler.fusion.expressions import Expression, loaded_views
from tapeflow.compiler.fusion.stages import Freedom, allows
from tapeflow.compiler.fusion.views import View
from tapeflow.core.dtypes import Shape


@allows(Freedom.EPILOGUE)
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


@allows(Freedom.STRIDES)
class IntegerContraction(NamedTuple):
    """`a` has the axes (*rows, *depth) in the dtype of `dot`, and `b` holds `BytePanels`."""

    a: View
    b: View
    dot: Dot
    is_paired: bool

    def views(self) -> Iterator[View]:
        return iter((self.a, self.b))


@allows(Freedom.EPILOGUE)
class Transform(NamedTuple):
    """`matrix @ patch @ matrix.T`, where `source` has the axes (*patches, y, x, channels)."""

    source: View
    matrix: Matrix

    def views(self) -> Iterator[View]:
        return iter((self.source,))


@allows(Freedom.GAPS)
class TileOutput(NamedTuple):
    """An image whose tiles are the transforms of `products`: `patches` convolved with `weights`."""

    products: View
    patches: View
    weights: View
    matrix: Matrix

    def views(self) -> Iterator[View]:
        return iter((self.products, self.patches, self.weights))


@allows(Freedom.EPILOGUE)
class Linking(NamedTuple):
    """For each segment its first row, and then for each row the next that has the same id."""

    ids: View

    def views(self) -> Iterator[View]:
        return iter((self.ids,))


@allows(Freedom.GAPS)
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
