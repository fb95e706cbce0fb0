"""Parsing an ONNX file without its weights, and then reading each straight into its array."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tapeflow.core.deferred import BFLOAT16, AnyArray, Deferred, widened
from tapeflow.core.dtypes import Array
from tapeflow.core.errors import DAMAGED, ModelFormatError
from tapeflow.core.varints import read_varint, varint
from tapeflow.formats.files.limits import MOST_AXES, check_count
from tapeflow.formats.onnx.element_types import type_name
from tapeflow.formats.request import Request
from tapeflow.graphdef.onnx.integers import computed_as

StoredTensor = onnx.TensorProto | onnx.SparseTensorProto

# The numbers of the fields that lead from a model to its graph, an initializer and its bytes.
# Packed lists of floats and of doubles are the same bytes as raw data.
_PATH_TO_BYTES = ({7}, {5}, {9, 4, 10})
# A smaller message is not worth looking into.
_LARGE = 4096
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


class OnnxFile:
    """In `model`, large initializers are external data that lies in the file itself.

    The parser copies what it is given, so weights that went through it would be in memory thrice.
    """

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self._request, self._own = request, cleanup.enter_context(request.open())
        # Each tensor may have a file of its own, so only the latest stays open.
        self._latest, self._closing = dict[str, IO[bytes]](), cleanup.enter_context(ExitStack())
        end = self._own.seek(0, io.SEEK_END)
        self._own.seek(0)
        try:
            self.model = onnx.ModelProto.FromString(_without_bytes(self._own, end, _PATH_TO_BYTES))
        except DecodeError:
            raise ModelFormatError(DAMAGED) from None

    def read(self, tensor: StoredTensor) -> AnyArray:
        """Return a tensor's values in their stored type, or deferred if NumPy lacks that."""
        shape = _shape(tensor)
        if isinstance(tensor, onnx.SparseTensorProto):
            parts = tensor.values, tensor.indices
            self._request.check_weight_bytes(sum(map(bytes_in_memory, parts)))
            return _dense(shape, *(np.asarray(self.read(part)) for part in parts))
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return decoded(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        content = self._external_bytes(tensor, most := math.prod(shape) * dtype.itemsize)
        if len(content) == most and dtype.kind in "biuf" and dtype.isbuiltin == 1:
            return content.view(dtype).reshape(shape)
        if len(content) == most and tensor.data_type == onnx.TensorProto.BFLOAT16:
            return widened(content.view(BFLOAT16).reshape(shape))
        # Any part of the parsed file would keep all of it alive.
        name, number, kind = tensor.name, tensor.data_type, type_name(tensor.data_type)

        def unpacked() -> Array:
            packed = onnx.TensorProto(dims=shape, data_type=number, raw_data=bytes(content))
            return decoded(packed, name)

        # Several values may share a byte. A type's name says how many bits each has.
        bits = re.search(r"\d+", kind)
        is_whole = bits and len(content) == -(-math.prod(shape) * int(bits[0]) // 8)
        is_deferred = is_whole and dtype.itemsize < 4
        return Deferred(shape, computed_as(kind), unpacked) if is_deferred else unpacked()

    def _external_bytes(self, tensor: onnx.TensorProto, most: int) -> Array:
        where = {entry.key: entry.value for entry in tensor.external_data}
        if "location" not in where:
            raise ModelFormatError(f"tensor {tensor.name!r} does not say where its values are")
        file = self._opened(where["location"]) if where["location"] else self._own
        start = int(where.get("offset", 0))
        left = file.seek(0, io.SEEK_END) - start
        if start < 0 or not 0 <= (length := int(where.get("length", min(most, left)))) <= left:
            raise ModelFormatError(f"tensor {tensor.name!r} is not all there, so {DAMAGED}")
        content = np.empty(min(length, most), np.uint8)
        file.seek(start)
        if file.readinto(content) != length:  # type: ignore[attr-defined]
            raise ModelFormatError(f"tensor {tensor.name!r} has more bytes than its shape holds")
        return content

    def _opened(self, location: str) -> IO[bytes]:
        if location not in self._latest:
            self._closing.close()
            try:
                self._latest = {location: self._closing.enter_context(self._request.open(location))}
            except FileNotFoundError:
                cause = f"its weights are in {location!r}, which must be copied along with it"
                raise ModelFormatError(cause) from None
        return self._latest[location]


def check_text(*names: str) -> None:
    """The parser gives bytes for a name that is not UTF-8."""
    if not all(isinstance(name, str) for name in names):
        raise ModelFormatError(DAMAGED)


def bytes_in_memory(tensor: StoredTensor) -> int:
    values = tensor if isinstance(tensor, onnx.TensorProto) else tensor.values
    is_double = computed_as(type_name(values.data_type)) == "float64"
    return math.prod(_shape(tensor)) * (8 if is_double else 4)


def decoded(tensor: onnx.TensorProto, name: str = "") -> Array:
    """Return the values that a tensor holds in itself."""
    name, shape, _ = name or tensor.name, _shape(tensor), type_name(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ModelFormatError(f"attribute {name!r} is external data, which only weights may be")
    try:
        if tensor.data_type == onnx.TensorProto.STRING:
            return np.array(list(tensor.string_data), object).reshape(shape)
        return numpy_helper.to_array(tensor)
    except (ValueError, IndexError) as error:
        raise ModelFormatError(f"tensor {name!r} does not fill its shape: {error}") from None


def _shape(tensor: StoredTensor) -> tuple[int, ...]:
    if len(shape := tuple(tensor.dims)) > MOST_AXES or min(shape, default=0) < 0:
        raise ModelFormatError(f"a tensor has the impossible shape {shape[:MOST_AXES]}")
    return shape


def _dense(shape: tuple[int, ...], values: Array, indices: Array) -> Array:
    """The indices are flat positions, or rows of coordinates."""
    dense = np.zeros(shape, values.dtype)
    try:
        places = indices if indices.ndim == 2 else np.stack(np.unravel_index(indices, shape), 1)
        dense.flat[np.ravel_multi_index(tuple(places.T), shape)] = values.reshape(len(places))
    except (ValueError, TypeError):
        raise ModelFormatError(f"a sparse tensor of shape {shape} has bad indices") from None
    return dense


def _without_bytes(file: IO[bytes], end: int, path: tuple[set[int], ...]) -> bytes:
    """Copy a message, with a note of where the field at `path` lies in place of its bytes."""
    pieces, copied, note = [], file.tell(), onnx.TensorProto()
    for number, start, content, stop in _delimited_fields(file, end):
        if number not in path[0] or stop - content < _LARGE:
            continue
        file.seek(copied)
        pieces.append(file.read(start - copied))
        if path[1:]:
            file.seek(content)
            inner = _without_bytes(file, stop, path[1:])
            pieces += [varint(number << 3 | _DELIMITED), varint(len(inner)), inner]
        else:
            note.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "", "offset": content, "length": stop - content}.items():
                note.external_data.add(key=key, value=str(value))
        copied = stop
    file.seek(copied)
    # The note comes last, so that it overrides what the tensor says of its location.
    return b"".join([*pieces, file.read(end - copied), note.SerializeToString()])


def _delimited_fields(file: IO[bytes], end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each one's number, and where it starts, where its content does, and where it stops."""
    count = 0
    while (start := file.tell()) < end:
        check_count("fields in one message", (count := count + 1) // 4)
        number, kind = divmod(read_varint(file), 8)
        if kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ModelFormatError(DAMAGED)
        size = _FIXED_SIZES.get(kind) or read_varint(file) * (kind == _DELIMITED)
        if (stop := file.tell() + size) > end:
            raise ModelFormatError(DAMAGED)
        if kind == _DELIMITED:
            yield number, start, stop - size, stop
        file.seek(stop)
