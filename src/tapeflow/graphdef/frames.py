"""Folding each loop of Enter, Exit and NextIteration nodes into one node with a body."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tapeflow.core.errors import ModelFormatError
from tapeflow.graphdef.graph import Graph, ordered
from tapeflow.graphdef.node import CONTROL, Node, Port
from tapeflow.graphdef.registry import GraphOp


class Block(NamedTuple):
    """Nodes without a cycle, each after those that it reads."""

    nodes: list[Node]
    arguments: tuple[Port, ...]
    results: tuple[Port, ...]


@dataclass(slots=True, eq=False)
class Loop(Node):
    """Its first `starts` inputs are seen only by the first iteration, and the others by all.

    The body's arguments are what the last iteration carried over. Its results are what this one
    carries over, and then the exits.
    """

    starts: int
    body: Block


@dataclass(slots=True, eq=False)
class Group(Node):
    """Stands for several nodes that one `function` computes. It has the last one's name."""

    function: GraphOp


# Each replaces some of a block's nodes with groups. A domain's package adds its own.
groupings: list[Callable[[Block], Block]] = []


def block_of(graph: Graph, arguments: Sequence[Port], results: Sequence[Port]) -> Block:
    """Return the nodes that lead from `arguments` to `results`, with their loops folded."""
    for port in (*arguments, *results):
        if (frame := graph.frames[port.node]) is not None:
            raise ModelFormatError(f"{str(port)!r} is inside loop {frame!r}, so has no one value")
    nodes = graph.needed(results, set(arguments))
    if graph.parents:
        nodes = _fold_loops(graph, nodes)
    return Block(nodes, tuple(arguments), tuple(results))


def _fold_loops(graph: Graph, nodes: list[Node]) -> list[Node]:
    members: dict[str | None, list[Node]] = defaultdict(list)
    carried: dict[str | None, list[Port]] = defaultdict(list)
    exits: dict[str | None, list[Port]] = defaultdict(list)
    for node in nodes:
        frame = graph.frames[node.name]
        if node.op == "Enter" and frame is not None:
            members[graph.parents[frame]].append(node)
        elif node.op == "NextIteration":
            carried[frame].append(Port(node.name))
            members[frame].append(replace(node, name=_leaving(node.name)))
        elif node.op == "Exit":
            inner = graph.innermost(node.sources())
            result = Port(_loop_name(inner), len(exits[inner]))
            exits[inner].append(Port(_leaving(node.name)))
            members[inner].append(replace(node, name=_leaving(node.name)))
            members[frame].append(replace(node, inputs=(result,), controls=()))
        else:
            members[frame].append(node)
    for frame in sorted(graph.parents, key=lambda frame: -len(graph.nesting(frame))):
        if exits[frame]:
            loop = _loop(frame, _sorted(members[frame]), carried[frame], exits[frame])
            members[graph.parents[frame]].append(loop)
    return _sorted(members[None])


def _loop(frame: str, nodes: list[Node], carried: list[Port], exits: list[Port]) -> Loop:
    inside = {node.name for node in nodes}.union(port.node for port in carried)
    read = [port for node in nodes for port in node.inputs]
    read += [Port(name, CONTROL) for node in nodes for name in node.controls]
    outside = dict.fromkeys(port for port in read if port.node not in inside)
    back_edges = set(carried)
    merges = [node for node in nodes if not back_edges.isdisjoint(node.inputs)]
    starts = dict.fromkeys(p for node in merges for p in node.inputs if p in outside)
    results = (*(Port(_leaving(port.node)) for port in carried), *exits)
    body = Block(nodes, tuple(carried), results)
    return Loop(_loop_name(frame), "Loop", tuple(starts | outside), (), {}, len(starts), body)


def _sorted(nodes: list[Node]) -> list[Node]:
    by_name = {node.name: node for node in nodes}
    return [by_name[name] for name in ordered({node.name: node.sources() for node in nodes})]


# No node's own name starts with a caret.
def _leaving(name: str) -> str:
    return f"^^{name}"


def _loop_name(frame: str | None) -> str:
    return f"^^^{frame}"
