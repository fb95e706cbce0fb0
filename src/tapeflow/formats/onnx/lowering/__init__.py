"""The lowerings that ONNX has in place of those for TF.js, by family."""

from tapeflow.core.discovery import import_modules_of
from tapeflow.formats.onnx.lowering.registry import own_lowerings

import_modules_of(__name__)

__all__ = ["own_lowerings"]
