"""How each op that a kernel is lowered to is written with ONNX's, by family."""

from tapeflow.core.discovery import import_modules_of
from tapeflow.formats.onnx.ops.registry import converters

import_modules_of(__name__)

__all__ = ["converters"]
