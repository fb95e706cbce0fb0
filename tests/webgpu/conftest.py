"""Every test here runs on `webgpu`. With no adapter they skip, unless CI is set."""

import os
import warnings

import pytest

import tapeflow as tf

# Mesa's software adapter otherwise spends most of these tests optimising shaders.
os.environ.setdefault("GALLIVM_PERF", "nopt")


def choose_webgpu():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "webgpu: .* a software one")
        tf.set_backend("webgpu")


@pytest.fixture(scope="session")
def _adapter():
    try:
        choose_webgpu()
    except (ImportError, RuntimeError) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def _on_webgpu(_adapter, _fresh_engine):
    """Choosing it again also replaces a device that the last test has lost."""
    choose_webgpu()
