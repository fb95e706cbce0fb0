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
from tapeflow.formats.export.probing import Traces
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.onnx.conversion import Converted

# ONNX Runtime's level for fatal errors. It raises the others, and need not print them too.
_QUIET = 4


def check_file(content: bytes, converted: Converted, traces: Traces) -> None:
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"onnx.checker rejects the graph: {_one_line(error)}") from error
    try:
        run = runner_of(content)
    except ImportError:
        return
    for trial in traces.unseen:
        inputs = [np.asarray(x._array(), narrowed(x.dtype)) for x in trial.inputs]
        if fault := fault_in(run(inputs), trial, converted.outputs):
            shapes = ", ".join(str(x.shape) for x in inputs)
            raise ExportError(f"in ONNX Runtime, on inputs of shape {shapes}, the graph {fault}")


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
