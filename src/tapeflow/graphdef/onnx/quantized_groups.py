"""Products between DequantizeLinear and QuantizeLinear nodes, computed on the integers themselves.

A file in this form means them to be, and ONNX Runtime does so too. Only a running program has such
groups. Gradients, exports and backends that multiply no bytes compute the nodes one by one.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from tapeflow.core.dtypes import INT32_MAX
from tapeflow.core.sizes import surely
from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.constants import known
from tapeflow.graphdef.frames import Block, Group, groupings
from tapeflow.graphdef.node import ABSENT, Node, Port
from tapeflow.graphdef.onnx import windows
from tapeflow.graphdef.onnx.convolution import plus
from tapeflow.graphdef.onnx.integers import Types
from tapeflow.graphdef.onnx.quantization import result_type, saturated
from tapeflow.graphdef.onnx.quantized_products import convolved_sums, multiplied, quantized
from tapeflow.graphdef.registry import GraphOp, op_of
from tapeflow.ops.integer_products import Quantized, prefers_bytes

_PRODUCTS = ("onnx::Conv", "onnx::MatMul", "onnx::Gemm")
_LARGEST_TERM = 255 * 255
_Values = dict[Port, Tensor | None]


class _Members(NamedTuple):
    """A product, the nodes that dequantise its inputs, and the one that quantises its result."""

    x: Node
    weights: Node
    bias: Node | None
    product: Node
    result: Node | None

    def as_group(self) -> Group:
        nodes = [node for node in self if node is not None]
        made = {Port(node.name) for node in nodes}
        inputs = tuple(dict.fromkeys(p for node in nodes for p in node.inputs if p not in made))

        def compute(*operands: Tensor | None) -> Tensor:
            values = dict(zip(inputs, operands, strict=True))
            y = self._on_integers(values) if prefers_bytes() else None
            if y is None:
                for node in nodes:
                    y = values[Port(node.name)] = _run(node, values)
            assert y is not None
            return y

        return Group(nodes[-1].name, self.product.op, inputs, (), {}, GraphOp(compute))

    def _on_integers(self, values: _Values) -> Tensor | None:
        """Return None if the sum may overflow, scales vary along it, or a setting is unusual."""
        node, is_convolution = self.product, self.product.op == "onnx::Conv"
        (x, x_scale), (w, w_scale) = _operand(self.x, values), _operand(self.weights, values)
        is_flipped, rank = node.attribute("transB", int, 0), w.values.ndim
        outputs = 0 if is_convolution or is_flipped else 1
        is_by_output = self.weights.attribute("axis", int, 1) in (outputs, outputs - rank)
        if not surely(x_scale.size == 1) or not (is_by_output or surely(w_scale.size == 1)):
            return None
        y_scale = None if self.result is None else values[self.result.inputs[1]]
        if y_scale is not None and not surely(y_scale.size == 1):
            return None
        if None in (x.lowest, w.lowest) or not (is_convolution or rank == 2):
            return None
        depth = math.prod(size for axis, size in enumerate(w.values.shape) if axis != outputs)
        if not surely((room := INT32_MAX - depth * _LARGEST_TERM) >= 0):
            return None
        if is_convolution:
            sums = convolved_sums(node, x._replace(values=windows.channels_last(x.values)), w)
        else:
            sums = multiplied(x, w._replace(values=w.values.transpose()) if is_flipped else w)
        y = self._finished(sums, x_scale.reshape(()) * w_scale.flatten(), room, values)
        return windows.channels_first(y) if is_convolution else y

    def _finished(self, sums: Tensor, unit: Tensor, room: int, values: _Values) -> Tensor:
        """A bias in the sums' own `unit` is added to them, if int32 has the `room` for it.

        They are then scaled only once.
        """
        bias = None
        if self.bias is not None:
            steps, scale = _operand(self.bias, values)
            is_in_units = steps.values.ndim == 1 and _are_close(scale.flatten(), unit)
            if sums.ndim and is_in_units and _is_within(steps, room):
                sums = sums + steps.steps()
            else:
                bias = _run(self.bias, values)
        elif self.product.inputs[2:]:
            bias = values[self.product.inputs[2]]
        unit = unit.reshape(()) if unit.size == 1 else unit
        if self.result is None:
            return plus(sums * unit, bias)
        _, y_scale, zero = (*map(values.get, self.result.inputs), None)[:3]
        assert y_scale is not None
        y_scale, zero = y_scale.reshape(()), None if zero is None else zero.reshape(())
        y = sums * (unit / y_scale) if bias is None else (sums * unit + bias) / y_scale
        types = (self.result.attribute(f"{end}_types", Types) for end in ("input", "output"))
        return saturated(y, zero, result_type(zero, *types))


def _run(node: Node, values: _Values) -> Tensor:
    op = op_of(node)
    y: Tensor = op.function(*(values[port] for port in node.inputs), **op.keywords(node))
    return y


def _operand(dequantize: Node, values: _Values) -> tuple[Quantized, Tensor]:
    integers, scale, zero = (*map(values.get, dequantize.inputs), None)[:3]
    assert integers is not None
    assert scale is not None
    return quantized(integers, zero, dequantize.attribute("input_types", Types), 0, 2), scale


def _are_close(a: Tensor, b: Tensor) -> bool:
    """Whether they are known to differ by no more than the rounding of a product."""
    first, second = known(a), known(b)
    if first is None or second is None or (1 != first.size != second.size != 1):
        return False
    return np.allclose(first, second, rtol=1e-6, atol=0)


def _is_within(bias: Quantized, room: int) -> bool:
    """A channel whose weights have died has so small a unit that its bias fills an int32."""
    steps = known(bias.steps("float32"))
    return steps is not None and bool((np.abs(steps) < room).all())


def _grouped(block: Block) -> Block:
    nodes = {
        Port(node.name): node for node in block.nodes if Port(node.name) not in block.arguments
    }
    uses = Counter([*block.results, *(port for node in block.nodes for port in node.inputs)])

    def maker(port: Port, op: str) -> Node | None:
        node = nodes.get(port)
        if node is None or not node.op.endswith(f"::{op}") or op_of(node).is_users:
            return None
        return None if node.attribute("block_size", int, 0) else node

    def is_weight(port: Port) -> bool:
        quantize = maker(port, "QuantizeLinear")
        source = nodes.get(quantize.inputs[0] if quantize else port)
        return source is not None and source.op == "Const"

    rounding = {
        node.inputs[0]: node for port, node in nodes.items() if maker(port, "QuantizeLinear")
    }
    groups = {}
    for port, node in nodes.items():
        if node.op in _PRODUCTS and not op_of(node).is_users and _is_plain(node):
            ports = (*node.inputs, ABSENT)[:3]
            x, weights, bias = (maker(given, "DequantizeLinear") for given in ports)
            if x and weights and is_weight(weights.inputs[0]):
                result = rounding.get(port) if uses[port] == 1 else None
                group = _Members(x, weights, bias, node, result).as_group()
                groups[group.name] = group
    if not groups:
        return block
    needed, kept = {port.node for port in block.results}, []
    for node in reversed(block.nodes):
        if node.name in needed:
            kept.append(groups.get(node.name, node))
            needed.update(kept[-1].sources())
    return block._replace(nodes=kept[::-1])


def _is_plain(product: Node) -> bool:
    factors = (product.attribute(name, float, 1.0) for name in ("alpha", "beta"))
    return all(x == 1 for x in factors) and not product.attribute("transA", int, 0)


groupings.append(_grouped)
