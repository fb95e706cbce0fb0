"""Store forwarding and dead stores: values pass in registers within a stage, and unread ones go."""

from collections.abc import Iterable

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.stages import HostStage, Stage
from tapeflow.compiler.fusion.views import Buffer, View


def needed_stages(
    stages: Iterable[Stage | HostStage], outputs: Iterable[Buffer]
) -> list[Stage | HostStage]:
    """Return, in running order, the stages and stores that `outputs` depend on."""
    needed = set(outputs)
    kept: list[Stage | HostStage] = []
    for stage in sorted(stages, key=lambda stage: stage.order, reverse=True):
        if isinstance(stage, HostStage):
            needed.update(stage.inputs)
            kept.append(stage)
            continue
        stores = _forwarded(stage).items()
        stage.stores = {view: e for view, e in stores if view.buffer in needed}
        if stage.stores:
            needed.update(view.buffer for view in stage.reads())
            kept.append(stage)
    return kept[::-1]


def _forwarded(stage: Stage) -> dict[View, Expression]:
    stores: dict[View, Expression] = {}

    def forward(expression: Expression) -> Expression:
        if expression.view is not None:
            return stores.get(expression.view, expression)
        return expression.with_arguments(tuple(map(forward, expression.arguments)))

    for view, expression in stage.stores.items():
        stores[view] = forward(expression)
    return stores
