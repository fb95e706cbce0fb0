"""The pass that applies elementwise work on a concatenation to each of its parts.

There it fuses with whatever computes the part, and no longer needs its own trip through memory.
"""

from tapeflow.compiler.passes.matcher import Call, Pass, Rewriter
from tapeflow.compiler.passes.nodes import ELEMENTWISE
from tapeflow.core.graph import Node, Value
from tapeflow.core.varying import typical

# More parts would mostly add code, and narrower ones would waste most of each vector.
_MOST_PARTS = 8
_NARROWEST_PART = 8
# A smaller tensor is still in the first-level cache when the work reads it.
_FEWEST_ELEMENTS = 8192

move_work_before_joins = Pass()


def _is_worth_splitting(new: Rewriter, join: Node) -> bool:
    (y,), parts = join.outputs, join.inputs.values()
    are_wide = all(x.dtype == y.dtype and typical(x.shape[-1]) >= _NARROWEST_PART for x in parts)
    is_large = len(parts) <= _MOST_PARTS and typical(y.size) >= _FEWEST_ELEMENTS
    return are_wide and is_large and y not in new.constants


_JOIN = Call("Concat", name="join", used_once=True, where=_is_worth_splitting)


@move_work_before_joins.rule(Call(ELEMENTWISE, any_input=_JOIN))
def _on_each_part(new: Rewriter, node: Node, join: Node) -> Value | None:
    (whole,), (y,) = join.outputs, node.outputs
    others = [x for x in node.inputs.values() if x is not whole]
    if whole.shape != y.shape or not new.constants.issuperset(others):
        return None
    # Counted from the end, as broadcasting aligns axes.
    axis = (join.attrs.get("axis") or 0) % len(y.shape) - len(y.shape)
    parts, start = {}, 0
    for place, part in join.inputs.items():
        inputs = {
            key: part if x is whole else _share(new, x, axis, start, part.shape[axis])
            for key, x in node.inputs.items()
        }
        parts[place] = new.again(node, inputs)
        start += part.shape[axis]
    return new.call("Concat", parts, **join.attrs)


def _share(new: Rewriter, x: Value, axis: int, start: int, count: int) -> Value:
    """Return what one part meets of a broadcast operand."""
    if len(x.shape) < -axis or x.shape[axis] == 1:
        return x
    begin, size = [0] * len(x.shape), list(x.shape)
    begin[axis], size[axis] = start, count
    return new.sliced(x, begin, tuple(size))
