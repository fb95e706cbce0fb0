"""The kernel for elementwise work whose tensors disagree on the axis that is contiguous.

That is a transpose, a slice in steps, or an image with too few channels to fill a vector. A tile is
one vector along the columns by `width` places along a second axis, the operands' depth. Whole
vectors go to and from memory, and shuffles in registers stand in for gathers and scatters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector

# A "packed" tile lies within a few vectors of memory, and a "transposed" one is contiguous along
# its width.
Access = Literal["direct", "packed", "transposed", "gathered"]
# Up to this cost, the formula is written out for each place, and the tile stays in registers.
_LONGEST_UNROLLED = 64


def access_for(dtype: str, column: int, across: int, width: int, lanes: int) -> Access:
    """Choose how to reach a tile, from its strides along the columns and across them."""
    if column in (0, 1):
        return "direct"
    if dtype not in ("float32", "int32"):
        return "gathered"
    if abs(column) <= max(lanes // 2, 4) and abs(across) * (width - 1) <= lanes:
        return "packed"
    return "transposed" if across == 1 and width > 1 else "gathered"


@dataclass(frozen=True)
class ShufflingKernel:
    """A task is `run` tiles along the columns. The last of each axis overlaps its neighbour."""

    columns: int
    depth: int
    width: int
    run: int
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        tiles, strips = -(-self.columns // k.lanes), -(-self.depth // self.width)
        runs = -(-tiles // self.run)
        for task in k.loop(k.begin, k.end):
            place = k.minimum(task % strips * self.width, self.depth - self.width)
            first = task // strips % runs * self.run
            row = self.epilogue.at_row(args, task // (strips * runs))
            for tile in k.loop(first, k.minimum(first + self.run, tiles)):
                column = k.minimum(tile * k.lanes, self.columns - k.lanes)
                corners = {
                    x: args.at_depth(x, start, [place]) + column * args.size(x.column)
                    for x, start in row.items()
                }
                self._emit_tile(args, corners)

    def _emit_tile(self, args: Arguments, corners: dict[Operand, Pointer]) -> None:
        k, (formula, stores) = args.k, self.epilogue
        tiles = {x: _Tile(x, corner, self.width) for x, corner in corners.items()}
        for operand in formula.operands:
            tiles[operand].fetch()
        for place in k.loop(0, self.width, unroll=_LONGEST_UNROLLED // formula.cost):
            loaded = {x: tiles[x].load(place) for x in formula.operands}
            values = formula.evaluate(k, loaded.__getitem__)
            for operand, term in stores:
                tiles[operand].store(place, values[term])
        for operand, _ in stores:
            tiles[operand].flush()


class _Tile:
    """One operand's tile. One that needs shuffles passes through the stack, a vector per place."""

    def __init__(self, operand: Operand, corner: Pointer, width: int) -> None:
        k, column, (across,) = corner.k, operand.column, operand.depth
        assert isinstance(column, int)
        assert isinstance(across, int)
        self._k, self._corner, self._width = k, corner, width
        self._column, self._across = column, across
        self._access = access_for(operand.dtype, column, across, width, k.lanes)
        self._start, self._strides = corner, (column, across)
        if self._access in ("packed", "transposed"):
            self._start, self._strides = replace(k.scratch(width), dtype=corner.dtype), (1, k.lanes)

    def load(self, place: Int) -> Vector:
        return (self._start + place * self._strides[1]).load(self._strides[0])

    def store(self, place: Int, value: Vector) -> None:
        (self._start + place * self._strides[1]).store(value, self._strides[0])

    def fetch(self) -> None:
        """Bring the tile from memory to the stack."""
        lanes, vectors = self._k.lanes, []
        if self._access == "transposed":
            vectors = transposed([start.load(mask=mask) for start, mask in self._lines()])
        elif self._access == "packed":
            low, offsets = self._offsets()
            span = max(offsets) + 1
            memory = [
                (self._corner + (low + start)).load(mask=self._first(span - start))
                for start in range(0, span, lanes)
            ]
            starts = range(0, len(offsets), lanes)
            vectors = [_picked(memory, offsets[start : start + lanes]) for start in starts]
        for place, vector in enumerate(vectors[: self._width]):
            self.store(place, vector)

    def flush(self) -> None:
        """Bring the tile from the stack to memory."""
        if self._access not in ("packed", "transposed"):
            return
        lanes, vectors = self._k.lanes, [self.load(place) for place in range(self._width)]
        if self._access == "transposed":
            lines = transposed(vectors + vectors[:1] * (lanes - self._width))
            for (start, mask), line in zip(self._lines(), lines, strict=True):
                start.store(line, mask=mask)
            return
        low, offsets = self._offsets()
        sources = {offset: source for source, offset in enumerate(offsets)}
        for first in range(0, max(offsets) + 1, lanes):
            wanted = [sources.get(first + lane) for lane in range(lanes)]
            flags = [source is not None for source in wanted]
            if any(flags):
                (self._corner + (low + first)).store(
                    _picked(vectors, wanted), mask=_mask(self._k, flags)
                )

    def _lines(self) -> list[tuple[Pointer, Vector | None]]:
        mask = self._first(self._width)
        return [(self._corner + lane * self._column, mask) for lane in range(self._k.lanes)]

    def _offsets(self) -> tuple[int, list[int]]:
        """Return the tile's lowest offset, and each element's distance from there, by place."""
        places, lanes = range(self._width), range(self._k.lanes)
        offsets = [place * self._across + lane * self._column for place in places for lane in lanes]
        low = min(offsets)
        return low, [offset - low for offset in offsets]

    def _first(self, count: int) -> Vector | None:
        return None if count >= self._k.lanes else self._k.first_lanes(count)


def _mask(k: Builder, flags: Sequence[bool]) -> Vector | None:
    spelled = ", ".join(f"i1 {int(flag)}" for flag in flags)
    return None if all(flags) else Vector(k, f"<{spelled}>", "bool")


def _picked(vectors: Sequence[Vector], wanted: Sequence[int | None]) -> Vector:
    """Collect a vector from `vectors` laid end to end. A lane that wants nothing is arbitrary."""
    lanes = len(wanted)
    present = [index for index in wanted if index is not None]
    first, *others = sorted({index // lanes for index in present})
    places = [present[0] if index is None else index for index in wanted]
    result, order = vectors[first], [place % lanes for place in places]
    for number in others or [first]:
        order = [
            lanes + place % lanes if place // lanes == number else kept
            for place, kept in zip(places, order, strict=True)
        ]
        result, order = result.shuffled(vectors[number], order), list(range(lanes))
    return result


def transposed(vectors: Sequence[Vector]) -> list[Vector]:
    """Transpose a square, by swapping each bit of the vector's number with that of the lane's."""
    square, lanes = list(vectors), len(vectors)
    for bit in (1 << power for power in reversed(range(lanes.bit_length() - 1))):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lane + bit for lane in low]
        for number in (number for number in range(lanes) if not number & bit):
            a, b = square[number], square[number + bit]
            square[number], square[number + bit] = a.shuffled(b, low), a.shuffled(b, high)
    return square
