"""Writes nets as ONNX files, with the standard ops and patterns that exporters give."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks import workloads
from benchmarks.workloads import GPT2_HEADS, GPT2_LAYERS, GPT2_WIDTH, Array

_FLOAT, _INT = TensorProto.FLOAT, TensorProto.INT64


class _Graph:
    def __init__(self) -> None:
        self._nodes, self._weights, self._inputs, self._outputs = [], [], [], []
        self._names = map("t{}".format, itertools.count())

    def input(self, name: str, shape: tuple[int | str, ...], dtype: int = _FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, x: str, shape: tuple[int | str, ...]) -> None:
        self._nodes.append(helper.make_node("Identity", [x], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _FLOAT, shape))

    def constant(self, value: object) -> str:
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        self._weights.append(numpy_helper.from_array(array, next(self._names)))
        return self._weights[-1].name

    def add(self, op: str, *inputs: object, **attributes: object) -> str:
        return self.add_with_results(1, op, *inputs, **attributes)[0]

    def add_with_results(
        self, count: int, op: str, *inputs: object, **attributes: object
    ) -> list[str]:
        named = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = list(itertools.islice(self._names, count))
        self._nodes.append(helper.make_node(op, named, results, **attributes))
        return results

    def dense(self, x: str, kernel: Array, bias: Array) -> str:
        return self.add("Add", self.add("MatMul", x, kernel), bias)

    def by_head(self, x: str, heads: int, size: int) -> str:
        return self.add("Transpose", self.add("Reshape", x, [0, 0, heads, size]), perm=[0, 2, 1, 3])

    def attend(self, query: str, key: str, value: str, size: int, mask: str | None = None) -> str:
        scores = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.add("Mul", scores, size**-0.5)
        shares = self.add("Softmax", self.add("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self.add("Transpose", self.add("MatMul", shares, value), perm=[0, 2, 1, 3])
        return self.add("Reshape", mixed, [0, 0, -1])

    def serialized(self) -> bytes:
        graph = helper.make_graph(self._nodes, "net", self._inputs, self._outputs, self._weights)
        opsets = [helper.make_opsetid("", 20)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def image_net(net: workloads.ImageNet) -> bytes:
    """Write it channels-first, with the batch norms folded."""
    graph = _Graph()
    add = graph.add

    def relu(x: str) -> str:
        return add("Relu", x) if net.relu_limit is None else add("Clip", x, 0.0, net.relu_limit)

    def convolve(x: str, steps: list[workloads.Convolution]) -> str:
        for step in steps:
            window = {"strides": [step.stride] * 2, "pads": [step.padding] * 4}
            x = add("Conv", x, *step.folded(), group=step.groups, **window)
            x = relu(x) if step.has_relu else x
        return x

    x = graph.input("image", net.image.transpose(0, 3, 1, 2).shape)
    for block in net.blocks:
        y = convolve(x, block.convolutions)
        x = y if block.shortcut is None else add("Add", convolve(x, block.shortcut), y)
        x = relu(x) if block.has_relu else x
        if block.has_pool:
            x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), net.kernel, net.bias)
    graph.output("logits", x, (len(net.image), len(net.bias)))
    return graph.serialized()


def encoder(net: workloads.Encoder) -> bytes:
    graph, size = _Graph(), net.tokens.shape[-1] // workloads.HEADS
    add, dense = graph.add, graph.dense
    x = graph.input("tokens", net.tokens.shape)
    for block in net.blocks:
        norm1, *projections, output, norm2, widen, narrow = workloads.pairs(block)
        y = add("LayerNormalization", x, *norm1, epsilon=workloads.NORM_EPSILON)
        heads = [graph.by_head(dense(y, *own), workloads.HEADS, size) for own in projections]
        x = add("Add", x, dense(graph.attend(*heads, size), *output))
        y = add("LayerNormalization", x, *norm2, epsilon=workloads.NORM_EPSILON)
        x = add("Add", x, dense(add("Gelu", dense(y, *widen)), *narrow))
    graph.output("encoded", x, net.tokens.shape)
    return graph.serialized()


def gpt2(weights: dict[str, Array]) -> bytes:
    """Write GPT-2 with a cache that grows, under the names that Hugging Face's exports have."""
    graph, size = _Graph(), GPT2_WIDTH // GPT2_HEADS
    add = graph.add

    def dense(x: str, name: str) -> str:
        return graph.dense(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normalized(x: str, name: str) -> str:
        own = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return add("LayerNormalization", x, *own, epsilon=workloads.GPT2_EPSILON)

    ids = graph.input("input_ids", (1, "new"), _INT)
    is_token = graph.input("attention_mask", (1, "total"), _INT)
    positions = graph.input("position_ids", (1, "new"), _INT)
    places = add("Range", 0, add("Gather", add("Shape", is_token), 1), 1)
    is_earlier = add("LessOrEqual", places, add("Unsqueeze", positions, [1, 3]))
    is_seen = add("And", is_earlier, add("Cast", is_token, to=TensorProto.BOOL))
    mask = add("Where", is_seen, 0.0, float(np.finfo(np.float32).min))

    table, presents = graph.constant(weights["wte.weight"]), {}
    x = add("Add", add("Gather", table, ids), add("Gather", weights["wpe.weight"], positions))
    for layer in range(GPT2_LAYERS):
        y = dense(normalized(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
        parts = graph.add_with_results(3, "Split", y, axis=2, num_outputs=3)
        query, *news = (graph.by_head(part, GPT2_HEADS, size) for part in parts)
        names = f"{layer}.key", f"{layer}.value"
        for name, new in zip(names, news, strict=True):
            past = graph.input(f"past_key_values.{name}", (1, GPT2_HEADS, "past", size))
            presents[name] = add("Concat", past, new, axis=2)
        y = graph.attend(query, *map(presents.get, names), size, mask)
        x = add("Add", x, dense(y, f"h.{layer}.attn.c_proj"))
        y = dense(normalized(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
        x = add("Add", x, dense(add("Gelu", y, approximate="tanh"), f"h.{layer}.mlp.c_proj"))
    logits = add("MatMul", normalized(x, "ln_f"), add("Transpose", table, perm=[1, 0]))
    graph.output("logits", logits, (1, "new", len(weights["wte.weight"])))
    for name, present in presents.items():
        graph.output(f"present.{name}", present, (1, GPT2_HEADS, "total", size))
    return graph.serialized()
