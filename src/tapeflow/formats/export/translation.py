"""Turning the merged graph's kernels into nodes that TF.js runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tapeflow.core.graph import Node, Value
from tapeflow.core.inputs import regroup_lists
from tapeflow.formats.export.builder import Builder, narrowed
from tapeflow.formats.export.formulas import Formulas
from tapeflow.formats.export.lowering import lowerings
from tapeflow.formats.export.lowering.layout import filled
from tapeflow.formats.export.lowering.registry import lower_kernel
from tapeflow.formats.export.merging import Merged, Varying
from tapeflow.formats.export.patterns import rebuild
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.wires import Result, Size, Wire, constant, size_of


def translate(merged: Merged, graph: Builder, sources: Sequence[str]) -> list[Wire]:
    """Return the outputs. `sources` names the nodes of the inputs, and then of the weights."""
    _refuse_unknown_kernels(merged.graph.nodes)
    translator = _Translator(merged, graph)
    for value, port in zip((*merged.graph.inputs, *merged.graph.weights), sources, strict=True):
        translator.bind(value, Wire(graph, narrowed(value.dtype), (), port))
    for node in merged.graph.nodes:
        try:
            translator.add(node)
        except ExportError as error:
            raise type(error)(f"in a call of {node.op}, {error.cause}") from None
    return [translator.wire(value, []) for value in merged.graph.outputs]


def _refuse_unknown_kernels(nodes: Sequence[Node]) -> None:
    unknown = set()
    for node in nodes:
        name = node.kernel.kernel_name
        if node.op is None:
            unknown.add(f"{name} (registered by you)")
        elif name not in lowerings:
            unknown.add(name)
        else:
            dtypes = {narrowed(x.dtype) for x in (*node.inputs.values(), *node.outputs)}
            unknown.update(f"{name} of {dtype}" for dtype in dtypes - lowerings[name].dtypes)
    if unknown:
        raise ExportError(f"a TF.js graph model cannot express {', '.join(sorted(unknown))}")


class _Translator:
    def __init__(self, merged: Merged, graph: Builder) -> None:
        self._graph, self._varying_constants = graph, merged.varying_constants
        self._wires: dict[Value, Wire] = {}
        self._formulas = Formulas()

    def add(self, node: Node) -> None:
        nearby = [self._wires[x] for x in node.inputs.values() if x in self._wires]
        inputs = regroup_lists({key: self.wire(x, nearby) for key, x in node.inputs.items()})
        results = [self._result(y, nearby) for y in node.outputs]
        wires: Wire | list[Wire]
        if all(0 in y.shape for y in results):
            # Many of TF.js's kernels fail on an empty tensor.
            wires = [filled(y, 0) for y in results]
        else:
            attrs = self._resolved(node.attrs, nearby)
            given = {name: attr for name, attr in attrs.items() if attr is not None}
            wires = lower_kernel(node.kernel.kernel_name, results[0], **inputs, **given)
        for y, wire in zip(
            node.outputs, wires if isinstance(wires, list) else [wires], strict=True
        ):
            self.bind(y, wire)

    def bind(self, value: Value, wire: Wire) -> None:
        """Note the wire that carries `value`. From here on, its free sizes are read from it."""
        traced: tuple[Any, ...] = value.shape
        ranked = replace(wire, dtype=narrowed(value.dtype), shape=traced)
        shape = tuple(
            size_of(ranked, axis, size.values) if isinstance(size, Varying) else size
            for axis, size in enumerate(traced)
        )
        self._wires[value] = replace(ranked, shape=shape)
        self._formulas.learn(self._wires[value])

    def wire(self, value: Value, nearby: list[Wire]) -> Wire:
        if value in self._wires:
            return self._wires[value]
        if value.constant is not None:
            self.bind(value, constant(self._graph, value.constant._array()))
        else:

            def number(each: tuple[Any, ...]) -> Any:
                return each[0] if len(set(each)) == 1 else self._resolved(Varying(each), nearby)

            arrays = self._varying_constants[value]
            self.bind(value, rebuild(self._result(value, nearby), arrays, number))
        return self._wires[value]

    def _result(self, value: Value, nearby: list[Wire]) -> Result:
        return Result(self._graph, narrowed(value.dtype), self._resolved(value.shape, nearby))

    def _resolved(self, attr: Any, nearby: list[Wire]) -> Any:
        if isinstance(attr, Mapping):
            return {name: self._resolved(item, nearby) for name, item in attr.items()}
        if isinstance(attr, tuple):
            return tuple(self._resolved(item, nearby) for item in attr)
        if isinstance(attr, Varying):
            return Size(self._graph, lambda: self._formulas.find(attr.values, nearby), attr.values)
        return attr
