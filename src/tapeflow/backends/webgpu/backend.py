"""What the engine sees of `webgpu`."""

from functools import partial
from typing import Any

from tapeflow.backends.webgpu import control
from tapeflow.backends.webgpu.arrays import DeviceArray
from tapeflow.backends.webgpu.device import open_device
from tapeflow.backends.webgpu.eager import SPELLED_OUT, eager_kernel
from tapeflow.backends.webgpu.lowering import GPU_RULES
from tapeflow.backends.webgpu.program import Program
from tapeflow.core.backend import Backend
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Graph
from tapeflow.core.kernel_registry import (
    KernelConfig,
    add_stock_kernels,
    is_stock,
    kernels,
    stock_kernel,
)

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
            for name, function in (functions | _CONTROL).items()
            # What a user has put in a `cpu` kernel's place serves every backend.
            if is_stock(kernels.entries.get((name, "cpu"), stock_kernel(name)))
            and not stock_kernel(name).data_dependent_shape
        )

    def upload(self, array: Array) -> DeviceArray:
        return DeviceArray.of(array)

    def download(self, buffer: DeviceArray) -> Array:
        return buffer.values()

    def describe(self, buffer: DeviceArray) -> tuple[Shape, str]:
        return buffer.shape, buffer.dtype

    def compile(self, graph: Graph) -> Any:
        return Program(graph)
