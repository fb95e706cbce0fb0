"""Which nodes' work a stage does, for the names in profiles.

Lowering a node also stores its operands, whose elementwise work was put off until then, and fills
their borders. Neither is that node's own work.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.stages import HostStage, Stage
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.graph import Node


class Pending(NamedTuple):
    """An expression that is not stored yet, known by what a change of view leaves as it is."""

    op: str
    node_count: int
    buffers: frozenset[Buffer]
    nodes: dict[Node, None]


class Origins(NamedTuple):
    """The node that is being lowered, and those of its operands that are still expressions."""

    node: Node | None = None
    operands: Sequence[Pending] = ()

    def of_expression(self, expression: Expression) -> dict[Node, None]:
        return self.pending(expression).nodes if expression.arguments else {}

    def of_work_on(self, views: Iterable[View]) -> dict[Node, None]:
        """Return the node, after the operands that are worked out from these views with it."""
        buffers = {view.buffer for view in views}
        earlier = [node for x in self.operands if x.buffers <= buffers for node in x.nodes]
        return dict.fromkeys(earlier if self.node is None else [*earlier, self.node])

    def pending(self, expression: Expression) -> Pending:
        views = list(expression.views())
        marks = expression.op, expression.node_count, frozenset(view.buffer for view in views)
        same = next((x for x in self.operands if x[:3] == marks), None)
        return same or Pending(*marks, self.of_work_on(views))

    def claim_copies(self, stages: Sequence[Stage | HostStage]) -> None:
        """Name the node's new stages after it, if moving values is all that it does."""
        moves = [stage for stage in stages if isinstance(stage, Stage) and stage.core is None]
        if self.node is not None and len(moves) == len(stages):
            for stage in moves:
                stage.origins = stage.origins or {self.node: None}
