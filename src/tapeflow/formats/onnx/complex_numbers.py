"""Complex tensors inside a graph, as pairs of real ones: ONNX's arithmetic takes no others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tapeflow.formats.export.builder import TypeAttribute
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.onnx.graph import Value, apply, cast, emit, plain
from tapeflow.formats.onnx.ops import converters
from tapeflow.formats.onnx.ops.layout import filled_like, stack, unstack

_LINEAR = ("AddV2", "Sub", "Reshape", "Squeeze", "Unsqueeze", "BroadcastTo")
# The ops that have no converter for real tensors.
COMPLEX_OPS = frozenset(("Complex", "Real", "Imag", "ComplexAbs", "FFT", "IFFT"))


class Pair(NamedTuple):
    real: Value
    imag: Value


def is_complex_call(op: str, inputs: Sequence[Value | Pair], attrs: Mapping[str, Any]) -> bool:
    makes_one = op == "Complex" or attrs.get("DstT") == TypeAttribute("complex64")
    return makes_one or any(isinstance(x, Pair) for x in inputs)


def convert_complex(op: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Do what `converters[op]` does for real tensors."""
    match op, *inputs:
        case "Complex", *_:
            return Pair(*inputs)
        case "Cast", Value() as x:
            real = cast(x, "float32")
            return Pair(real, filled_like(real, 0))
        case "Real", Pair(real, _):
            return real
        case "Imag", Pair(_, imag):
            return imag
        case "Shape", Pair(real, _):
            return converters[op](real)
        case "ComplexAbs", Pair() as z:
            # The squares of float32 values may be out of its range.
            squares = (emit("Mul", part, part) for part in (cast(x, "float64") for x in z))
            return cast(emit("Sqrt", apply("Add", *squares)), "float32")
        case "Mul", Pair(a, b), Pair(c, d):
            real = apply("Sub", apply("Mul", a, c), apply("Mul", b, d))
            return Pair(real, apply("Add", apply("Mul", a, d), apply("Mul", b, c)))
        case (("FFT" | "IFFT"), Pair() as z):
            rows = plain(stack(*z, N=2, axis=2))
            spectra = emit("DFT", rows, axis=1, inverse=int(op == "IFFT"))
            return Pair(*unstack(spectra, axis=2, num=2))
    if op not in _LINEAR:
        raise ExportError(f"ONNX cannot express {op} of complex64")
    halves = ([x[half] if isinstance(x, Pair) else x for x in inputs] for half in (0, 1))
    return Pair._make(converters[op](*operands, **attrs) for operands in halves)
