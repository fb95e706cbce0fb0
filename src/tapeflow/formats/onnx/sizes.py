"""The sizes at which a model is traced and checked, beyond those that `tf.export` chooses."""

from tapeflow.core.errors import ShapeError
from tapeflow.core.user_warnings import warn_user
from tapeflow.formats.export.probing import Traces, trace_at_several_sizes
from tapeflow.formats.export.recording import Function, Recording, record
from tapeflow.formats.onnx.subject import Subject

# The large trial stops at this size, or before its largest tensor would hold this many values.
_LARGEST_SIZE, _MOST_VALUES = 4096, 2**23


def traces_of(subject: Subject) -> Traces:
    traces = _with_any_batch(subject)
    large = _large_trial(subject.fn, traces)
    return traces._replace(unseen=[*traces.unseen, large]) if large else traces


def _with_any_batch(subject: Subject) -> Traces:
    """Some converted graphs declare a free batch, and then reshape it to 1."""
    try:
        return trace_at_several_sizes(subject.fn, subject.specs)
    except ShapeError as error:
        single = [
            spec._replace(shape=(1, *spec.shape[1:])) if spec.shape[:1] == (None,) else spec
            for spec in subject.specs
        ]
        if single == list(subject.specs):
            raise
        traces = trace_at_several_sizes(subject.fn, single)
        warn_user(f"export_onnx: the file takes one sample at a time, as the model does: {error}")
        return traces


def _large_trial(fn: Function, traces: Traces) -> Recording | None:
    """Double all sizes but the batch together, as the traces grow only one at a time."""
    last, growth = traces.alike[0], 1.0
    inner = [axis for axis in last.sizes if axis.axis]
    while inner and last.peak * growth <= _MOST_VALUES:
        sizes = {axis: 2 * last.sizes[axis] for axis in inner}
        if max(sizes.values()) > _LARGEST_SIZE:
            break
        try:
            larger = record(fn, traces.specs, {**last.sizes, **sizes})
        except Exception:
            # A model may object to a size with any kind of exception.
            break
        last, growth = larger, larger.peak / max(last.peak, 1)
    return None if last is traces.alike[0] else last
