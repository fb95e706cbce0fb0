"""The inference workloads in ONNX Runtime, with all of its graph optimisations."""

import itertools
from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks import workloads
from benchmarks.workloads import Array

NAME = f"ONNX Runtime {onnxruntime.__version__}"


def mobilenet(threads: int) -> Callable[[], Array]:
    return _inference(threads, workloads.mobilenet())


def resnet18(threads: int) -> Callable[[], Array]:
    return _inference(threads, workloads.resnet18())


def _inference(threads: int, net: workloads.ImageNet) -> Callable[[], Array]:
    nodes, weights, names = [], [], map("t{}".format, itertools.count())

    def add(op: str, *inputs: str | Array, **attributes: object) -> str:
        named = []
        for item in inputs:
            if not isinstance(item, str):
                weights.append(numpy_helper.from_array(item, next(names)))
            named.append(item if isinstance(item, str) else weights[-1].name)
        nodes.append(helper.make_node(op, named, [next(names)], **attributes))
        return nodes[-1].output[0]

    def relu(x: str) -> str:
        if net.relu_limit is None:
            return add("Relu", x)
        return add("Clip", x, np.array(0, np.float32), np.array(net.relu_limit, np.float32))

    def convolve(x: str, steps: list[workloads.Convolution]) -> str:
        for step in steps:
            window = {"strides": [step.stride] * 2, "pads": [step.padding] * 4}
            x = add("Conv", x, *step.folded(), group=step.groups, **window)
            x = relu(x) if step.has_relu else x
        return x

    x = "image"
    for block in net.blocks:
        y = convolve(x, block.convolutions)
        x = y if block.shortcut is None else add("Add", convolve(x, block.shortcut), y)
        x = relu(x) if block.has_relu else x
        if block.has_pool:
            x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), net.kernel, net.bias)

    image = np.ascontiguousarray(net.image.transpose(0, 3, 1, 2))
    inputs = [helper.make_tensor_value_info("image", TensorProto.FLOAT, image.shape)]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "net", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"image": image})[0]
