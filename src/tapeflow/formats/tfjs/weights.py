"""The weights manifest, and how each dtype is stored."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core.deferred import AnyArray, Deferred, widened
from tapeflow.core.dtypes import INT32_MAX, INT32_MIN, NUMPY_DTYPES, Array, Shape
from tapeflow.core.errors import ModelFormatError
from tapeflow.core.user_warnings import warn_user
from tapeflow.formats.files.fields import Json, brief, expect, field
from tapeflow.formats.files.limits import MAX_WEIGHT_BYTES, MOST_AXES, check_count
from tapeflow.formats.files.shards import CHECKSUM_KEY, ShardStream, reading
from tapeflow.formats.files.source import Source, shard_parts
from tapeflow.formats.tfjs.quantization import dequantized

# How one value is stored. For a string, that is its length; its bytes follow.
_STORED = {
    "float32": "<f4",
    "int32": "<i4",
    "bool": "u1",
    "complex64": "<c8",
    "string": "<u4",
    "uint8": "u1",
    "uint16": "<u2",
    "float16": "<f2",
}
_WIDENED = {"uint8": "int32", "uint16": "int32", "float16": "float32"}
_QUANTIZED_RESULTS = {
    "uint8": ("float32", "int32"),
    "uint16": ("float32", "int32"),
    "float16": ("float32",),
}


class Entry(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    stored: np.dtype[Any]
    # For integer quantisation, a value is `stored * scale + min`.
    scale_and_min: tuple[float, float] | None
    is_optimizer_state: bool

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def loaded_bytes(self) -> int:
        return math.prod(self.shape) * NUMPY_DTYPES[self.dtype].itemsize


class _Budget:
    """The bytes that the weights may take once they are decoded."""

    def __init__(self, limit: int) -> None:
        self._limit, self._spent = limit, 0

    def spend(self, count: int, entry: Entry) -> None:
        self._spent += count
        if self._spent > self._limit:
            raise ModelFormatError(
                f"weight {entry.name!r} of shape {brief(entry.shape)} brings the weights to "
                f"{self._spent} bytes, over the limit of {self._limit}; "
                "raise max_weight_bytes if you trust the file"
            )


def read_weights(
    manifest: Any, source: Source, max_bytes: int = MAX_WEIGHT_BYTES
) -> dict[str, Array]:
    """Return the model's weights by name, in the file's order, without any optimizer state."""
    weights, _ = read_weights_and_state(manifest, source, max_bytes)
    return {name: np.asarray(values) for name, values in weights.items()}


def read_weights_and_state(
    manifest: Any, source: Source, max_bytes: int
) -> tuple[dict[str, AnyArray], list[tuple[str, Array]]]:
    """Return the model's weights, of which the quantised are deferred, and then the optimizer's."""
    groups, budget = read_manifest(manifest), _Budget(max_bytes)
    for entry in (entry for entries, _ in groups for entry in entries):
        budget.spend(entry.loaded_bytes, entry)
    streams = [ShardStream(source, listed, group_bytes(entries)) for entries, listed in groups]
    arrays: list[tuple[Entry, AnyArray]] = []
    try:
        for stream in streams:
            stream.check_sizes()
        with reading(source, streams, max_bytes):
            for (entries, _), stream in zip(groups, streams, strict=True):
                with closing(stream):
                    arrays += [(entry, _values(entry, stream, budget)) for entry in entries]
                    stream.check_finished()
    except (ModelFormatError, PermissionError):
        source.check_unchanged(manifest)
        raise
    _check_checksums(manifest, streams, source)
    weights = {entry.name: values for entry, values in arrays if not entry.is_optimizer_state}
    return weights, [(entry.name, np.asarray(x)) for entry, x in arrays if entry.is_optimizer_state]


def _check_checksums(manifest: list[Json], streams: list[ShardStream], source: Source) -> None:
    pairs = zip(manifest, streams, strict=True)
    if any(group.get(CHECKSUM_KEY) not in (None, stream.checksum) for group, stream in pairs):
        source.check_unchanged(manifest)
        warn_user(
            f"{source.label}: its shards are not the ones that were saved with it. They are "
            "damaged, edited or from another save, so the model's results may be wrong."
        )


def group_bytes(entries: list[Entry]) -> int | None:
    """Return the size of a group's shards, which is unknown if it holds strings."""
    has_strings = any(entry.dtype == "string" for entry in entries)
    return None if has_strings else sum(entry.stored_bytes for entry in entries)


