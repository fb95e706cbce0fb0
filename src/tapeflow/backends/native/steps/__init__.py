"""From a graph to its kernel calls, described but not yet compiled."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.in_place import Overwriting, in_place
from tapeflow.backends.native.lowering import lower_graph
from tapeflow.backends.native.stages import (
    Attention,
    IntegerContraction,
    Linking,
    Routine,
    SegmentSum,
    Streaming,
    TileOutput,
    Transform,
)
from tapeflow.backends.native.steps.attention import attention_step
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.backends.native.steps.chains import chained
from tapeflow.backends.native.steps.control import AnyStep, control_steps
from tapeflow.backends.native.steps.depthwise import depthwise_step
from tapeflow.backends.native.steps.integer_tiles import integer_contraction_step
from tapeflow.backends.native.steps.large_weights import large_weights_step
from tapeflow.backends.native.steps.loops import (
    elementwise_step,
    linking_step,
    lookup_step,
    reduction_step,
    segment_sum_step,
)
from tapeflow.backends.native.steps.streaming import streaming_step
from tapeflow.backends.native.steps.tiles import contraction_step
from tapeflow.backends.native.steps.winograd import tile_output_step, transform_step
from tapeflow.compiler.fusion.aliasing import without_copies
from tapeflow.compiler.fusion.expressions import loaded_views
from tapeflow.compiler.fusion.pruning import needed_stages
from tapeflow.compiler.fusion.stages import (
    Contraction,
    ControlStage,
    Depthwise,
    HostStage,
    Lookup,
    Reduction,
    Stage,
)
from tapeflow.compiler.fusion.views import Buffer
from tapeflow.core.graph import Graph
from tapeflow.core.varying import divides, varies

# Looking for chains takes 3 ms. From so many bytes, they save a quarter of an eager softmax.
_SMALLEST_CHAINED_EAGERLY = 1 << 22


class Steps(NamedTuple):
    inputs: list[Buffer]
    steps: list[AnyStep]
    outputs: list[Buffer]
    # Those of the graph's updates that may be made in place.
    updates: Mapping[int, int] = {}


def describe_steps(
    graph: Graph, target: Target, threads: int = 1, *, is_generic: bool = False
) -> Steps:
    inputs, stages, outputs = lower_graph(graph, target, is_generic=is_generic)
    is_fixed = not any(varies(*x.shape) for x in graph.inputs)

    def step_for(stage: Stage, is_generic: bool) -> Step:
        binding = _binding_for(stage, target, is_generic, graph.shares_weights)
        return _describe(stage, binding, target, threads)._replace(profile=stage.profile())

    def describe(stages: Sequence[Stage | HostStage], may_chain: bool) -> list[AnyStep]:
        steps = [step_for(x, is_generic) if isinstance(x, Stage) else x for x in stages]
        flat: list[AnyStep] = []
        for step in chained(steps, threads) if may_chain and is_fixed else steps:
            if isinstance(step, ControlStage):
                flat += control_steps(step, target, describe)
            elif isinstance(step, Overwriting):
                # Generic code is never shuffled, and a shuffled tile may overlap its neighbour.
                flat.append(step_for(step.stage, is_generic=step.stage.core is None))
            else:
                flat.append(step)
        return flat

    stages = without_copies(needed_stages(stages, outputs))
    stages, updates = in_place(graph, inputs, stages, outputs)
    is_large = is_generic and any(x.nbytes >= _SMALLEST_CHAINED_EAGERLY for x in inputs)
    return Steps(inputs, describe(stages, not is_generic or is_large), outputs, updates)


def _binding_for(stage: Stage, target: Target, is_generic: bool, shares_weights: bool) -> Binding:
    # A plain fill gains nothing from knowing its shape, and a padded network has many.
    is_fill = stage.core is None and not loaded_views(stage.stores.values())
    # Only code that knows the length of a ragged row can do without a masked store.
    is_generic |= is_fill and divides(target.lanes, math.prod(stage.shape[-1:]))
    views = (*stage.stores, *stage.reads())
    return Binding(
        is_generic=is_generic or any(varies(*view.shape, *view.strides) for view in views),
        keeps_fixed_sizes=not is_generic,
        shares_weights=shares_weights,
    )


def _describe(stage: Stage, binding: Binding, target: Target, threads: int) -> Step:
    match stage.core:
        case Routine(kernel, inputs, sizes, tasks, cost):
            return Step(kernel, [*inputs, *stage.stores, *sizes], tasks, cost)
        case Attention():
            return attention_step(stage, stage.core, binding)
        case Lookup():
            return lookup_step(stage, stage.core, binding, target.lanes)
        case Linking():
            return linking_step(stage, stage.core, binding)
        case SegmentSum():
            return segment_sum_step(stage, stage.core, binding, target.lanes)
        case Reduction():
            return reduction_step(stage, stage.core, binding, target.lanes)
        case Contraction():
            step = large_weights_step(stage, stage.core, binding, target)
            return step or contraction_step(stage, stage.core, binding, target, threads)
        case Streaming():
            return streaming_step(stage, stage.core, binding, target, threads)
        case IntegerContraction():
            return integer_contraction_step(stage, stage.core, binding, target, threads)
        case Depthwise():
            return depthwise_step(stage, stage.core, binding, target)
        case Transform():
            return transform_step(stage, stage.core, binding, target.lanes)
        case TileOutput():
            return tile_output_step(stage, stage.core, binding, target.lanes)
    return elementwise_step(stage, binding, target.lanes)
