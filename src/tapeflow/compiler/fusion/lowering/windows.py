"""Sliding windows as views of a padded image."""

from collections.abc import Callable, Sequence

from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Shape
from tapeflow.core.varying import varies
from tapeflow.kernels.windows import Phase, Slide, Window, phases


class PaddedImage:
    """An image with a border wide enough for each of several windows."""

    def __init__(
        self, schedule: Schedule, image: Expression, windows: Sequence[Window], fill: float = 0
    ) -> None:
        self._margins = [
            (
                max(0, *(_margin(slide.before, slide) for slide in slides)),
                max(0, *(_margin(slide.after, slide) for slide in slides)),
            )
            for slides in zip(*windows, strict=True)
        ]
        self._view = schedule.padded(image, [(0, 0), *self._margins, (0, 0)], fill)

    def origin(self, window: Window) -> View:
        """Return the image from where the first output's first tap reads."""
        starts = [
            before - slide.before for slide, (before, _) in zip(window, self._margins, strict=True)
        ]
        return self._view.sliced(slice(None), *(slice(start, None) for start in starts))

    def patches(self, window: Window) -> View:
        """Return a view with the axes (batch, *outputs, *taps, channels)."""
        return patches_from(self.origin(window), window)

    def taps(self, window: Window) -> Expression:
        """Return the patches with the axes (batch, *outputs, channels, *taps), ready to reduce."""
        rank = len(window)
        order = (*range(rank + 1), 2 * rank + 1, *range(rank + 1, 2 * rank + 1))
        return load(self.patches(window).permuted(order))


def patches_from(origin: View, window: Window) -> View:
    """Return the patches of an image that starts where the first output's first tap reads."""
    batch, *pixels, channels = origin.axes
    steps = [(slide, stride) for slide, (_, stride) in zip(window, pixels, strict=True)]
    outputs = [(slide.outputs, stride * slide.stride) for slide, stride in steps]
    taps = [(slide.taps, stride * slide.dilation) for slide, stride in steps]
    return origin.with_axes([batch, *outputs, *taps, channels])


def _margin(needed: int, slide: Slide) -> int:
    """Return a border that does not come and go with the remainder of a length that varies."""
    reach = (slide.taps - 1) * slide.dilation
    return reach if varies(needed) and needed <= reach else needed


def padded_for_phases(
    schedule: Schedule, output: Expression, window: Window, fill: float = 0
) -> PaddedImage:
    """Pad a tensor shaped like the window's output, once for all the phases."""
    windows = [phase.window for phase in _read_phases(window)]
    unpadded = tuple(Slide(size, 1, 1, 1, 0, size) for size in output.shape[1:-1])
    return PaddedImage(schedule, output, [*windows, unpadded], fill)


def _read_phases(window: Window) -> list[Phase]:
    return list(filter(_is_read, phases(window)))


def _is_read(phase: Phase) -> bool:
    """Whether some tap reads the phase."""
    return all(slide.taps for slide in phase.window)


def by_phase(
    schedule: Schedule, shape: Shape, window: Window, compute: Callable[[Phase], Expression]
) -> Expression:
    """Put the gradient of a window's input together from its phases."""
    read = _read_phases(window)
    if len(read) == 1 and all(slide.stride == 1 for slide in window):
        return compute(read[0])
    whole = Buffer(shape, "float32").whole()
    for phase in phases(window):
        part = whole.sliced(slice(None), *phase.positions)
        schedule.store(
            part, compute(phase) if _is_read(phase) else constant(0, "float32", part.shape)
        )
    return load(whole)
