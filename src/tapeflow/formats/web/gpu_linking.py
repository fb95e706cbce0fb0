"""Joining the GPU's images of some plans into one program, for `js/webgpu.js`.

It takes its weights from the download that the WebAssembly uses. A plan's inputs lie side by side
in one block of the page's memory, and so do its results, whose addresses count from the block.
"""

import base64
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from tapeflow.backends.native.packing import Stored
from tapeflow.backends.webgpu.image import HostCall, Image, Launch, compile_graph, packed_words
from tapeflow.backends.webgpu.limits import WORD_BYTES, Limits, device_bytes
from tapeflow.compiler.fusion.constants import Constant
from tapeflow.compiler.fusion.lowering.index_checks import CHECK_INDICES
from tapeflow.core.dtypes import Array
from tapeflow.core.graph import Graph, Node, Value
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.files.fields import Json
from tapeflow.formats.web.linking import digest_of

_WAY_OUT = "Try converting the model to wasm."
# What users know these kernels as.
_CONTROL = {"While": "a while_loop", "Cond": "a cond", "Scan": "a scan of so many steps"}


class GpuProgram:
    """`weights` has those of each graph. Raise if a kernel has no shader."""

    def __init__(self, graphs: Sequence[Graph], weights: Sequence[Sequence[Array]]) -> None:
        self._shaders: dict[str, int] = {}
        self._buffers: dict[Hashable, int] = {}
        self._sizes: defaultdict[int, int] = defaultdict(int)
        self._arrays: dict[bytes, Array] = {}
        images = list(map(_image_of, graphs))
        self._words, places = packed_words([x for image in images for x in image.launches])
        self._word_places = iter(places)
        self.plans = list(map(self._plan, graphs, images, weights))

    @property
    def digests(self) -> Collection[bytes]:
        return self._arrays.keys()

    def described(self, downloads: Mapping[bytes, Stored]) -> Json:
        """Describe all but the plans. Tables that are not among the `downloads` come with it."""
        tables = {key: Stored.of(x) for key, x in self._arrays.items() if key not in downloads}
        return {
            "shaders": [_with_relative_names(_compact(x)) for x in self._shaders],
            "buffers": [self._sizes[number] for number in self._buffers.values()],
            "words": self._words.tolist(),
            "weights": [self._weight(key, x, len(x.content)) for key, x in downloads.items()],
            "tables": [
                self._weight(key, x, base64.b64encode(x.content).decode())
                for key, x in tables.items()
            ],
        }

    def _weight(self, digest: bytes, stored: Stored, content: int | str) -> Json:
        return {
            "bytes": content,
            "size": stored.size,
            "mask": len(stored.mask),
            "palette": len(stored.palette),
            "width": stored.values.itemsize,
            "buffer": self._buffers.get(digest),
        }

    def _plan(self, graph: Graph, image: Image, weights: Sequence[Array]) -> Json:
        buffers = self._buffers_for(image, weights)

        def launch(x: Launch) -> list[object]:
            shader = self._shaders.setdefault(image.shaders[x.shader], len(self._shaders))
            return [shader, [buffers[slot] for slot in x.slots], x.grid, *next(self._word_places)]

        def block(slots: Iterable[int], values: Iterable[Value]) -> _Block:
            return _Block((buffers[slot] for slot in slots), values)

        launches = list(map(launch, image.launches))
        checks = [call for call in image.calls if isinstance(call, HostCall)]
        reports = [call.node.inputs["report"] for call in checks]
        given = block(image.inputs, graph.inputs)
        results = block(
            [*image.outputs, *(x.inputs[0] for x in checks)], [*graph.outputs, *reports]
        )
        count = len(image.outputs)
        return {
            "setup": launches[: len(image.setup)],
            "launches": launches[len(image.setup) :],
            "inputs": given.addresses,
            "uploads": given.copies,
            "givenBytes": given.nbytes,
            "outputs": results.addresses[:count],
            "downloads": results.copies,
            "resultBytes": device_bytes(results.nbytes // WORD_BYTES),
            "checks": [
                {"address": at, "shape": x.shape, "message": call.node.attrs["message"]}
                for call, x, at in zip(checks, reports, results.addresses[count:], strict=True)
            ],
        }

    def _buffers_for(self, image: Image, weights: Sequence[Array]) -> list[int]:
        """Return each slot's buffer. Plans share constants, and slots of about the same size."""
        buffers, taken = [], Counter[int]()
        for slot in image.slots:
            if slot.constant is not None:
                buffer = self._constant(slot.constant, weights)
            elif slot.is_kept:
                buffer = self._buffer(object())
            else:
                taken[digits := slot.nbytes.bit_length()] += 1
                buffer = self._buffer((digits, taken[digits]))
            self._sizes[buffer] = max(self._sizes[buffer], slot.nbytes)
            buffers.append(buffer)
        return buffers

    def _constant(self, constant: Constant, weights: Sequence[Array]) -> int:
        array = np.asarray(constant.evaluate(weights))
        digest = digest_of(array)
        if array.size:
            self._arrays[digest] = array
        return self._buffer(digest)

    def _buffer(self, key: Hashable) -> int:
        return self._buffers.setdefault(key, len(self._buffers))


class _Block:
    """Each of the `copies` is a buffer, an address in the block, and a count of bytes."""

    def __init__(self, buffers: Iterable[int], values: Iterable[Value]) -> None:
        self.addresses, self.copies, self.nbytes = list[int](), list[tuple[int, int, int]](), 0
        for buffer, value in zip(buffers, values, strict=True):
            self.addresses.append(self.nbytes)
            if nbytes := math.prod(value.shape) * WORD_BYTES:
                self.copies.append((buffer, self.nbytes, nbytes))
                self.nbytes += nbytes


def _image_of(graph: Graph) -> Image:
    """A page runs no kernel between shaders. It only raises for a bad index that they have met."""
    try:
        image = compile_graph(graph, Limits())
    except ValueError as error:
        raise ExportError(f"{str(error).removeprefix('webgpu: ')} {_WAY_OUT}") from error
    hosted = (call.node for call in image.calls if isinstance(call, HostCall))
    if names := dict.fromkeys(_name_of(x) for x in hosted if x.kernel is not CHECK_INDICES):
        raise ExportError(f"there is no shader for {', '.join(names)}. {_WAY_OUT}")
    return image


def _name_of(node: Node) -> str:
    if any(x.dtype == "float64" for x in (*node.inputs.values(), *node.outputs)):
        return "float64, which qr, inv and solve also use"
    return _CONTROL.get(node.kernel.kernel_name, node.kernel.kernel_name)


def _compact(shader: str) -> str:
    """Drop spaces beside punctuation, but for those without which two signs would read as one."""
    return re.sub(r"(?<=[{}()\[\];,:=+*])\s+|\s+(?=[{}()\[\];,:+])|(?<=\w) (?=[=*])", "", shader)


def _with_relative_names(shader: str) -> str:
    """Write `v7` as `$2` if `v9` is the newest name. Then shaders compress to under half."""
    newest = 0

    def relative(name: re.Match[str]) -> str:
        nonlocal newest
        age, newest = newest - int(name[1]), max(newest, int(name[1]))
        return f"${age}"

    return re.sub(r"\bv([1-9]\d*)\b", relative, shader)
