"""Finding attention in a graph, however it is written.

A *region* is all that happens to the scores, from the products that make them to the products that
mix values by them. In between there may be elementwise work, reshapes, and softmaxes, sums and
maxima along the keys. So each query's scores can be worked out alone, and need never be stored.
That holds for the gradient too, which is more of the same.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from tapeflow.backends.native.schedule import CPU_RULES
from tapeflow.compiler.fusion.rules import ANY
from tapeflow.core.dtypes import Shape
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import flatten_lists
from tapeflow.core.kernel_registry import KernelConfig
from tapeflow.core.varying import varies
from tapeflow.kernels.checks import axis_indices

# Its attribute `part` is a `Part`. A backend that asks for such nodes lowers them itself.
ATTENTION = KernelConfig("Attention", "cpu", NotImplementedError)
PRODUCT = "BatchMatMul"
# Each kernel that works along an axis, and the attribute that names it.
ALONG_KEYS = {"Softmax": "dim", "Sum": "axis", "Max": "reduction_indices"}
# A mask that is as large as the scores only through these is better made again than stored.
_MASKING = ("Reshape", "BroadcastTo", "LogicalAnd", "LogicalOr", "LogicalNot")
# These bound the compile time, and what a kernel keeps of one query.
_MOST_NODES, _LARGEST_HEAD = 96, 512


class Part(NamedTuple):
    """The `mixes` of a region that can run at once, and the `nodes` that lead to them.

    `shape` is (*batch, queries, keys), and splits the axes of each of the region's shapes.
    """

    shape: Shape
    nodes: list[Node]
    # Each with the name of its operand that is the scores.
    mixes: dict[Node, str]


class _Region(NamedTuple):
    """The node that makes each of its values, and its mixes in the graph's order."""

    shape: Shape
    producers: dict[Value, Node]
    mixes: list[Node]


