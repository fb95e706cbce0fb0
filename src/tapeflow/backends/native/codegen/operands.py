"""How a kernel finds its tensors.

Every kernel computes a table of rows by columns, with SIMD lanes across the columns. Some sum over
a further set of axes, the depth. An operand says where it keeps each of those elements.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Counter, Pointer
from tapeflow.backends.native.codegen.values import Index, Int, Vector
from tapeflow.compiler.fusion.views import POSITION


class Runtime(NamedTuple):
    """A size that is left out of the code, and read from this word of the call's arguments."""

    word: int


Size: TypeAlias = int | Runtime
# Axes as (extent, stride), outermost first, that one flat row number runs through.
Layout: TypeAlias = tuple[tuple[Size, Size], ...]


class Operand(NamedTuple):
    """Its address is `bases[words[word]] + words[word + 1]`. Strides count elements."""

    word: int
    dtype: str
    rows: Layout
    column: Size
    depth: tuple[Size, ...] = ()


class Columns(NamedTuple):
    """The columns, cut into blocks so that one long row can be shared among threads."""

    total: Size
    block: int


class Arguments:
    """A kernel's sizes and addresses, each loaded once."""

    def __init__(self, k: Builder) -> None:
        self.k = k
        self._words: dict[int, Index] = {}
        self._pointers: dict[int, Pointer] = {}

    def size(self, size: Size) -> Int:
        return size if isinstance(size, int) else self._word(size.word)

    def pointer(self, operand: Operand) -> Pointer:
        k = self.k
        if operand.dtype == POSITION:
            return Counter(k, "", "int32", position=self._word(operand.word + 1))
        if operand.word not in self._pointers:
            slot, offset = self._word(operand.word), self._word(operand.word + 1)
            with k.prologue():
                entry = k.emit(f"getelementptr ptr, ptr %bases, {k.index_type} {slot}")
                base = k.emit(f"load ptr, ptr {entry}")
                address = k.emit(f"getelementptr i8, ptr {base}, {k.index_type} {offset}")
            self._pointers[operand.word] = Pointer(k, address, operand.dtype)
        return self._pointers[operand.word]

    def at_row(self, operand: Operand, row: Int) -> Pointer:
        offset: Int = 0
        for extent, stride in reversed(operand.rows[1:]):
            offset += row % self.size(extent) * self.size(stride)
            row //= self.size(extent)
        if operand.rows:
            offset += row * self.size(operand.rows[0][1])
        return self.pointer(operand) + offset

    def row_step(self, operand: Operand) -> Int:
        """Return the distance from one row to the next, within the innermost axis."""
        return self.size(operand.rows[-1][1]) if operand.rows else 0

    def at_depth(self, operand: Operand, start: Pointer, indices: Sequence[Int]) -> Pointer:
        for index, stride in zip(indices, operand.depth, strict=False):
            start += index * self.size(stride)
        return start

    def load(self, operand: Operand, row: Pointer, column: Int, mask: Vector | None) -> Vector:
        stride = self.size(operand.column)
        return (row + column * stride).load(stride, mask)

    def nest(self, extents: Sequence[Size], *, unroll: int = 1) -> Iterator[tuple[Int, ...]]:
        """Loop over all indices of `extents`. A short innermost loop is written out."""
        if not extents:
            yield ()
            return
        rounds = unroll if len(extents) == 1 else 1
        for index in self.k.loop(0, self.size(extents[0]), unroll=rounds):
            for inner in self.nest(extents[1:], unroll=unroll):
                yield (index, *inner)

    def blocks(self, columns: Columns) -> Int:
        return (self.size(columns.total) + columns.block - 1) // columns.block

    def block_vectors(
        self, columns: Columns, block: Int, abreast: int = 1
    ) -> Iterator[tuple[Int, Vector | None]]:
        """Cover one block of columns with vectors."""
        count, start = self.size(columns.total), block * columns.block
        if isinstance(count, int) and count <= columns.block:
            return self.k.vectors(0, count, abreast=abreast)
        if isinstance(count, int) and count % columns.block == 0:
            length: Int = columns.block
        else:
            length = self.k.minimum(count - start, columns.block)
        is_whole = isinstance(count, int) and count % self.k.lanes == 0
        return self.k.vectors(start, length, is_whole=is_whole, abreast=abreast)

    def _word(self, word: int) -> Index:
        if word not in self._words:
            with self.k.prologue():
                self._words[word] = self.k.load_word(self.k.address_of("%words"), word)
        return self._words[word]