def read_manifest(manifest: Any) -> list[tuple[list[Entry], list[str]]]:
    """Return each group's entries, and the paths of its shards."""
    where = "a group of weights"
    raw = [
        (field(group, "weights", list, where), field(group, "paths", list, where))
        for group in expect(manifest, list, "'weightsManifest'")
    ]
    check_count("weights", sum(len(items) for items, _ in raw))
    check_count("shards", sum(len(paths) for _, paths in raw))
    groups = [
        (list(map(_entry, items)), [expect(path, str, "a shard's path") for path in paths])
        for items, paths in raw
    ]
    own = (entry for entries, _ in groups for entry in entries if not entry.is_optimizer_state)
    _check_distinct("weight", (entry.name for entry in own))
    _check_distinct("shard", ("/".join(shard_parts(p)) for _, paths in groups for p in paths))
    return groups


def _check_distinct(what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ModelFormatError(f"{what} {name!r} is listed twice")
        seen.add(name)


def _entry(item: Any) -> Entry:
    name = field(item, "name", str, "a weight")
    where = f"weight {name!r}"
    shape = tuple(
        expect(n, int, f"a size in the shape of {where}") for n in field(item, "shape", list, where)
    )
    if len(shape) > MOST_AXES:
        raise ModelFormatError(f"{where} has rank {len(shape)}, over the limit of {MOST_AXES}")
    if not all(0 <= size <= INT32_MAX for size in shape) or math.prod(filter(None, shape)) > 2**59:
        raise ModelFormatError(f"{where} has the impossible shape {brief(shape)}")
    stored = field(item, "dtype", str, where)
    if stored not in _STORED:
        raise ModelFormatError(f"{where} has the unsupported dtype {stored!r}")
    dtype, scale_and_min = _WIDENED.get(stored, stored), None
    if (quantization := item.get("quantization")) is not None:
        stored = field(quantization, "dtype", str, f"the quantization of {where}")
        if dtype not in _QUANTIZED_RESULTS.get(stored, ()):
            raise ModelFormatError(
                f"{where} has an unsupported quantization: {dtype} as {stored!r}"
            )
        if stored != "float16":
            scale_and_min = quantization.get("scale"), quantization.get("min")
            if not all(type(n) in (int, float) and abs(n) < 1e300 for n in scale_and_min):
                raise ModelFormatError(f"the quantization of {where} needs a 'scale' and a 'min'")
    is_optimizer_state = item.get("group") == "optimizer"
    return Entry(name, shape, dtype, np.dtype(_STORED[stored]), scale_and_min, is_optimizer_state)


def _values(entry: Entry, stream: ShardStream, budget: _Budget) -> AnyArray:
    if entry.dtype == "string":
        return _strings(entry, stream, budget).reshape(entry.shape)
    stored = np.frombuffer(stream.read(entry.stored_bytes), entry.stored).reshape(entry.shape)
    if entry.scale_and_min is None:
        return stored.astype(bool) if entry.dtype == "bool" else widened(stored)
    scale, lowest = map(float, entry.scale_and_min)
    if entry.dtype == "float32":
        return dequantized(stored, scale, lowest)

    def levels(steps: Array) -> Array:
        # Halves go upward, as in TF.js.
        return np.asarray(np.floor(steps * scale + lowest + 0.5))

    def decode() -> Array:
        # Working out each possible level once spares a double-precision copy of a large weight.
        count = 256**stored.itemsize
        if stored.size <= count:
            return levels(stored)
        return np.asarray(levels(np.arange(count)).astype(entry.dtype)[stored])

    if stored.size:
        ends = levels(np.array([stored.min(), stored.max()]))
        if ends.min() < INT32_MIN or ends.max() > INT32_MAX:
            raise ModelFormatError(f"weight {entry.name!r} has values that do not fit int32")
    return Deferred(entry.shape, entry.dtype, decode)


def _strings(entry: Entry, stream: ShardStream, budget: _Budget) -> Array:
    items = []
    for _ in range(math.prod(entry.shape)):
        length = int.from_bytes(stream.read(entry.stored.itemsize), "little")
        budget.spend(length, entry)
        items.append(bytes(stream.read(length)))
    return np.array(items, object)
