"""Passes that remove work: identities, constant folding, common subexpressions and dead code."""

from collections.abc import Hashable, Sequence
from typing import Any

from tapeflow.compiler.passes.hoisting import is_worth_precomputing
from tapeflow.compiler.passes.matcher import Call, Pass, Rewriter
from tapeflow.compiler.passes.nodes import constant_value, scalar
from tapeflow.core.context import on_host
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import flatten_lists
from tapeflow.core.replay import run_node
from tapeflow.core.sizes import Size
from tapeflow.core.varying import Varying

# Each of these changes nothing if it keeps the shape and the dtype.
_IDENTITIES = {
    "Identity", "StopGradient", "Cast", "Reshape", "BroadcastTo", "Tile", "Slice", "PadV2",
    "CustomGradient",
}  # fmt: skip

drop_identities = Pass()
drop_empty_parts = Pass()
broadcast_fills = Pass()
fold_constants = Pass()
drop_dead_code = Graph.pruned


@drop_identities.rule(Call(_IDENTITIES, x="x"))
def _input_itself(new: Rewriter, node: Node, x: Value) -> Value | None:
    (y,) = node.outputs
    return x if (x.dtype, x.shape) == (y.dtype, y.shape) else None


@drop_empty_parts.rule(Call("Concat"))
def _other_parts(new: Rewriter, node: Node) -> Value | None:
    (y,), parts = node.outputs, [x for x in node.inputs.values() if x.size]
    if any(x.dtype != y.dtype for x in node.inputs.values()):
        return None
    if len(parts) == 1:
        return parts[0]
    if len(parts) in (0, len(node.inputs)):
        return None
    return new.call("Concat", flatten_lists({"tensors": parts}), **node.attrs)


@broadcast_fills.rule(Call(("Fill", "ZerosLike", "OnesLike")))
def _repeated_scalar(new: Rewriter, node: Node) -> Value | None:
    """A repeated scalar needs no memory."""
    (y,) = node.outputs
    if y.dtype == "string":
        return None
    filler = node.attrs["value"] if node.op == "Fill" else int(node.op == "OnesLike")
    return new.call("BroadcastTo", {"x": scalar(filler, y.dtype)}, shape=y.shape)


@fold_constants.rule(Call())
def _computed_results(new: Rewriter, node: Node) -> list[Value] | None:
    tensors = [value.constant for value in node.inputs.values() if value.constant is not None]
    if len(tensors) < len(node.inputs) or not is_worth_precomputing(node):
        return None
    with on_host():
        return [constant_value(y) for y in run_node(node, tensors)]


def share_repeated_calls(graph: Graph) -> Graph:
    share = Pass()
    seen: dict[Hashable, Node] = {}

    @share.rule(Call())
    def _earlier_results(new: Rewriter, node: Node) -> Sequence[Value] | None:
        inputs = tuple((key, _identity(value)) for key, value in node.inputs.items())
        first = seen.setdefault((node.op, inputs, spelled(dict(node.attrs))), node)
        return None if first is node else first.outputs

    return share(graph)


def _identity(value: Value) -> Hashable:
    if value.constant is None or value.size != 1:
        return value
    return value.shape, value.dtype, repr(value.constant._array().item())


def spelled(attr: Any) -> Hashable:
    """Return a key that tells 1 from 1.0 and 0.0 from -0.0, and shares no other objects."""
    if isinstance(attr, dict):
        return tuple((name, spelled(item)) for name, item in attr.items())
    if isinstance(attr, list | tuple):
        return tuple(map(spelled, attr))
    if isinstance(attr, Graph):
        return attr
    if isinstance(attr, Size | Varying):
        return Size, attr.terms
    return repr(attr) if isinstance(attr, int | float | complex | str | bytes | None) else object()
