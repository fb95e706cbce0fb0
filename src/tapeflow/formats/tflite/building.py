"""What a rule builds nodes with, and the operands that it is given."""

import re
from collections import Counter
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from tapeflow.core.deferred import AnyArray, Deferred, Form, widened
from tapeflow.core.dtypes import NARROW_DTYPES, Array
from tapeflow.core.errors import ModelFormatError
from tapeflow.formats.files.limits import check_count
from tapeflow.formats.tflite.constants import computed_values, decoder
from tapeflow.formats.tflite.tensors import TensorInfo
from tapeflow.graphdef.attributes import NARROW, Attribute, DType
from tapeflow.graphdef.node import ABSENT, Node, Port
from tapeflow.models.graph_building import constant_for

Order = tuple[int, ...] | None
_FLOAT32, _INT32 = DType("float32"), DType("int32")
_LONGEST_NAME = 200


class Operand(NamedTuple):
    """A tensor, and the port that gives it or the constant from which it is decoded.

    At a port, a quantised tensor is float32 *steps*: the file's integers less their zero point.
    """

    info: TensorInfo
    source: Port | TensorInfo

    @property
    def is_constant(self) -> bool:
        return isinstance(self.source, TensorInfo)


class Store:
    """The names and the weights, which all of a model's graphs share."""

    def __init__(self, file: IO[bytes], check_bytes: Callable[[int], None]) -> None:
        self.weights: dict[str, AnyArray] = {}
        self._file, self._check_bytes, self._bytes = file, check_bytes, 0
        # The weights in real units. Steps, scales and integer biases would train in the wrong ones.
        self.real: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._decoded: dict[tuple[TensorInfo, bool, Order], str] = {}

    def unique(self, wanted: str) -> str:
        """The converter joins the names of all that it fuses, of which the first will do."""
        name = stem = re.sub(r"[^\w./-]", "_", wanted.partition(";")[0][:_LONGEST_NAME]) or "tensor"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 0
        check_count("nodes", len(self._uses))
        return name

    def stored(self, info: TensorInfo) -> Array:
        values = decoder(self._file, info)()
        return np.asarray(widened(values)) if info.dtype == "bfloat16" else values

    def keep(self, wanted: str, values: AnyArray) -> str:
        self._bytes += 4 * values.size
        self._check_bytes(self._bytes)
        name = self.unique(wanted)
        self.weights[name] = values
        return name

    def decoded(self, info: TensorInfo, is_real: bool, order: Order) -> str:
        """Return the name of a constant's real values or steps, with their axes in this order."""
        key = info, is_real and info.is_quantized, order
        if key not in self._decoded:
            self._decoded[key] = self.keep(info.name, self._values(info, is_real, order))
        if is_real:
            self.real.add(self._decoded[key])
        return self._decoded[key]

    def _values(self, info: TensorInfo, is_real: bool, order: Order) -> AnyArray:
        stored = decoder(self._file, info)
        if (narrow := _kept_narrow(info, stored, is_real, order)) is not None:
            return narrow

        def decode() -> Array:
            values = stored()
            if info.is_quantized:
                values = values.astype(np.float32)
                values -= info.zero_point
                values *= info.scale if is_real else 1
            return values.transpose(order) if order else values

        if not (info.is_float or info.dtype in NARROW):
            return computed_values(decode(), info.name)
        shape = tuple(info.shape[axis] for axis in order) if order else info.shape
        return Deferred(shape, "float32" if info.is_float or info.is_quantized else "int32", decode)


def _kept_narrow(
    info: TensorInfo, stored: Callable[[], Array], is_real: bool, order: Order
) -> Deferred | None:
    """Return the values in a form that a plan can read, if they have one."""
    kind = "int8" if info.dtype in ("int2", "int4") else info.dtype
    if kind not in NARROW_DTYPES:
        return None
    dtype = "float32" if info.is_float or info.is_quantized else "int32"
    values: Deferred | None = Deferred(info.shape, dtype, stored, Form(kind))
    if values and info.is_quantized:
        values = values.scaled("subtract", info.zero_point)
    if values and info.is_quantized and is_real:
        values = values.scaled("multiply", info.scale)
    return values.transposed(order) if values and order else values


class Builder:
    """Collects one graph's nodes. They are named after `scope`, the tensor that is being made."""

    def __init__(self, store: Store) -> None:
        self.store, self.scope = store, ""
        self.nodes: dict[str, Node] = {}

    def add(self, op: str, /, *inputs: Any, **attrs: Attribute) -> Port:
        """An input is a port, an operand for its real values, None, or the values of a constant."""
        return self.named(
            self.store.unique(f"{self.scope}/{op.split('::')[-1]}"), op, inputs, attrs
        )

    def named(self, name: str, op: str, inputs: tuple[Any, ...], attrs: Any) -> Port:
        self.nodes[name] = Node(name, op, tuple(map(self._port, inputs)), (), attrs)
        return Port(name)

    def real(self, x: Operand, order: Order = None) -> Port:
        info = x.source if isinstance(x.source, TensorInfo) else x.info
        if order and not len(order) == len(info.shape) == len(x.info.shape):
            raise ModelFormatError(f"{x.info.name!r} must have {len(order)} axes")
        if isinstance(x.source, TensorInfo):
            return self._constant(self.store.decoded(x.source, True, order))
        port = self.add("Mul", x.source, x.info.scale) if x.info.is_quantized else x.source
        return self.add("Transpose", port, order) if order else port

    def steps(self, x: Operand) -> Port:
        """Return a quantised operand's steps, and any other as it is."""
        if isinstance(x.source, TensorInfo):
            return self._constant(self.store.decoded(x.source, not x.info.is_quantized, None))
        return x.source

    def as_stored(self, x: Operand) -> Port:
        """Return the values that the file means, which for a quantised operand are integers."""
        if not x.info.is_quantized:
            return self.real(x)
        return self.add("Cast", self.add("Add", self.steps(x), x.info.zero_point), DstT=_INT32)

    def from_stored(self, port: Port, info: TensorInfo) -> Operand:
        if info.is_quantized:
            port = self.add("Sub", self.add("Cast", port, DstT=_FLOAT32), info.zero_point)
        return Operand(info, port)

    def wrapped(self, port: Port, dtype: str) -> Port:
        """Make int32 values overflow as those of a narrower type do."""
        if dtype not in NARROW:
            return port
        low, high = NARROW[dtype]
        return self.add(
            "Add", self.add("FloorMod", self.add("Sub", port, low), high - low + 1), low
        )

    def _port(self, given: Any) -> Port:
        if isinstance(given, Port):
            return given
        if isinstance(given, Operand):
            return self.real(given)
        if given is None:
            return ABSENT
        name = f"{self.scope}/constant"
        return self._constant(self.store.keep(name, computed_values(np.array(given), name)))

    def _constant(self, name: str) -> Port:
        self.nodes[name] = constant_for(name, self.store.weights[name])
        return Port(name)
