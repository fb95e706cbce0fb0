"""The kernel for depthwise convolution and its input's gradient.

A thread computes a strip of neighbouring pixels for a vector of channels. Their windows overlap,
so it loads each pixel and each weight of a row of taps only once.
"""

import math

from tapeflow.backends.webgpu.wgsl.cursors import Cursors, Walk, starts
from tapeflow.backends.webgpu.wgsl.formula import epilogue_views, write_epilogue
from tapeflow.backends.webgpu.wgsl.shader import THREADS, Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.stages import Depthwise, Stage


def write_depthwise(shader: Shader, stage: Stage, core: Depthwise, strip: int) -> None:
    """`strip` is how many pixels a thread computes, which must be no more than a row has."""
    windows = Windows(stage, core)
    views = [windows.origins, windows.weights, *epilogue_views(stage)]
    rows, channels = Walk(stage.shape, views, 0, 2), Walk(stage.shape, views, 3, may_widen=True)
    width, strips = stage.shape[2], math.ceil(stage.shape[2] / strip)
    count = rows.count * strips * channels.count
    shader.launch(math.ceil(count / THREADS), THREADS)
    index = shader.group * THREADS + shader.thread
    with shader.when(index < shader.size(count)):
        vectors, per_row = shader.size(channels.count), shader.size(strips)
        wanted = index // vectors % per_row * strip
        # The last strip overlaps its neighbour, and stores only its own pixels.
        first = wanted.at_most(shader.size(width - strip))
        cursors = rows.to(index // vectors // per_row, starts(shader, views))
        cursors = channels.to(index % vectors, cursors)
        pixels = Walk(stage.shape, views, 2, 3)
        sums = shader.array(windows.sums(shader, pixels.to(first, cursors), channels.width, strip))
        # With fixed bounds a driver can unroll this, and keep the sums in registers.
        for number in shader.loop(0, strip):
            with shader.when((first + number).compare(">=", wanted)):
                result = shader.read(f"{sums}[{number}]", "float32", channels.width)
                pixel = pixels.to(first + number, cursors)
                write_epilogue(shader, stage, pixel, result.width, result)


class Windows:
    """`origins` and `weights` have the stage's shape, and lead to each output's first tap."""

    def __init__(self, stage: Stage, core: Depthwise) -> None:
        self._core = core
        batch, *pixels, channels = core.image.axes
        steps = zip(core.window, pixels, strict=True)
        outputs = [(slide.outputs, stride * slide.stride) for slide, (_, stride) in steps]
        self.origins = core.image.with_axes([batch, *outputs, channels])
        self.weights = core.weights.with_axes(core.weights.axes[2:]).broadcast(stage.shape)

    def sums(self, shader: Shader, cursors: Cursors, width: int, strip: int = 1) -> list[Value]:
        (down, across), image, weights = self._core.window, self._core.image, self._core.weights
        totals = [shader.variable(shader.literal(0, "float32").splat(width)) for _ in range(strip)]
        for row in shader.loop(0, shader.size(down.taps)):
            line = cursors[self.origins].moved(row, image.strides[1] * down.dilation)
            factors = cursors[self.weights].moved(row, weights.strides[0])
            seen: dict[int, Value] = {}
            for tap in range(across.taps):
                weight = factors.moved(tap, weights.strides[1]).load(width)
                for number, total in enumerate(totals):
                    if (column := number * across.stride + tap * across.dilation) not in seen:
                        seen[column] = line.moved(column, image.strides[2]).load(width)
                    total.set(total.get() + seen[column] * weight)
        return [total.get() for total in totals]
