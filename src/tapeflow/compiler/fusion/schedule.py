"""Fusion: deciding which work shares a kernel.

Elementwise work stays an expression until something needs it in memory. It then becomes part of the
epilogue of the stage that computes its latest input, if it reads that input element for element.
That one rule fuses bias, activation and residual into a convolution, an optimizer's update into the
product that gives its gradient, and padding or concatenation into whatever produces the parts.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from tapeflow.compiler.fusion.constants import Literal
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.origins import Origins
from tapeflow.compiler.fusion.rules import Rules
from tapeflow.compiler.fusion.stages import (
    ControlStage,
    Core,
    Freedom,
    HostStage,
    Stage,
    freedom_of,
)
from tapeflow.compiler.fusion.views import Buffer, View, taken_by
from tapeflow.core.dtypes import DTYPE_NAMES, Array, Shape
from tapeflow.core.graph import Node

# Bounds on fusion, in expression nodes. They keep compile time and register pressure in check.
LARGEST_EXPRESSION = 48
_LARGEST_STAGE = 160
# In stages. It keeps the search short, and the inputs of a moved stage do not live much longer.
_FARTHEST_MOVE = 8


class Schedule:
    """The stages of a graph so far. Lowering rules add to it.

    A backend has a subclass, for which it registers its own ways with the functions of `lowering/`
    that are `singledispatch`.
    """

    def __init__(self, rules: Rules, lanes: int) -> None:
        self.rules = rules
        # How many numbers the backend's vectors hold.
        self.lanes = lanes
        self.stages: list[Stage | HostStage] = []
        self._writers: defaultdict[Buffer, list[Stage | HostStage]] = defaultdict(list)
        self.origins = Origins()
        # The checks of indices that are not yet among the stages, each with its report.
        self.checks: list[tuple[Node, Expression]] = []
        # What each copy holds.
        self.sources: dict[Buffer, Expression] = {}
        self._copies: dict[View | Expression, View] = {}
        self._padded: dict[tuple[View | Expression, str, str], View] = {}
        self._numbers = itertools.count()

    def store(self, target: View, expression: Expression, *, early: bool = False) -> None:
        """Have `expression` written to `target`, by the stage that produces it where possible."""
        if 0 in target.shape:
            return
        target, expression = self._as_produced(target, expression)
        stage = (
            self._fusion_target(expression)
            or self._postponed(expression)
            or self._sibling(target, expression)
        )
        if stage is None:
            latest = self._latest_writer(expression)
            after = () if not early else (-1,) if latest is None else latest.order
            stage = Stage((*after, next(self._numbers)), target.shape)
            self.stages.append(stage)
        stage.stores[target] = expression
        stage.origins |= self.origins.of_expression(expression)
        self._writers[target.buffer].append(stage)

    def store_together(self, stores: dict[View, Expression]) -> None:
        """Like `store`, for expressions of the same inputs, which should be read only once."""
        if not all(map(self._fusion_target, stores.values())):
            shape = next(iter(stores)).shape
            stage = Stage((next(self._numbers),), shape, None, stores)
            for expression in stores.values():
                stage.origins |= self.origins.of_expression(expression)
            self.stages.append(stage)
            for buffer in dict.fromkeys(target.buffer for target in stores):
                self._writers[buffer].append(stage)
            return
        for target, expression in stores.items():
            self.store(target, expression)

    def compute(self, core: Core, shape: Shape, dtype: str = "float32") -> Expression:
        """Add a stage that sums, and return its result."""
        view = Buffer(shape, dtype).whole()
        result = Expression("result", dtype, shape)
        origins = self.origins.of_work_on(core.views())
        stage = Stage((next(self._numbers),), shape, core, {view: result}, origins)
        self.stages.append(stage)
        self._writers[view.buffer].append(stage)
        return load(view)

    def run_checks(self) -> None:
        """Check indices where generated code stops anyway: as late as can be."""
        checks, self.checks = self.checks, []
        reports = [self.export(report) for _, report in checks]
        for (node, _), report in zip(checks, reports, strict=True):
            self._add_opaque(HostStage((next(self._numbers),), node, [report], []))

    def call_host(self, node: Node, inputs: Sequence[Expression]) -> list[Expression]:
        given = [self.export(expression) for expression in inputs]
        self.run_checks()
        outputs = [Buffer(value.shape, value.dtype, is_external=True) for value in node.outputs]
        return self._add_opaque(HostStage((next(self._numbers),), node, given, outputs))

    def call_control(self, node: Node, inputs: Sequence[Expression]) -> list[Expression]:
        given = list(map(self._pinned, inputs))
        outputs = [Buffer(value.shape, value.dtype, is_pinned=True) for value in node.outputs]
        return self._add_opaque(ControlStage((next(self._numbers),), node, given, outputs))

    def _add_opaque(self, stage: HostStage) -> list[Expression]:
        self.stages.append(stage)
        for buffer in stage.outputs:
            self._writers[buffer].append(stage)
        return [load(buffer.whole()) for buffer in stage.outputs]

    def _pinned(self, expression: Expression) -> Buffer:
        """Return a buffer that starts with the expression's elements, in order."""
        view = self.view(expression)
        if view.buffer.constant is not None:
            return Buffer(view.shape, expression.dtype, constant=view.as_constant())
        if view.offset or view.strides != Buffer(view.shape, expression.dtype).whole().strides:
            view = self.copy(expression)
        view.buffer.is_pinned = True
        return view.buffer

    def copy(self, expression: Expression) -> View:
        """Return a dense buffer that holds `expression`, which is copied once for all its uses."""
        key = expression.view or expression
        if key not in self._copies:
            self._copies[key] = self._new_copy(expression)
        return self._copies[key]

    def _new_copy(self, expression: Expression) -> View:
        view = Buffer(expression.shape, expression.dtype).whole()
        self.sources[view.buffer] = expression
        # A scalar is computed as soon as it can be. Otherwise it would be the latest input of the
        # work that uses it, and keep that from being fused into a larger stage.
        self.store(view, expression, early=math.prod(view.shape) == 1)
        return view

    def view(self, expression: Expression) -> View:
        """Return `expression` in memory, with whatever strides it has there."""
        view = expression.view
        is_stored = view is not None and view.buffer.dtype == expression.dtype
        return view if view is not None and is_stored else self.copy(expression)

    def materialized(self, expression: Expression) -> Expression:
        """Return an equal expression that is in memory, and so costs nothing to use again."""
        return load(self.copy(expression)) if expression.arguments else expression

    def export(self, expression: Expression, *, copies: bool = False) -> Buffer:
        """Return a buffer outside the arena that holds just `expression`."""
        view = expression.view
        is_whole = view is not None and view == view.buffer.whole()
        if view is None or not is_whole or view.buffer.dtype != expression.dtype or copies:
            view = self._new_copy(expression)
        view.buffer.is_external = view.buffer.constant is None
        return view.buffer

    def table(self, values: Array) -> View:
        """Return a constant that depends on shapes alone."""
        return Buffer(values.shape, DTYPE_NAMES[values.dtype], constant=Literal(values)).whole()

    def rearranged(
        self, expression: Expression, shape: Shape, change: Callable[[View], View]
    ) -> Expression:
        """Apply a change of view to an expression."""
        is_repeated = math.prod(shape) > math.prod(expression.shape)
        if expression.arguments and (is_repeated or self._is_free_to_store(expression)):
            expression = self.materialized(expression)
        return expression.with_views(shape, change)

    def broadcast(self, expression: Expression, shape: Shape) -> Expression:
        if expression.shape == shape:
            return expression
        return self.rearranged(expression, shape, lambda view: view.broadcast(shape))

    def permuted(self, expression: Expression, order: Sequence[int]) -> Expression:
        if list(order) == list(range(len(order))):
            return expression
        shape = tuple(expression.shape[axis] for axis in order)
        return self.rearranged(expression, shape, lambda view: view.permuted(order))

    def reshaped(self, expression: Expression, shape: Shape) -> Expression:
        if expression.shape == shape:
            return expression
        if any(view.reshaped(shape) is None for view in expression.views()):
            expression = load(self.copy(expression))
        return self.rearranged(expression, shape, lambda view: view.reshaped(shape) or view)

    def padded(self, expression: Expression, margins: Sequence[Sequence[int]], fill: float) -> View:
        """Return `expression` inside a border. Its producer writes straight into the interior."""
        if not any(map(any, margins)):
            return self.view(expression)
        # A convolution and its filter's gradient pad the same image.
        key = expression.view or expression, str(list(map(tuple, margins))), repr(float(fill))
        if key in self._padded:
            return self._padded[key]
        sizes = list(zip(expression.shape, margins, strict=True))
        whole = Buffer(tuple(size + sum(pair) for size, pair in sizes), expression.dtype).whole()
        inside = [slice(before, before + size) for size, (before, _) in sizes]
        self.store(whole.sliced(*inside), expression)
        # The border is filled on every run, since other buffers use these bytes in between.
        self.fill_around(whole, inside, fill)
        self._padded[key] = whole
        return whole

    def fill_around(self, whole: View, inside: Sequence[slice], fill: float) -> None:
        for axis, cut in enumerate(inside):
            start, length, _ = taken_by(cut, whole.shape[axis])
            for side in (slice(start), slice(start + length, None)):
                strip = whole.sliced(*inside[:axis], side)
                self.store(strip, constant(fill, whole.buffer.dtype, strip.shape))

    def _latest_writer(self, expression: Expression) -> Stage | HostStage | None:
        writers = (stage for view in expression.views() for stage in self._writers[view.buffer])
        return max(writers, key=lambda stage: stage.order, default=None)

    def _is_free_to_store(self, expression: Expression) -> bool:
        """Whether a stage can compute it in passing."""
        dense = Buffer(expression.shape, expression.dtype).whole()
        return self._fusion_target(self._as_produced(dense, expression)[1]) is not None

    def _as_produced(self, target: View, expression: Expression) -> tuple[View, Expression]:
        """Undo a reshape or a transpose on both sides of a store, if it can then be fused."""
        stage = self._latest_writer(expression)
        if not isinstance(stage, Stage) or math.prod(stage.shape) != math.prod(target.shape):
            return target, expression
        views = [target, *expression.views()]
        # A stage may store several parts of one stack, which only their offsets tell apart.
        pairs = (
            (v, own)
            for v in views[1:]
            for own in stage.stores
            if v.buffer is own.buffer and v.offset == own.offset
        )
        view, own = next(pairs, (target, target))
        if view == own:
            return target, expression
        changed = {v: _rearranged_like(v, view, own) for v in views}
        usable = {v: new for v, new in changed.items() if new and new.strides[-1:] <= (1,)}
        if len(usable) == len(changed):
            moved = expression.with_views(stage.shape, usable.__getitem__)
            if self._fusion_target(moved) and changed[view] == own:
                return usable[target], moved
        return target, expression

    def _sibling(self, target: View, expression: Expression) -> Stage | None:
        """Return the last stage, if it works alike on the same buffer, or on another part of it.

        Sibling fusion puts a recurrent cell's gates, which are slices of a product, in one kernel.
        """
        stage, latest = self.stages[-1] if self.stages else None, self._latest_writer(expression)
        if not isinstance(stage, Stage) or stage.core or stage.shape != target.shape:
            return None
        if latest is None or latest.order >= stage.order:
            return None
        if stage.node_count + expression.node_count > _LARGEST_STAGE:
            return None
        theirs = {(v.buffer, v.strides) for e in stage.stores.values() for v in e.views()}
        size, is_dense = math.prod(target.shape), target == target.buffer.whole()
        parts = (v for v in expression.views() if math.prod(v.buffer.shape) + is_dense > size)
        is_alike = target.strides[-1:] == (1,) and any(
            (v.buffer, v.strides) in theirs for v in parts
        )
        return stage if is_alike else None

    def _postponed(self, expression: Expression) -> Stage | None:
        """Move a stage that sums to the end, if that lets its epilogue compute `expression`.

        A shortcut is often padded after the convolution that it is added to.
        """
        writers = (stage for view in expression.views() for stage in self._writers[view.buffer])
        summing = (stage for stage in writers if isinstance(stage, Stage) and stage.core)
        recent = self.stages[-_FARTHEST_MOVE:]
        for stage in [
            s for s in dict.fromkeys(summing) if s in recent and s.shape == expression.shape
        ]:
            order, written = stage.order, {view.buffer for view in stage.stores}
            if all(
                isinstance(other, Stage) and written.isdisjoint(v.buffer for v in other.reads())
                for other in self.stages
                if other.order > order
            ):
                stage.order = (next(self._numbers),)
                if self._fusion_target(expression) is stage:
                    return stage
                stage.order = order
        return None

    def _fusion_target(self, expression: Expression) -> Stage | None:
        """Return the stage whose epilogue can compute `expression`, if there is one."""
        stage = self._latest_writer(expression)
        if (
            not isinstance(stage, Stage)
            or freedom_of(stage.core) < Freedom.EPILOGUE
            or stage.node_count + expression.node_count > _LARGEST_STAGE
        ):
            return None
        from_stage = (view for view in expression.views() if stage in self._writers[view.buffer])
        return stage if all(view in stage.stores for view in from_stage) else None


def _rearranged_like(view: View, source: View, goal: View) -> View | None:
    """Reshape or transpose `view` in the way that should turn `source` into `goal`."""
    wanted, view = goal.memory_order(), view.permuted(source.memory_order())
    in_memory_order = view.reshaped(goal.permuted(wanted).shape)
    return in_memory_order and in_memory_order.permuted([*map(wanted.index, range(len(wanted)))])