def with_fused_attention(graph: Graph) -> Graph:
    """Return the graph with calls of `ATTENTION` in place of its regions."""
    seeds = [node.outputs[0] for node in graph.nodes if node.op in ("Softmax", "Exp")]
    if not seeds:
        return graph
    finder, regions = _Finder(graph), dict[Node, _Region]()
    for seed in seeds:
        region = finder.region_of(seed)
        # A mix that is taken belongs to a region whose scores are its other operand.
        if region and regions.keys().isdisjoint(region.mixes):
            regions |= dict.fromkeys(region.mixes, region)
    return replace(graph, nodes=list(finder.fused(regions))).pruned() if regions else graph


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._producers = graph.producers()
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._readers: defaultdict[Value, list[Node]] = defaultdict(list)
        # For each value that a region could hold, the count of queries and of keys in that region.
        self._extents: dict[Value, tuple[int, int]] = {}
        self._seen: set[Value] = set()
        for node in graph.nodes:
            for x in node.inputs.values():
                self._readers[x].append(node)
            if extent := self._extent_after(node):
                self._extents[node.outputs[0]] = extent

    def _extent_after(self, node: Node) -> tuple[int, int] | None:
        if node.op == PRODUCT:
            y, a = node.outputs[0], node.inputs["a"]
            depth = a.shape[-2 if node.attrs.get("transpose_a") else -1]
            # One query would leave most lanes empty, and its scores are few anyway.
            is_fit = _is_fit(node, depth) and 1 not in y.shape[-2:]
            return (y.size // y.shape[-1], y.shape[-1]) if is_fit else None
        found = (self._extents[x] for x in node.inputs.values() if x in self._extents)
        return next((extent for extent in found if self._stays_in(node, extent)), None)

    def _stays_in(self, node: Node, extent: tuple[int, int]) -> bool:
        """Whether a node gives a value for each score or for each query, from that query's own."""
        if not CPU_RULES.can_lower(node):
            return False
        y, inner = node.outputs[0], [x for x in node.inputs.values() if self._is_in(x, extent)]
        if y.dtype not in ANY or not (_is_scores(y, extent) or y.size == extent[0]):
            return False
        if node.op in ALONG_KEYS:
            (x,), axis = inner, node.attrs.get(ALONG_KEYS[node.op])
            is_last = list(axis_indices(node.op, axis, x.shape)) == [len(x.shape) - 1]
            # Totals are floats, which serve to count too, as a maximum's gradient does.
            producer = self._producers[x]
            is_count = producer.op == "Cast" and producer.inputs["x"].dtype == "bool"
            return is_last and _is_scores(x, extent) and (x.dtype == "float32" or is_count)
        if not (_is_move(node) or CPU_RULES.is_elementwise(node)):
            return False
        return all(x.size == y.size or x.shape[-1:] == (1,) for x in inner)

    def _is_in(self, x: Value, extent: tuple[int, int]) -> bool:
        return self._extents.get(x) == extent

    def region_of(self, seed: Value) -> _Region | None:
        """Return the region around a value, unless something else needs one of its values."""
        if seed in self._seen or seed not in self._extents:
            return None
        extent, pending = self._extents[seed], [seed]
        producers: dict[Value, Node] = {}
        while pending:
            if (value := pending.pop()) not in producers:
                producers[value] = producer = self._producers[value]
                earlier = () if producer.op == PRODUCT else producer.inputs.values()
                later = (y for r in self._readers[value] if r.op != PRODUCT for y in r.outputs)
                pending += [x for x in (*earlier, *later) if self._is_in(x, extent)]
        self._seen.update(producers)
        if len(producers) > _MOST_NODES or not producers.keys().isdisjoint(self._graph.outputs):
            return None
        readers = {reader for value in producers for reader in self._readers[value]}
        inner = {node for node in producers.values() if node.op != PRODUCT}
        mixes = sorted(readers - inner, key=self._places.__getitem__)
        if not all(_is_mix(node, producers, extent) for node in mixes):
            return None
        shapes = [x.shape if _is_scores(x, extent) else (*x.shape, extent[1]) for x in producers]
        shape = _finest(shapes)
        return None if shape is None else _Region(shape, producers, mixes)

    def fused(self, regions: dict[Node, _Region]) -> Iterator[Node]:
        """Yield the graph's nodes. A mix waits for the next, if that does not need its result."""
        rest = deque(self._graph.nodes)
        while rest:
            if (region := regions.get(node := rest.popleft())) is None:
                yield node
                continue
            mixes, postponed, missing = [node], list[Node](), set(node.outputs)
            # A user's kernel may have effects, which keep their order.
            while mixes[-1] is not region.mixes[-1] and (node := rest[0]).op is not None:
                is_blocked = not missing.isdisjoint(node.inputs.values())
                if node in regions and (is_blocked or regions[node] is not region):
                    break
                rest.popleft()
                if node in regions or is_blocked:
                    (postponed if is_blocked else mixes).append(node)
                    missing.update(node.outputs)
                else:
                    yield node
            yield from (self._call(region, mixes), *postponed)

    def _call(self, region: _Region, mixes: list[Node]) -> Node:
        sides = {mix: _scores_side(mix, region.producers) for mix in mixes}
        pending = [mix.inputs[side] for mix, side in sides.items()]
        inputs = [x for mix in mixes for x in mix.inputs.values() if x not in region.producers]
        nodes: set[Node] = set()
        while pending:
            producer = self._producers.get(value := pending.pop())
            if producer is None or not (
                value in region.producers or _is_masking(producer, region.shape)
            ):
                inputs.append(value)
            elif producer not in nodes:
                nodes.add(producer)
                (inputs if producer.op == PRODUCT else pending).extend(producer.inputs.values())
        part = Part(region.shape, sorted(nodes, key=self._places.__getitem__), sides)
        outputs = tuple(mix.outputs[0] for mix in mixes)
        named = flatten_lists({"xs": [*dict.fromkeys(inputs)]})
        return Node(ATTENTION, named, {"part": part}, outputs)


def _scores_side(mix: Node, region: dict[Value, Node]) -> str:
    return "a" if mix.inputs["a"] in region else "b"


def _is_scores(x: Value, extent: tuple[int, int]) -> bool:
    return x.shape[-1:] == extent[1:] and x.size == math.prod(extent)


def _is_fit(product: Node, head: int) -> bool:
    is_small = not varies(head) and head <= _LARGEST_HEAD
    return is_small and product.outputs[0].dtype == "float32" and CPU_RULES.can_lower(product)


def _is_mix(node: Node, region: dict[Value, Node], extent: tuple[int, int]) -> bool:
    """Whether it is a product of the scores, each used once, and of something else."""
    if node.op != PRODUCT or sum(x in region for x in node.inputs.values()) != 1:
        return False
    side, y = _scores_side(node, region), node.outputs[0]
    x, head = node.inputs[side], y.shape[-1 if side == "a" else -2]
    is_used_once = math.prod(x.shape[:-2]) == math.prod(y.shape[:-2]) and y not in region
    return _is_scores(x, extent) and is_used_once and x.shape[-2] != 1 and _is_fit(node, head)


def _is_move(node: Node) -> bool:
    """Whether it only reshapes or broadcasts. `x[..., None]` is a slice that drops nothing."""
    if node.op == "StridedSlice" and node.inputs["x"].size == node.outputs[0].size:
        return all(step == 1 for step in node.attrs.get("strides") or ())
    return node.op in ("Reshape", "BroadcastTo")


def _is_masking(node: Node, shape: Shape) -> bool:
    if node.op not in _MASKING or not CPU_RULES.can_lower(node):
        return False
    extent = math.prod(shape[:-1]), shape[-1]
    values = [*node.outputs, *(node.inputs.values() if node.op == "Reshape" else ())]
    return all(_is_scores(x, extent) and _finest([shape, x.shape]) == shape for x in values)


def _finest(shapes: Sequence[Shape]) -> Shape | None:
    """Return the shape that any of `shapes` can be split into, if there is one."""
    cuts = sorted({1, *(cut for shape in shapes for cut in accumulate(reversed(shape), mul))})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    return tuple(outer // inner for inner, outer in pairwise(cuts))[::-1]
