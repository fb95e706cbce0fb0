"""The gradient of slicing with steps."""

from typing import Any, NamedTuple

from tapeflow.core.dtypes import Shape
from tapeflow.core.engine import run_kernel
from tapeflow.core.gradient_registry import Thunks, gradient
from tapeflow.core.memoizing import memoized
from tapeflow.core.sizes import is_empty, same_shape
from tapeflow.core.tensor import Tensor, TensorSpec
from tapeflow.kernels.striding import Run, selection
from tapeflow.ops.creation import zeros
from tapeflow.ops.slicing import pad, reverse


@gradient("StridedSlice")
def strided_slice_grad(dy: Tensor, x: TensorSpec, **attrs: Any) -> Thunks:
    return {"x": lambda: _put_back(dy, _way_back(x.shape, *attrs.items()), x.shape)}


class _WayBack(NamedTuple):
    """The positions that a slice took from each axis, in rising order, and what lies around."""

    runs: list[Run]
    lengths: Shape
    backwards: list[int]
    has_gaps: bool
    paddings: tuple[tuple[int, int], ...]


@memoized
def _way_back(shape: Shape, *attrs: tuple[str, Any]) -> _WayBack:
    taken = selection(shape, **dict(attrs)).runs
    runs = [run.forwards() for run in taken]
    pairs = zip(runs, shape, strict=True)
    return _WayBack(
        runs,
        tuple(run.length for run in runs),
        [axis for axis, run in enumerate(taken) if run.step < 0],
        any(run.step > 1 for run in runs),
        tuple((run.start, size - run.start - run.span) for run, size in pairs),
    )


def _put_back(dy: Tensor, way: _WayBack, shape: Shape) -> Tensor:
    if is_empty(dy.shape):
        return zeros(shape, dy.dtype)
    if not same_shape(dy.shape, way.lengths):
        dy = run_kernel("Reshape", {"x": dy}, {"shape": way.lengths})
    if way.backwards:
        dy = reverse(dy, way.backwards)
    if way.has_gaps:
        # Follow each value with the zeros that its step skips, then drop those after the last.
        spaced = dy.reshape([size for run in way.runs for size in (run.length, 1)])
        spaced = pad(spaced, [(0, gap) for run in way.runs for gap in (0, run.step - 1)])
        dy = spaced.reshape([run.length * run.step for run in way.runs])
        dy = dy.slice(0, [run.span for run in way.runs])
    return run_kernel("PadV2", {"x": dy}, {"paddings": way.paddings, "constant_value": 0.0})
