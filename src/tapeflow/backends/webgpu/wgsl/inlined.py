"""A buffer that exists nowhere. Its reader computes each element in place of loading it."""

from dataclasses import dataclass

from tapeflow.backends.webgpu.wgsl.cursors import Computed, starts
from tapeflow.backends.webgpu.wgsl.formula import evaluate
from tapeflow.backends.webgpu.wgsl.items import core_result, walked_views
from tapeflow.backends.webgpu.wgsl.values import LANES, Value
from tapeflow.compiler.fusion.stages import Lookup, Stage
from tapeflow.compiler.fusion.views import View, merged_axes


@dataclass(eq=False, kw_only=True)
class Inlined(Computed):
    """What the one store of `stage` would write, through nested axes, with `fill` around it."""

    stage: Stage
    fill: float | None

    def load(self, offset: Value, width: int) -> Value:
        shader, (target,) = offset.shader, self.stage.stores
        views = [target, *(view for view in walked_views(self.stage) if view != target)]
        runs = merged_axes(target.shape, [view.strides for view in views])
        runs.sort(key=lambda run: -run[1][0])
        if width > 1 and not self._has_whole_vectors(target, runs):
            lanes = [self.load(offset + lane, 1) for lane in range(width)]
            return shader.let(f"vec4({', '.join(map(str, lanes))})", self.dtype, width)
        cursors, rest = dict(starts(shader, views)), offset - shader.size(target.offset)
        is_inside, rest = rest > -1, rest.at_least(0)
        for size, strides in runs:
            step = shader.stride(strides[0])
            position, rest = rest // step, rest % step
            if self.fill is not None:
                last = shader.size(size - (width if strides[0] == 1 else 1))
                is_inside &= position.compare("<=", last)
                position = position.at_most(last)
            for view, stride in zip(views, strides, strict=True):
                if width > 1 and strides[0] == 1:
                    moved = cursors[view].moved(position // LANES, stride * LANES)
                    cursors[view] = moved._replace(spacing=stride)
                else:
                    cursors[view] = cursors[view].moved(position, stride)
        result = core_result(shader, self.stage, cursors, width)
        (value,) = evaluate(shader, self.stage.stores.values(), cursors, width, result)
        if self.fill is None:
            return value
        is_inside &= rest.compare("==", 0)
        return is_inside.select(value, shader.constant(self.fill, self.dtype).splat(width))

    def _has_whole_vectors(self, target: View, runs: list[tuple[int, tuple[int, ...]]]) -> bool:
        if not runs or runs[-1][1][0] != 1 or isinstance(self.stage.core, Lookup):
            return False
        lengths = [target.offset, runs[-1][0], *(strides[0] for _, strides in runs[:-1])]
        return all(length % LANES == 0 for length in lengths)
