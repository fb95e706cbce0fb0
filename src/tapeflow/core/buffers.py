"""Between tensors and the buffers that a backend works on."""

from typing import Any

import numpy as np

from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.tensor import Tensor, wrap


def buffer_of(backend: Backend, tensor: Tensor) -> Any:
    """Return the tensor's values in the backend's memory, uploading them unless they are there."""
    data = tensor._data
    if isinstance(data, DeviceBuffer) and data.backend is backend:
        return data.handle
    buffer = backend.upload(tensor._array())
    if backend._keeps_host_values and type(tensor) is Tensor:
        tensor._data = DeviceBuffer(backend, buffer, tensor.shape)
    return buffer


def tensor_of(backend: Backend, buffer: Any) -> Tensor:
    if not backend._has_own_memory:
        return wrap(np.asarray(buffer))
    shape, dtype = backend.describe(buffer)
    return Tensor(DeviceBuffer(backend, buffer, tuple(shape)), dtype)
