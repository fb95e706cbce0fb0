"""Lowering of attention: a region's nodes become the phases of one kernel."""

import math
from collections.abc import Mapping

from tapeflow.backends.native.codegen.attention import panel_for
from tapeflow.backends.native.lowering.attention_regions import ALONG_KEYS, PRODUCT, Part
from tapeflow.backends.native.schedule import CPU_RULES, CpuSchedule
from tapeflow.backends.native.stages import Attention, Mixing, Scoring, Sweeping
from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.reduction import reduce_axes
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import regroup_lists
from tapeflow.core.varying import computed, typical, varies

# The tasks that threads should have to share. They are fewer where each sums into its own result.
_TASKS, _SUMMING_TASKS = 48, 8
# With so many panels of queries, it pays to copy each head's keys and values side by side. Half as
# many do if the rows lie so far apart that they share few sets of the cache. Chosen on encoders.
_FEWEST_PANELS_FOR_A_COPY, _CROWDING_STRIDE = 16, 256


def attend(
    schedule: CpuSchedule, part: Part, given: Mapping[Value, Expression]
) -> list[Expression]:
    """Return the results of a part's mixes."""
    return _Phases(schedule, part, given).results()


class _Phases:
    def __init__(
        self, schedule: CpuSchedule, part: Part, given: Mapping[Value, Expression]
    ) -> None:
        self._schedule, self._part, self._given = schedule, part, given
        self._shape, queries = part.shape, part.shape[-2]
        self._panel = panel_for(schedule.target, math.inf if varies(queries) else queries)
        self._panels = math.ceil(queries / self._panel.width)
        self._phases: list[Scoring | Sweeping | Mixing] = []
        # The region's values, all in the shape of the scores.
        self._inner: dict[Value, Expression] = {}
        self._stored: dict[Expression, Expression] = {}
        for node in part.nodes:
            self._inner[node.outputs[0]] = self._lower(node)

    def _lower(self, node: Node) -> Expression:
        if node.op == PRODUCT:
            (scores, loaded), shape = self._band(), node.outputs[0].shape
            queries = self._per_query(self._matrix(node, "a"), shape)
            keys = self._per_key(self._matrix(node, "b", is_swapped=True), shape)
            self._phases.append(Scoring(scores, queries, keys))
            return loaded
        inputs = {key: self._operand(x, node) for key, x in node.inputs.items()}
        first, *_ = inputs.values()
        if node.op == "Softmax":
            # A NaN need not be the maximum, as it spoils the sum anyway.
            largest = self._total("max of numbers", first)
            powers = (self._stored.get(first, first) - largest).apply("exp_to_one")
            inverse = self._total("1 / sum", powers)
            return self._stored[powers] * inverse
        if node.op in ALONG_KEYS:
            return self._total(node.op.lower(), first.cast("float32")).cast(first.dtype)
        if not CPU_RULES.is_elementwise(node):
            return first
        # A division would take as long as the exponential.
        if node.op == "RealDiv" and (b := inputs["b"]).op == "constant" and 1 <= abs(b.value) < 1e9:
            return inputs["a"] * (1 / b.value)
        out = Value(self._shape, node.outputs[0].dtype)
        result = CPU_RULES.rule_for(node)(
            self._schedule, out, **regroup_lists(inputs), **node.attrs
        )
        assert isinstance(result, Expression)
        return result

    def _fresh(self) -> View:
        """Return a name for values that only the kernel holds."""
        return Buffer(self._shape, "float32").whole()

    def _band(self) -> tuple[View, Expression]:
        loaded = load(band := self._fresh())
        self._stored[loaded] = loaded
        return band, loaded

    def _kept(self, values: Expression) -> dict[View, Expression]:
        """Return the store, if one is needed, after which a band holds `values`."""
        if values in self._stored:
            return {}
        band, self._stored[values] = self._band()
        return {band: values}

    def _total(self, kind: str, values: Expression) -> Expression:
        total = self._fresh()
        self._phases.append(Sweeping(tuple(self._kept(values).items()), (kind, total, values)))
        return load(total)

    def _operand(self, x: Value, node: Node) -> Expression:
        """Return an input of elementwise work. One from outside gets its queries side by side."""
        if x in self._inner:
            return self._stored.get(self._inner[x], self._inner[x])
        schedule, given, y = self._schedule, self._given[x], node.outputs[0]
        if given.op == "constant":
            return constant(given.value, given.dtype, self._shape)
        view = schedule.view(given)
        view = view if node.op == "Reshape" else view.broadcast(y.shape)
        if y.size != math.prod(self._shape):
            view = view.with_axes([*view.axes, (self._shape[-1], 0)])
        view = _split(view, self._shape)
        if view.strides[-2]:
            # The last panel reads on past the last query.
            margins = [*[(0, 0)] * (len(view.shape) - 1), (0, self._panel.width)]
            view = schedule.padded(load(_compact(view).transposed()), margins, 0).transposed()
        return load(view.broadcast(self._shape))

    def _matrix(self, node: Node, side: str, *, is_swapped: bool = False) -> View:
        view = self._schedule.view(self._given[node.inputs[side]])
        is_transposed = bool(node.attrs.get(f"transpose_{side}"))
        return view if is_transposed == is_swapped else view.transposed()

    def _per_query(self, matrix: View, scores: Shape) -> View:
        """Give a row for each query the axes (*batch, queries, head)."""
        head = matrix.shape[-1]
        if head > 1 and matrix.strides[-1] != 1:
            matrix = self._schedule.copy(load(_compact(matrix, 2))).broadcast(matrix.shape)
        return _split(matrix.broadcast((*scores[:-1], head)), (*self._shape[:-1], head))

    def _per_key(self, matrix: View, scores: Shape) -> View:
        """Give a row for each key the axes (*batch, keys, head)."""
        (keys, head), repeats = matrix.shape[-2:], scores[-2] // self._shape[-2]
        is_crowded = any(typical(stride) % _CROWDING_STRIDE == 0 for stride in matrix.strides[-2:])
        is_reused = typical(self._panels * repeats) * (1 + is_crowded) >= _FEWEST_PANELS_FOR_A_COPY
        if is_reused and matrix.strides[-2:] != (head, 1):
            matrix = self._schedule.copy(load(_compact(matrix, 2)))
        matrix = matrix.broadcast((*scores[:-2], keys, head))
        repeated = matrix.with_axes([*matrix.axes[:-2], (repeats, 0), *matrix.axes[-2:]])
        return _split(repeated, (*self._shape[:-2], keys, head))

    def results(self) -> list[Expression]:
        nodes, stores = self._part.mixes, dict[View, Expression]()
        mixes = [self._mixing(node, stores) for node in nodes]
        if stores:
            self._phases.append(Sweeping(tuple(stores.items()), None))
        tasks = _TASKS if all(mix.is_over_keys for mix in mixes) else _SUMMING_TASKS
        shares = computed(min, math.ceil(tasks / math.prod(self._shape[:-2])), self._panels)
        places, size = [], 0
        for mix in mixes:
            places.append(place := self._place(mix, shares)._replace(offset=size))
            size += math.prod(place.buffer.shape)
        layouts = tuple((place.strides, place.offset) for place in places)
        core = Attention(self._shape, self._panel, shares, (*self._phases, *mixes), layouts)
        (whole,) = self._schedule.compute(core, (size,)).views()
        return [
            self._result(node, mix, load(place._replace(buffer=whole.buffer)))
            for node, mix, place in zip(nodes, mixes, places, strict=True)
        ]

    def _mixing(self, node: Node, stores: dict[View, Expression]) -> Mixing:
        """Return a mix's phase, and add to the `stores` that must come before it."""
        side = self._part.mixes[node]
        weights = self._operand(node.inputs[side], node)
        stores |= self._kept(weights)
        (band,) = self._stored[weights].views()
        matrix = self._matrix(node, "b" if side == "a" else "a", is_swapped=side == "b")
        scores = (*node.outputs[0].shape[:-2], *node.inputs[side].shape[-2:])
        if bool(node.attrs.get(f"transpose_{side}")) == (side == "b"):
            return Mixing(band, self._per_key(matrix, scores), is_over_keys=True)
        return Mixing(band, self._per_query(matrix, scores), is_over_keys=False)

    def _place(self, mix: Mixing, shares: int) -> View:
        """Return how a mix's result lies in memory."""
        *batch, queries, keys = self._shape
        head, panel = mix.matrix.shape[-1], self._panel
        if not mix.is_over_keys:
            # Each task sums whole tiles into its own.
            shape = (*batch, shares, keys + -keys % panel.rows, head + -head % panel.lanes)
            whole = Buffer(shape, "float32").whole()
            return whole.sliced(*map(slice, (*batch, shares, keys, head)))
        # Like the queries, whose heads are mostly slices of one row, as the result's will be.
        first = next(phase for phase in self._phases if isinstance(phase, Scoring))
        strides = [typical(stride) or math.inf for stride in first.queries.strides[:-1]]
        order = [*sorted(range(len(strides)), key=lambda axis: -strides[axis]), len(strides)]
        whole = Buffer(tuple((*batch, queries, head)[axis] for axis in order), "float32").whole()
        return whole.permuted([order.index(axis) for axis in range(len(order))])

    def _result(self, node: Node, mix: Mixing, result: Expression) -> Expression:
        schedule, is_swapped = self._schedule, self._part.mixes[node] == "b"
        *batch, rows, columns = node.outputs[0].shape
        shape = (*batch, columns, rows) if is_swapped else (*batch, rows, columns)
        if not mix.is_over_keys:
            # Over the shares, and over heads that share their keys.
            count = math.prod(result.shape) // math.prod(shape)
            terms = schedule.reshaped(result, (*batch, count, *shape[-2:]))
            result = reduce_axes(schedule, "sum", terms, -3, shape)
        result, rank = schedule.reshaped(result, shape), len(batch)
        return schedule.permuted(result, (*range(rank), rank + 1, rank)) if is_swapped else result


def _compact(view: View, kept: int = 0) -> View:
    """Return a view without its repeats, but for those along the last `kept` axes."""
    axes = view.axes[: len(view.axes) - kept]
    return view.sliced(*(slice(None if stride else 1) for _, stride in axes))


def _split(view: View, shape: Shape) -> View:
    split = view.reshaped(shape)
    assert split is not None, "strides can express any split of an axis"
    return split
