"""Checking an ONNX file: its form always, and its results if ONNX Runtime is there to run it."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tapeflow.core.dtypes import Array
from tapeflow.formats.export.builder import narrowed
from tapeflow.formats.export.checking import fault_in
from tapeflow.formats.export.document import checked_document
from tapeflow.formats.export.probing import Traces
from tapeflow.formats.export.refusal import ExportError, FreeSizeError
from tapeflow.formats.onnx.conversion import Converted
from tapeflow.formats.onnx.ties import with_ties_settled

# ONNX Runtime's level for fatal errors. It raises the others, and need not print them too.
_QUIET = 4
# The kernels by which a difference in the last digit can become a large one.
_DECIDING = {
    *("ArgMax", "ArgMin", "TopK", "MaxPoolWithArgmax", "Round", "Floor", "Ceil", "Cast"),
    *("Equal", "Less", "LessEqual", "Greater", "GreaterEqual"),
}


def check_file(content: bytes, converted: Converted, traces: Traces) -> None:
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"onnx.checker rejects the graph: {_one_line(error)}") from error
    try:
        run = runner_of(content)
    except ImportError:
        # The `onnx` package's evaluator takes seconds for one image. A graph model of the same
        # traces shows at least that they hold at other sizes.
        checked_document(traces, {})
        return
    for trial in traces.unseen:
        inputs = [np.asarray(x._array(), narrowed(x.dtype)) for x in trial.inputs]
        results = run(inputs)
        fault = fault_in(results, trial, converted.outputs)
        if fault and _DECIDING.intersection(node.op for node in trial.graph.nodes):
            fault = fault_in(with_ties_settled(results, trial), trial, converted.outputs)
        if fault:
            shapes = ", ".join(str(x.shape) for x in inputs)
            kind = FreeSizeError if trial.sizes else ExportError
            raise kind(f"in ONNX Runtime, on inputs of shape {shapes}, the graph {fault}")


def runner_of(content: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    """Return a function that runs the file in ONNX Runtime, or raise ImportError."""
    # Its official builds report their use to Microsoft, unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = _QUIET
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = _attempt(runtime.InferenceSession, content, options, ["CPUExecutionProvider"])
    names = [x.name for x in session.get_inputs()]
    return lambda inputs: list(_attempt(session.run, None, dict(zip(names, inputs, strict=True))))


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        # ONNX Runtime's exceptions have no base class of their own.
        raise ExportError(f"ONNX Runtime cannot run the graph: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
