"""Writes an image net as a .tflite file, in the form that TensorFlow's converter gives it."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks import workloads
from benchmarks.workloads import Array

_Range = tuple[float, float]


def image_net(net: workloads.ImageNet, is_int8: bool) -> bytes:
    """Write it in float32, or in int8 throughout with float ends, calibrated on its own image."""
    floats = _Graph()
    content = _image_net(floats, net)
    if not is_int8:
        return content
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(floats.activations[0], net.image)
    interpreter.invoke()
    values = map(interpreter.get_tensor, floats.activations)
    return _image_net(_Graph([(min(x.min(), 0), max(x.max(), 0)) for x in values]), net)


def _image_net(graph: "_Graph", net: workloads.ImageNet) -> bytes:
    kinds = schema.ActivationFunctionType
    relu = kinds.RELU if net.relu_limit is None else {6: kinds.RELU6}[net.relu_limit]

    def window(x: int, padding: int, stride: int) -> tuple[int, dict[str, int]]:
        # With a stride, TFLite's own padding is uneven.
        is_explicit = padding and stride > 1
        if is_explicit:
            pads = np.int32([[0, 0], [padding] * 2, [padding] * 2, [0, 0]])
            x = graph.add("PAD", [x, graph.constant(pads)], schema.PadOptionsT())
        mode = schema.Padding.VALID if is_explicit else schema.Padding.SAME
        return x, {"padding": mode, "strideH": stride, "strideW": stride}

    def convolve(x: int, steps: list[workloads.Convolution]) -> int:
        for step in steps:
            kernel, bias = step.folded()
            x, options = window(x, step.padding, step.stride)
            options["fusedActivationFunction"] = relu if step.has_relu else kinds.NONE
            if step.is_depthwise:
                weights = graph.weights(x, kernel.transpose(1, 2, 3, 0), bias, axis=3)
                table = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **options)
                x = graph.add("DEPTHWISE_CONV_2D", [x, *weights], table)
            else:
                weights = graph.weights(x, kernel.transpose(0, 2, 3, 1), bias, axis=0)
                x = graph.add("CONV_2D", [x, *weights], schema.Conv2DOptionsT(**options))
        return x

    x = graph.input(net.image.shape)
    for block in net.blocks:
        y = convolve(x, block.convolutions)
        if block.shortcut is not None:
            options = schema.AddOptionsT(relu if block.has_relu else kinds.NONE)
            y = graph.add("ADD", [convolve(x, block.shortcut), y], options)
        x = y
        if block.has_pool:
            # It follows a ReLU, so zeros serve as its padding.
            x, options = window(x, 1, 2)
            table = schema.Pool2DOptionsT(filterHeight=3, filterWidth=3, **options)
            x = graph.add("MAX_POOL_2D", [x], table)
    x = graph.add("MEAN", [x, graph.constant(np.int32([1, 2]))], schema.ReducerOptionsT())
    weights = graph.weights(x, net.kernel.T, net.bias, axis=0)
    x = graph.add("FULLY_CONNECTED", [x, *weights], schema.FullyConnectedOptionsT())
    return graph.serialized(x)


class _Graph:
    """With `ranges`, one for each activation in the order of their making, it is quantised."""

    def __init__(self, ranges: list[_Range] | None = None) -> None:
        self.activations: list[int] = []
        self._ranges, self._codes = ranges, []
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._buffers = [schema.BufferT()]

    def input(self, shape: tuple[int, ...]) -> int:
        x = self._tensor(shape, "float32") if self._ranges else self._activation(shape)
        self._graph.inputs = [x]
        return self._operator("QUANTIZE", [x], self._activation(shape)) if self._ranges else x

    def constant(self, value: Array, quantization: object = None) -> int:
        self._buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return self._tensor(value.shape, value.dtype.name, quantization, len(self._buffers) - 1)

    def weights(self, x: int, kernel: Array, bias: Array, axis: int) -> list[int]:
        """Add a kernel, whose outputs lie along `axis`, and a bias, for a product with `x`."""
        if not self._ranges:
            return [self.constant(kernel), self.constant(bias)]
        others = tuple(set(range(kernel.ndim)) - {axis})
        scales = np.abs(kernel).max(others, keepdims=True) / 127
        sum_scales = scales.ravel() * self._graph.tensors[x].quantization.scale
        return [
            self.constant(np.rint(kernel / scales).astype(np.int8), _quantization(scales, 0, axis)),
            self.constant(np.rint(bias / sum_scales).astype(np.int32), _quantization(sum_scales)),
        ]

    def add(self, op: str, inputs: list[int], options: object) -> int:
        shape = self._result_shape(op, inputs, options)
        return self._operator(op, inputs, self._activation(shape), options)

    def serialized(self, y: int) -> bytes:
        if self._ranges:
            real = self._tensor(self._graph.tensors[y].shape, "float32")
            y = self._operator("DEQUANTIZE", [y], real)
        self._graph.outputs = [y]
        codes = [schema.OperatorCodeT(code, builtinCode=code) for code in self._codes]
        model = schema.ModelT(3, codes, [self._graph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _result_shape(self, op: str, inputs: list[int], options: object) -> list[int]:
        x, last = (self._graph.tensors[index] for index in (inputs[0], inputs[-1]))
        match op:
            case "ADD":
                return x.shape
            case "PAD":
                pads = self._buffers[last.buffer].data.view(np.int32).reshape(-1, 2)
                return (x.shape + pads.sum(1)).tolist()
            case "MEAN" | "FULLY_CONNECTED":
                return [x.shape[0], (x if op == "MEAN" else last).shape[-1]]
        is_pool = op == "MAX_POOL_2D"
        size = options.filterHeight if is_pool else self._graph.tensors[inputs[1]].shape[1]
        reach = size if options.padding == schema.Padding.VALID else 1
        sides = ((side - reach) // options.strideH + 1 for side in x.shape[1:3])
        return [x.shape[0], *sides, last.shape[-1]]

    def _activation(self, shape: list[int]) -> int:
        if self._ranges:
            low, high = self._ranges[len(self.activations)]
            scale = (high - low) / 255
            x = self._tensor(shape, "int8", _quantization(scale, round(-128 - low / scale)))
        else:
            x = self._tensor(shape, "float32")
        self.activations.append(x)
        return x

    def _tensor(
        self, shape: list[int], dtype: str, quantization: object = None, buffer: int = 0
    ) -> int:
        tensors, kind = self._graph.tensors, getattr(schema.TensorType, dtype.upper())
        tensors.append(schema.TensorT(list(shape), kind, buffer, f"t{len(tensors)}", quantization))
        return len(tensors) - 1

    def _operator(self, op: str, inputs: list[int], y: int, options: object = None) -> int:
        if (code := getattr(schema.BuiltinOperator, op)) not in self._codes:
            self._codes.append(code)
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        operator = schema.OperatorT(self._codes.index(code), inputs, [y], kind, options)
        self._graph.operators.append(operator)
        return y


def _quantization(scales: Array | float, zero: int = 0, axis: int = 0) -> object:
    scales = np.float32(scales).ravel()
    zeros = np.full(len(scales), zero, np.int64)
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
