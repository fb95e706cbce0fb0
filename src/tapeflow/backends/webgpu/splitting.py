"""Cutting a stage into several: one that binds too many buffers, or whose sum is too deep."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tapeflow.backends.webgpu.bindings import can_bind
from tapeflow.backends.webgpu.limits import Limits
from tapeflow.backends.webgpu.tiling import teams_for, tiling_for
from tapeflow.backends.webgpu.wgsl.contraction import Tile
from tapeflow.compiler.fusion.expressions import Expression, load
from tapeflow.compiler.fusion.stages import Contraction, Core, Lookup, Reduction, Stage
from tapeflow.compiler.fusion.views import Buffer, View


class PartialProduct(NamedTuple):
    """The core of a stage whose first axis is the part of the depth."""

    product: Contraction
    tile: Tile

    def views(self) -> Iterator[View]:
        return self.product.views()


class PartialReduction(NamedTuple):
    """The core of a stage whose first axis is the part of the terms, for teams of that `size`."""

    terms: Reduction
    size: int

    def views(self) -> Iterator[View]:
        return self.terms.views()


def in_parts(stage: Stage) -> list[Stage]:
    """Return the stage; or, if that is quicker, one that sums parts and one that combines them."""

    def repeated(view: View) -> View:
        return view.broadcast((parts, *view.shape))

    core: Core
    if isinstance(stage.core, Contraction):
        _, tile, parts = tiling_for(stage.core)
        product = stage.core._replace(a=repeated(stage.core.a), b=repeated(stage.core.b))
        core, kind, dtype, divisor = PartialProduct(product, tile), "sum", "float32", 1
    elif isinstance(stage.core, Reduction):
        (size, parts), (kind, source, divisor) = teams_for(stage, stage.core), stage.core
        source = source.with_views((parts, *source.shape), repeated)
        core, dtype = PartialReduction(Reduction(kind, source), size), source.dtype
    else:
        return [stage]
    if parts == 1:
        return [stage]
    partial = Buffer((parts, *stage.shape), dtype).whole()
    stores = {partial: Expression("result", dtype, partial.shape)}
    terms = load(partial.permuted((*range(1, len(partial.shape)), 0)))
    first = replace(stage, shape=partial.shape, core=core, stores=stores)
    return [first, replace(stage, core=Reduction(kind, terms, divisor))]


def within_limit(stage: Stage, limits: Limits) -> Iterator[Stage]:
    """Yield stages that do the same, and of which a shader can bind each."""
    if can_bind([stage], limits):
        yield stage
    elif stage.core is not None and not _is_bare(stage):
        yield from _apart_from_epilogue(stage, limits)
    elif isinstance(stage.core, Reduction):
        source, spill = _spilled(stage, stage.core.source)
        yield from within_limit(spill, limits)
        yield replace(stage, core=stage.core._replace(source=source))
    elif isinstance(stage.core, Lookup):
        yield from _with_tables_joined(stage, stage.core)
    elif len(stage.stores) > 1:
        yield from _store_by_store(stage, limits)
    else:
        assert stage.core is None, "no core binds more buffers than any adapter allows"
        ((target, expression),) = stage.stores.items()
        largest = max(expression.arguments, key=lambda x: len({v.buffer for v in x.views()}))
        stored, spill = _spilled(stage, largest)
        arguments = tuple(stored if x is largest else x for x in expression.arguments)
        yield from within_limit(spill, limits)
        yield from within_limit(
            replace(stage, stores={target: expression.with_arguments(arguments)}), limits
        )


def _is_bare(stage: Stage) -> bool:
    return [expression.op for expression in stage.stores.values()] == ["result"]


def _spilled(stage: Stage, expression: Expression) -> tuple[Expression, Stage]:
    view = Buffer(expression.shape, expression.dtype).whole()
    return load(view), Stage(stage.order, view.shape, None, {view: expression}, stage.origins)


def _apart_from_epilogue(stage: Stage, limits: Limits) -> Iterator[Stage]:
    stored: dict[View, Expression] = {}

    def loading(x: Expression) -> Expression:
        if x.op != "result":
            return x.with_arguments(tuple(map(loading, x.arguments))) if x.arguments else x
        if not stored:
            stored[Buffer(stage.shape, x.dtype).whole()] = x
        return load(next(iter(stored)))

    stores = {view: loading(expression) for view, expression in stage.stores.items()}
    if stored:
        yield from within_limit(replace(stage, stores=stored), limits)
    yield from within_limit(replace(stage, core=None, stores=stores), limits)


def _with_tables_joined(stage: Stage, core: Lookup) -> Iterator[Stage]:
    """Copy the tables of offsets into one buffer."""
    tables = dict.fromkeys(view.buffer for pick in core.picks for view in pick.offsets)
    joined, starts, start = Buffer((sum(math.prod(x.shape) for x in tables),), "int32"), {}, 0
    for table in tables:
        place = table.whole()._replace(buffer=joined, offset=start)
        yield Stage(stage.order, table.shape, None, {place: load(table.whole())}, stage.origins)
        starts[table], start = start, start + math.prod(table.shape)

    def moved(view: View) -> View:
        return view._replace(buffer=joined, offset=view.offset + starts[view.buffer])

    picks = tuple(pick._replace(offsets=tuple(map(moved, pick.offsets))) for pick in core.picks)
    yield replace(stage, core=core._replace(picks=picks))


def _store_by_store(stage: Stage, limits: Limits) -> Iterator[Stage]:
    group: dict[View, Expression] = {}
    for view, expression in stage.stores.items():
        if group and not can_bind([replace(stage, stores=group | {view: expression})], limits):
            yield from within_limit(replace(stage, stores=group), limits)
            group = {}
        group[view] = expression
    yield from within_limit(replace(stage, stores=group), limits)
