"""Splitting a graph's complex tensors into their real and imaginary parts.

That is all or nothing. If a complex tensor enters or leaves the graph, or meets a kernel with no
rule here, putting it together would cost more than NumPy's kernels do, so the graph stays as it is.
The Fourier kernels keep their names, and take and give the two parts.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tapeflow.core.graph import Graph, Node, Value
from tapeflow.core.inputs import InputKey
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.core.tensor import wrap
from tapeflow.kernels.complex_numbers import CHOOSERS, LINEAR
from tapeflow.kernels.spec import kernel_specs

_COMPLEX = "complex64"
_Parts = tuple[Value, Value]


class _UnsplitError(Exception):
    pass


def without_complex(graph: Graph) -> Graph:
    if not any(x.dtype == _COMPLEX for x in graph.use_counts()):
        return graph
    if any(x.dtype == _COMPLEX for x in (*graph.inputs, *graph.weights, *graph.outputs)):
        return graph
    splitter = _Splitter()
    try:
        for node in graph.nodes:
            splitter.add(node)
    except _UnsplitError:
        return graph
    return replace(graph, nodes=splitter.nodes).pruned()


class _Splitter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._parts: dict[Value, _Parts] = {}

    def add(self, node: Node) -> None:
        if all(x.dtype != _COMPLEX for x in (*node.inputs.values(), *node.outputs)):
            self.nodes.append(node)
        elif all(y.dtype == _COMPLEX for y in node.outputs):
            self._parts.update(zip(node.outputs, self._complex_results(node), strict=True))
        else:
            found = self._real_result(node)
            self.nodes.append(Node(stock_kernel("Cast"), {"x": found}, _as(node), node.outputs))

    def _complex_results(self, node: Node) -> list[_Parts]:
        op, shape = node.op or "", node.outputs[0].shape
        if op in LINEAR:
            real, imag = (self._run(op, *self._half(node, part)) for part in (0, 1))
            return list(zip(real, imag, strict=True))
        given = [self._parts_of(x) for x in node.inputs.values()]
        match op:
            case "Cast":
                return given
            case "Complex":
                parts = (self._parts_of(node.inputs[key])[0] for key in ("real", "imag"))
                real_part, imag_part = (self._call("BroadcastTo", x=x, shape=shape) for x in parts)
                return [(real_part, imag_part)]
            case "Conj":
                return [(given[0][0], self._call("Neg", x=given[0][1]))]
            case "Multiply" | "BatchMatMul":
                a, b = (self._parts_of(node.inputs[key]) for key in "ab")
                rr, ri, ir, ii = (self._call(op, a=x, b=y, **node.attrs) for x in a for y in b)
                return [(self._call("Sub", a=rr, b=ii), self._call("Add", a=ri, b=ir))]
            case "FFT" | "IFFT" | "RFFT":
                names = ("input",) if op == "RFFT" else ("real", "imag")
                outputs = Value(shape, "float32"), Value(shape, "float32")
                self._transform(node, dict(zip(names, given[0], strict=False)), outputs)
                return [outputs]
        raise _UnsplitError

    def _real_result(self, node: Node) -> Value:
        if node.op not in ("Real", "Imag", "Cast", "ComplexAbs", "IRFFT"):
            raise _UnsplitError
        ((real, imag),), (y,) = map(self._parts_of, node.inputs.values()), node.outputs
        if node.op == "IRFFT":
            signal = Value(y.shape, "float32")
            self._transform(node, {"real": real, "imag": imag}, (signal,))
            return signal
        if node.op == "ComplexAbs" or y.dtype == "bool":
            size = Value(y.shape, "float32")
            self.nodes.append(Node(stock_kernel("ComplexAbs"), {"x": real, "y": imag}, {}, (size,)))
            return size
        return imag if node.op == "Imag" else real

    def _transform(
        self, node: Node, inputs: Mapping[Any, Value], outputs: tuple[Value, ...]
    ) -> None:
        if all(x.size for x in inputs.values()):
            self.nodes.append(Node(node.kernel, dict(inputs), node.attrs, outputs))
            return
        for y in outputs:
            zeros = Node(stock_kernel("BroadcastTo"), {"x": _constant(0)}, {"shape": y.shape}, (y,))
            self.nodes.append(zeros)

    def _half(self, node: Node, part: int) -> tuple[dict[InputKey, Value], dict[str, Any]]:
        inputs = {
            k: x if k in CHOOSERS else self._parts_of(x)[part] for k, x in node.inputs.items()
        }
        attrs = {**node.attrs, **({"dtype": "float32"} if node.op == "Fill" else {})}
        for name in attrs.keys() & {"value", "constant_value"}:
            attrs[name] = (np.real, np.imag)[part](attrs[name] or 0)
        return inputs, attrs

    def _parts_of(self, x: Value) -> _Parts:
        if x not in self._parts:
            if x.constant is not None:
                array = x.constant._array()
                self._parts[x] = _constant(array.real), _constant(array.imag)
            else:
                zeros = self._call("BroadcastTo", x=_constant(0), shape=x.shape)
                self._parts[x] = self._call("Cast", x=x, dtype="float32"), zeros
        return self._parts[x]

    def _call(self, op: str, **arguments: Any) -> Value:
        inputs = {key: x for key, x in arguments.items() if isinstance(x, Value)}
        return self._run(op, inputs, {k: x for k, x in arguments.items() if k not in inputs})[0]

    def _run(self, op: str, inputs: Mapping[Any, Value], attrs: Mapping[str, Any]) -> list[Value]:
        results = kernel_specs()[op].results(inputs, attrs)
        outputs = [Value(*y) for y in (results if isinstance(results, list) else [results])]
        self.nodes.append(Node(stock_kernel(op), dict(inputs), attrs, tuple(outputs)))
        return outputs


def _as(node: Node) -> dict[str, str]:
    return {"dtype": node.outputs[0].dtype}


def _constant(values: Any) -> Value:
    array = np.array(values, np.float32)
    return Value(array.shape, "float32", wrap(array))
