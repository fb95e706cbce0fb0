"""Giving everything in some images an address in one WebAssembly memory.

From the bottom up, it holds the threads' shared words, the constants, the scratch space in which
plans and downloads take turns, and the step tables. The loader adds each thread's own memory.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native.codegen.cache import Generator
from tapeflow.backends.native.codegen.runtime import LINE_WORDS, PoolWord
from tapeflow.backends.native.image import ARENA_SLOT, HostStep, Image, Slot, StepTable
from tapeflow.backends.native.memory import ALIGNMENT
from tapeflow.backends.native.packing import Stored, packing_image
from tapeflow.compiler.fusion.constants import Constant, Literal, Weight
from tapeflow.compiler.fusion.lowering.index_checks import CHECK_INDICES
from tapeflow.core.dtypes import INT32_MAX, NUMPY_DTYPES, Array
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.files.fields import Json

MOST_THREADS = 16
# Not 0, which stands for no pool.
POOL = 1024
_WORD_BYTES = 4
_FIRST_CONSTANT = POOL + (PoolWord.SHARES + MOST_THREADS * LINE_WORDS) * _WORD_BYTES
# Generated code compares addresses as signed numbers. This leaves room for the threads.
MOST_BYTES = 2**31 - 2**26

_AS_IT_IS = Weight(0)
# A weight's digest, and how a constant is made from that weight.
_Key = tuple[bytes, Constant]


class Linked(NamedTuple):
    kernels: list[Generator]
    # The weights by their digests, in the order of their download.
    weights: dict[bytes, Stored]
    # The step tables and the tables of base addresses, which belong at `tables_address`.
    tables: bytes
    tables_address: int
    # Four words for each weight: its bytes, where they go, and the steps and bases that pack it.
    pieces_address: int
    # For each image, its `bases`, `calls`, and the addresses of its `inputs` and `outputs`.
    plans: list[Json]


def link(
    images: Sequence[Image], weights: Sequence[Sequence[Array]], unpacked: Collection[bytes] = ()
) -> Linked:
    """`weights` has those of each image. Equal ones are shared, and so are equal packings.

    The weights whose digests are in `unpacked` also serve a GPU, so none of them is packed ahead.
    """
    arrays: dict[bytes, Array] = {}
    constants = [_constants_of(*pair, arrays) for pair in zip(images, weights, strict=True)]
    # By weight, the address of each constant that is made from it.
    addresses: defaultdict[bytes, dict[Constant, int]] = defaultdict(dict)
    end = _aligned(_FIRST_CONSTANT)
    for image, keys in zip(images, constants, strict=True):
        for slot, (digest, constant) in keys.items():
            if constant not in addresses[digest]:
                addresses[digest][constant], end = end, end + _bytes_for(image.slots[slot])
    placed = [
        _Placed(image, {slot: addresses[digest][x] for slot, (digest, x) in keys.items()}, end)
        for image, keys in zip(images, constants, strict=True)
    ]
    downloads, packings = {}, []
    for digest, made in addresses.items():
        stored, recipes = _download_for(arrays[digest], list(made), digest not in unpacked)
        image = packing_image(stored, recipes, images[0].target)
        downloads[digest] = stored
        packings.append(_Placed(image, dict(zip(image.outputs, made.values(), strict=True)), end))
    tables = _Tables(max(x.end for x in (*placed, *packings)))
    plans, pieces = list(map(tables.add_plan, placed)), list[int]()
    for stored, packing in zip(downloads.values(), map(tables.add_plan, packings), strict=True):
        steps = packing["calls"][0]["steps"] if packing["calls"] else 0
        pieces += len(stored.content), packing["inputs"][0], steps, packing["bases"]
    pieces_address = tables.add(pieces)
    return Linked(
        list(tables.kernels), downloads, tables.content(), tables.start, pieces_address, plans
    )


def digest_of(array: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest() + array.dtype.char.encode()


def _constants_of(
    image: Image, weights: Sequence[Array], arrays: dict[bytes, Array]
) -> dict[int, _Key]:
    """Return the key of each constant slot, and add the weights that they need to `arrays`."""
    keys = {}
    for number, slot in image.slots.items():
        if slot.constant is not None and _bytes_for(slot):
            root, constant = _from_first_weight(slot.constant)
            array = np.ascontiguousarray(root.evaluate(weights))
            digest = digest_of(array)
            arrays[digest], keys[number] = array, (digest, constant)
    return keys


def _from_first_weight(constant: Constant) -> tuple[Constant, Constant]:
    """Return what a constant is made from, and the same recipe for `Weight(0)`."""
    if isinstance(constant, Weight | Literal):
        return constant, _AS_IT_IS
    root, source = _from_first_weight(constant[0])
    return root, type(constant)(*(source, *constant[1:]))


def _download_for(
    weight: Array, recipes: list[Constant], may_pack: bool
) -> tuple[Stored, list[Constant]]:
    """A weight that is used in one form comes in that form, unless it would be larger."""
    if (
        may_pack
        and len(recipes) == 1
        and (packed := np.asarray(recipes[0].evaluate([weight]))).size <= weight.size
    ):
        return Stored.of(packed), [_AS_IT_IS]
    return Stored.of(weight), recipes


class _Placed:
    """An image whose other slots follow its arena in the scratch space."""

    def __init__(self, image: Image, fixed: dict[int, int], scratch: int) -> None:
        self.image, self.bases = image, {ARENA_SLOT: scratch, **fixed}
        self.end = scratch + _aligned(image.arena_bytes)
        for number, slot in image.slots.items():
            if number not in fixed:
                self.bases[number], self.end = self.end, self.end + _bytes_for(slot)
        if self.end > MOST_BYTES:
            raise ExportError(
                f"it needs {self.end:,} bytes of memory, over WebAssembly's limit of "
                f"{MOST_BYTES:,}. Try a smaller batch or shape."
            )


class _Tables:
    def __init__(self, start: int) -> None:
        self.start, self.kernels = start, dict[Generator, int]()
        self._words: list[int] = []

    def add(self, words: Iterable[int]) -> int:
        address = self.start + len(self._words) * _WORD_BYTES
        self._words += words
        return address

    def content(self) -> bytes:
        assert all(abs(word) <= INT32_MAX for word in self._words)
        return np.array(self._words, "<i4").tobytes()

    def add_plan(self, placed: _Placed) -> Json:
        image, bases = placed.image, placed.bases
        numbers = np.array([self.kernels.setdefault(x, len(self.kernels)) for x in image.kernels])
        calls = [
            {"check": _check(work)}
            if isinstance(work, HostStep)
            else self._add_steps(work, numbers)
            for work, _, _ in image.calls
        ]
        resume_slots = {call.get("resume") for call in calls}
        table = [0 if slot in resume_slots else bases[slot] for slot in range(len(bases))]
        return {
            "bases": self.add(table) if calls else 0,
            "calls": calls,
            "inputs": [bases[slot] for slot in image.inputs],
            "outputs": [bases[slot] for slot in image.outputs],
        }

    def _add_steps(self, table: StepTable, numbers: Array) -> Json:
        words = table.words.copy()
        words[table.relocations] = numbers[words[table.relocations]]
        call: Json = {"steps": (address := self.add(words.tolist()))}
        if table.is_parallel:
            call["isParallel"] = True
        if table.resume_slot is not None:
            pauses = table.pauses.items()
            checks = {address + word * _WORD_BYTES: _check(step) for word, step in pauses}
            call |= {"resume": table.resume_slot, "checks": checks}
        return call


def _check(step: HostStep) -> Json:
    """The loader runs no kernel. It only raises for a bad index that generated code has met."""
    if step.kernel_name != CHECK_INDICES.kernel_name:
        raise ExportError(f"there is no generated code for this call of {step.kernel_name}")
    return {"report": step.inputs["report"], "message": step.attrs["message"]}


def _bytes_for(slot: Slot) -> int:
    return _aligned(math.prod(slot.shape) * NUMPY_DTYPES[slot.dtype].itemsize)


def _aligned(count: int) -> int:
    return count + -count % ALIGNMENT
