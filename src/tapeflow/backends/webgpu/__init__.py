"""The backend for GPUs, which writes compute shaders in WGSL. It loads when it is first named."""

from tapeflow.core.backend import Backend, backends


def _load() -> Backend:
    from tapeflow.backends.webgpu.backend import WebGpuBackend

    return WebGpuBackend()


backends.late["webgpu"] = _load
