"""Cutting a graph's steps into compiled segments, with the eager steps between them.

Even stages are compiled and odd ones are eager. Each step takes the earliest stage that it can, so
everything that does not wait for an eager step shares one plan.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from tapeflow.compiler.warm_up import WarmUp
from tapeflow.core.variable import Variable
from tapeflow.graphdef.node import CONTROL, Port
from tapeflow.graphdef.segment import Segment
from tapeflow.graphdef.steps import Runnable, Step, Values
from tapeflow.graphdef.traits import traits_of

# Calling a plan costs about as much as this many small eager ops.
_FEWEST_STEPS = 4


def staged(
    steps: Sequence[Step], known: Values, fetched: Collection[Port], *, is_steady: bool
) -> list[Runnable]:
    # A plan reads a variable afresh on each call, but nothing can be worked out from its value.
    constants = {port: x for port, x in known.items() if not isinstance(x, Variable)}
    stages, foreseen = _assign_stages(steps, constants)
    last_stage = {port: stage for stage in sorted(stages) for port in _reads(stages[stage])}
    last_stage.update(dict.fromkeys(fetched, max(stages, default=0) + 1))
    runnables: list[Runnable] = []
    for stage, members in sorted(stages.items()):
        if stage % 2 or (_is_slight(members) and not (is_steady and len(stages) == 1)):
            runnables += members
            continue
        outputs = [p for step in members for p in step.outputs if last_stage[p] > stage]
        fixed = _fix_values(members, constants, foreseen)
        # After an eager step, such as NMS, shapes may change with the data.
        warm_up = WarmUp(backs_off=not (is_steady and stage == 0))
        runnables.append(Segment(members, known, fixed, outputs, warm_up))
    return runnables


def _assign_stages(
    steps: Sequence[Step], constants: Values
) -> tuple[dict[int, list[Step]], set[Port]]:
    """Also return the ports whose values follow from constants and shapes, as a trace sees."""
    foreseen, stage_of = set(constants), dict[Port, int]()
    stages = defaultdict(list)
    for step in steps:
        stage = max((stage_of.get(port, 0) for port in step.reads()), default=0)
        if step.op.is_eager:
            stage |= 1
        else:
            for port in (step.inputs[position] for position in step.value_positions):
                if port not in foreseen:
                    stage = max(stage, stage_of.get(port, 0) + 1)
            stage += stage % 2
            if step.op.is_shape_only or (
                not step.op.is_random and foreseen.issuperset(step.inputs)
            ):
                foreseen.update(step.outputs)
                step.is_foreseen = True
        stage_of.update(dict.fromkeys(step.outputs, stage))
        stages[stage].append(step)
    return stages, foreseen


def _fix_values(steps: list[Step], constants: Values, foreseen: set[Port]) -> dict[Port, Port]:
    """Return the values from earlier stages that these steps read, or compute such values from."""
    wanted: dict[Port, Port] = {}
    for step in reversed(steps):
        is_wanted = [wanted.pop(port) for port in step.outputs if port in wanted]
        if is_wanted and not step.op.is_shape_only:
            wanted.update({port: port for port in step.inputs})
        for position in step.value_positions:
            port = step.inputs[position]
            if port not in foreseen:
                # Under a port of its own, so that its other uses stay live and differentiable.
                step.inputs[position] = Port(port.node, CONTROL - 1 - port.slot)
            wanted[step.inputs[position]] = port
    return {alias: port for alias, port in wanted.items() if port not in constants}


def _reads(steps: list[Step]) -> list[Port]:
    return [port for step in steps for port in step.reads()]


def _is_slight(steps: list[Step]) -> bool:
    is_heavy = any(traits_of(step.node).kind == "layer" for step in steps)
    return len(steps) < _FEWEST_STEPS and not is_heavy
