"""What the engine sees of `webgpu`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tapeflow.backends.webgpu import control
from tapeflow.backends.webgpu.arrays import DEVICE_DTYPES, DeviceArray
from tapeflow.backends.webgpu.device import open_device
from tapeflow.backends.webgpu.eager import SHARING, SPELLED_OUT, eager_kernel
from tapeflow.backends.webgpu.lowering import GPU_RULES
from tapeflow.backends.webgpu.program import Program
from tapeflow.core.backend import Backend, DeviceBuffer
from tapeflow.core.deferred import AnyArray
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Graph
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import KernelConfig, add_stock_kernels, stock_kernel
from tapeflow.core.tensor import Tensor

_CONTROL: dict[str, Any] = {"Scan": control.scan, "While": control.while_, "Cond": control.cond}


class WebGpuBackend(Backend):
    _keeps_host_values = True

    def _activate(self) -> None:
        open_device()
        functions = {
            name: partial(eager_kernel, name) for name in (*GPU_RULES.by_name, *SPELLED_OUT)
        }
        add_stock_kernels(
            KernelConfig(name, "webgpu", function)
            for name, function in (functions | SHARING | _CONTROL).items()
            if not stock_kernel(name).data_dependent_shape
        )

    def _declines(self, name: str, tensors: Mapping[InputKey, Tensor]) -> bool:
        if name in _CONTROL:
            return False
        for x in tensors.values():
            if x._dtype not in DEVICE_DTYPES:
                return True
        # A batch is uploaded without the rest of its dataset.
        return name == "Slice" and type(tensors["x"]._data) is not DeviceBuffer

    def upload(self, array: AnyArray) -> DeviceArray:
        return DeviceArray.of(array)

    def download(self, buffer: DeviceArray) -> Array:
        return buffer.values()

    def describe(self, buffer: DeviceArray) -> tuple[Shape, str]:
        if type(buffer) is not DeviceArray:
            raise TypeError(
                f"a kernel for 'webgpu' gave a {type(buffer).__name__}, which is not on the "
                "device. Register a kernel that uses NumPy for 'cpu'."
            )
        return buffer.shape, buffer.dtype

    def compile(self, graph: Graph) -> Any:
        return Program(graph)
