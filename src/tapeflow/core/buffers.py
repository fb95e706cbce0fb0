"""Between tensors and the buffers that a backend works on."""

import copy
from typing import Any, cast

import numpy as np

from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.deferred import Deferred
from tapeflow.core.dtypes import Array
from tapeflow.core.tensor import Tensor, wrap


def buffer_of(backend: Backend, tensor: Tensor) -> Any:
    """Return the tensor's values in the backend's memory, uploading them unless they are there."""
    data = tensor._data
    if isinstance(data, DeviceBuffer) and data.backend is backend:
        return data.handle
    if not backend._keeps_host_values:
        return backend.upload(tensor._array())
    if isinstance(data, Deferred) and data.stays_narrow:
        # It stays narrow on the host. The copy keeps the buffer from referring to its owner.
        data.uploaded = data.uploaded or backend.upload(cast(Array, copy.copy(data)))
        return data.uploaded
    buffer = backend.upload(tensor._array())
    # A scalar may be a literal that all backends share, and its value finds its buffer again.
    if type(tensor) is Tensor and tensor._shape:
        # With its address, `native` would take it for the only holder of its array.
        tensor._located, tensor._data = None, DeviceBuffer(backend, buffer, tensor._shape)
    return buffer


def tensor_of(backend: Backend, buffer: Any) -> Tensor:
    if not backend._has_own_memory:
        return wrap(np.asarray(buffer))
    shape, dtype = backend.describe(buffer)
    return Tensor(DeviceBuffer(backend, buffer, tuple(shape)), dtype)
