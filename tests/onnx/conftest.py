import pytest

import tapeflow as tf


@pytest.fixture(autouse=True)
def _quickly(_fresh_engine, monkeypatch):
    """Small models are not worth compiling, or trying on images of megapixels."""
    tf.set_backend("cpu")
    monkeypatch.setattr("tapeflow.formats.onnx.sizes._LARGEST_SIZE", 64)
