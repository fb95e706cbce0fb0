"""Making a plan's constants from one weight with generated code, for a loader that has no NumPy."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapeflow.backends.native.codegen.operands import Operand
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.codegen.widening import UnpruningKernel, WideningKernel
from tapeflow.backends.native.constants import Panels, WinogradFilter
from tapeflow.backends.native.image import Image, image_of
from tapeflow.backends.native.stages import Transform
from tapeflow.backends.native.steps import Steps
from tapeflow.backends.native.steps.binding import Binding, Step
from tapeflow.backends.native.steps.control import AnyStep
from tapeflow.backends.native.steps.loops import elementwise_step
from tapeflow.backends.native.steps.winograd import transform_step
from tapeflow.compiler.fusion.constants import Constant, Strided, Weight
from tapeflow.compiler.fusion.expressions import load
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import DTYPE_NAMES, NUMPY_DTYPES, Array

_PALETTE_SIZE = 256
# A sample of this many values shows at once that most weights have no shorter form.
_SAMPLE = 2048
# With more that is not zero, a mask saves too little for the time that it takes.
_MOST_KEPT_SHARE = 0.75


class Stored(NamedTuple):
    """A weight in the fewest bytes that hold it exactly: a mask, a palette, and the values."""

    size: int
    dtype: str
    values: Array
    # If there is one, each value is a byte that picks from it.
    palette: bytes = b""
    # If there is one, it has a bit for each element, and only those with a 1 have a value.
    mask: bytes = b""

    @classmethod
    def of(cls, array: Array) -> "Stored":
        flat = np.ascontiguousarray(array).reshape(-1)
        whole = cls(flat.size, DTYPE_NAMES[flat.dtype], flat)
        if flat.itemsize != 4 or flat.size <= 1:
            return whole
        forms, is_kept = [whole], flat.view(np.int32) != 0
        if flat.size * _MOST_KEPT_SHARE > np.count_nonzero(is_kept) > 0:
            bits = np.packbits(np.pad(is_kept, (0, -flat.size % 32)), bitorder="little")
            forms.append(whole._replace(values=flat[is_kept], mask=bits.tobytes()))
        narrow = [short for form in forms for short in form._narrow_forms()]
        return min(forms + narrow, key=lambda x: len(x.mask) + len(x.palette) + x.values.nbytes)

    def _narrow_forms(self) -> Iterator["Stored"]:
        bits = self.values.view(np.int32)
        if _has_few_values(bits[:_SAMPLE]) and _has_few_values(bits):
            palette, picks = np.unique(bits, return_inverse=True)
            yield self._replace(values=picks.astype(np.uint8), palette=palette.tobytes())
        if _are_halves(self.values[:_SAMPLE]) and _are_halves(self.values):
            yield self._replace(values=self.values.astype("<f2"))

    @property
    def content(self) -> bytes:
        return self.mask + self.palette + self.values.tobytes()

    @property
    def is_narrow(self) -> bool:
        return self.values.dtype != NUMPY_DTYPES[self.dtype]


def _has_few_values(bits: Array) -> bool:
    return len(np.unique(bits)) <= _PALETTE_SIZE


def _are_halves(values: Array) -> bool:
    with np.errstate(over="ignore"):
        is_exact = values.dtype.kind == "f" and np.array_equal(values.astype("f2"), values)
    return is_exact and bool(np.isfinite(values).all())


def packing_image(stored: Stored, constants: Sequence[Constant], target: Target) -> Image:
    """Return an image whose input is the stored weight, and whose outputs are the constants.

    Those are made from `Weight(0)`. What they leave unwritten must be zero beforehand.
    """
    packer = _Packer(stored, target.lanes)
    outputs = [packer.buffer_for(constant) for constant in constants]
    for buffer in (packer.input, *outputs):
        buffer.is_external = True
    return image_of(Steps([packer.input], packer.steps, outputs), target)


class _Packer:
    """Its kernels take sizes as arguments, so a few serve all of a model's weights."""

    def __init__(self, stored: Stored, lanes: int) -> None:
        self._lanes, self.steps = lanes, list[AnyStep]()
        self.input = weight = Buffer((stored.size,), stored.dtype)
        if stored.is_narrow or stored.mask:
            self.input = Buffer((len(stored.content),), "bool")
            self._restore(stored, weight.whole())
        self._buffers: dict[Constant, Buffer] = {Weight(0): weight}

    def buffer_for(self, constant: Constant) -> Buffer:
        if constant not in self._buffers:
            self._buffers[constant] = self._make(constant)
        return self._buffers[constant]

    def _make(self, constant: Constant) -> Buffer:
        match constant:
            case Panels(matrix, batch_rank, width):
                return self._panels(self._view(matrix), batch_rank, width)
            case WinogradFilter(filter, matrix):
                taps, size = self._view(filter), len(matrix)
                points = Buffer((size, size, *taps.shape[2:]), "float32").whole()
                stores = {points.permuted((2, 0, 1, 3)): load(points)}
                core = Transform(taps.permuted((2, 0, 1, 3)), matrix)
                stage = Stage((), next(iter(stores)).shape, core, stores)
                self.steps.append(
                    transform_step(stage, core, Binding(is_generic=True), self._lanes)
                )
                return points.buffer
        assert isinstance(constant, Strided)
        source = self._view(constant)
        copy = Buffer(source.shape, source.buffer.dtype)
        self._copy(source, copy.whole())
        return copy

    def _view(self, constant: Strided) -> View:
        axes = list(zip(constant.shape, constant.strides, strict=True))
        return View.of(self.buffer_for(constant.source), axes, constant.offset)

    def _panels(self, matrix: View, batch_rank: int, width: int) -> Buffer:
        *outer, (columns, stride) = matrix.axes
        batch, depth = outer[:batch_rank], outer[batch_rank:]
        shape = (n for n, _ in (*batch, (math.ceil(columns / width), 0), *depth, (width, 0)))
        panels = Buffer(tuple(shape), "float32")
        whole, rest = divmod(columns, width)
        for first, count, taken in ((0, whole, width), (whole, 1, rest)):
            if count and taken:
                axes = [*batch, (count, width * stride), *depth, (taken, stride)]
                part = [slice(None)] * len(axes)
                part[batch_rank], part[-1] = slice(first, first + count), slice(taken)
                source = matrix.with_axes(axes, first * width * stride)
                self._copy(source, panels.whole().sliced(*part))
        return panels

    def _copy(self, source: View, target: View) -> None:
        stage = Stage((), source.shape, None, {target: load(source)})
        self.steps.append(elementwise_step(stage, Binding(is_generic=True), self._lanes))

    def _restore(self, stored: Stored, weight: View) -> None:
        mask = self.input.whole()
        palette = mask._replace(offset=len(stored.mask))
        values = mask._replace(offset=len(stored.mask) + len(stored.palette))
        if stored.is_narrow:
            count, new = stored.values.size, Binding(is_generic=True)
            wide = Buffer((count,), "int32").whole() if stored.mask else weight
            picked = _operand(new, palette) if stored.palette else None
            narrow = _operand(new, values, stored.values.dtype.name)
            widening = WideningKernel(narrow, picked, _operand(new, wide))
            self.steps.append(Step(widening, new.arguments, math.ceil(count / self._lanes), 0))
            values = wide
        if stored.mask:
            new = Binding(is_generic=True)
            bits, kept, target = (_operand(new, view) for view in (mask, values, weight))
            unpruning = UnpruningKernel(bits, kept, target, new.size(stored.size))
            self.steps.append(Step(unpruning, new.arguments, 1, 0))


def _operand(binding: Binding, view: View, dtype: str = "int32") -> Operand:
    """Describe the memory from a view's start on, as values of `dtype`."""
    return binding.operand(view, 0, 1)._replace(dtype=dtype)
