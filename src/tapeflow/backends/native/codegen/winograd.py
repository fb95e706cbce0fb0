"""The transforms on either side of a Winograd convolution's matrix products.

Each computes `matrix @ patch @ matrix.T` for square patches, with lanes across the channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Int, Vector

Matrix: TypeAlias = tuple[tuple[float, ...], ...]
_Terms: TypeAlias = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class TransformKernel:
    """A task is one block of one patch's channels. The operands' depth is the patch's two axes."""

    source: Operand
    target: Operand
    channels: Columns
    matrix: Matrix

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        blocks = args.blocks(self.channels)
        for task in k.loop(k.begin, k.end):
            source, target = (args.at_row(o, task // blocks) for o in (self.source, self.target))
            for channel, mask in args.block_vectors(self.channels, task % blocks):
                results = _transformed(args, self.matrix, self.source, source, channel, mask)
                for position, value in results.items():
                    (args.at_depth(self.target, target, position) + channel).store(value, 1, mask)


@dataclass(frozen=True)
class TileOutputKernel:
    """Turns each tile's `products` into its pixels, and runs the epilogue on them.

    The transforms spread an infinity or NaN over a whole tile. Such a tile is computed again, as a
    plain convolution of its `patches` with `weights`.
    """

    products: Operand
    patches: Operand
    weights: Operand
    height: int
    width: int
    depth: int
    channels: Columns
    matrix: Matrix
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args, side, block = Arguments(k), len(self.matrix), self.channels.block
        down, across = -(-self.height // side), -(-self.width // side)
        blocks, pixels = args.blocks(self.channels), k.scratch(side * side * block // k.lanes)
        for task in k.loop(k.begin, k.end):
            tile, part = task // blocks, task % blocks
            held, products = pixels + (0 - part * block), args.at_row(self.products, tile)
            for channel, mask in args.block_vectors(self.channels, part):
                results = _transformed(args, self.matrix, self.products, products, channel, mask)
                for (y, x), value in results.items():
                    (held + channel + (y * side + x) * block).store(value)
                total = _total(list(results.values()))
                is_spoilt = (total - total).is_nan()
                with k.when(k.any_lane(is_spoilt if mask is None else is_spoilt & mask), rare=True):
                    self._convolve(args, tile, held + channel, channel, mask)
            top, left = tile // across % down * side, tile % across * side
            image_row = tile // (across * down) * self.height + top
            for row in k.loop(0, k.minimum(self.height - top, side)):
                first = self.epilogue.at_row(args, (image_row + row) * self.width + left)
                for column in k.loop(0, k.minimum(self.width - left, side)):
                    pointers = {o: at + column * args.row_step(o) for o, at in first.items()}
                    pixel = held + (row * side + column) * block
                    for channel, mask in args.block_vectors(self.channels, part):
                        self.epilogue.write(args, pointers, channel, mask, (pixel + channel).load())

    def _convolve(
        self, args: Arguments, tile: Int, pixels: Pointer, channel: Int, mask: Vector | None
    ) -> None:
        k, side = args.k, len(self.matrix)
        taps = len(self.matrix[0]) - side + 1
        patch, weights = args.at_row(self.patches, tile), args.pointer(self.weights)
        for y, x in args.nest((side, side)):
            total = k.variable(k.constant(0))
            for i, j, c in args.nest((taps, taps, self.depth)):
                value = args.at_depth(self.patches, patch, (y + i, x + j, c)).load(stride=0)
                row = args.at_depth(self.weights, weights, (i, j, c))
                weight = args.load(self.weights, row, channel, mask)
                total.value = value.multiply_add(weight, total.value)
            (pixels + (y * side + x) * self.channels.block).store(total.value)


def _transformed(
    args: Arguments,
    matrix: Matrix,
    operand: Operand,
    patch: Pointer,
    channel: Int,
    mask: Vector | None,
) -> dict[tuple[int, int], Vector]:
    def load(*position: int) -> Vector:
        return args.load(operand, args.at_depth(operand, patch, position), channel, mask)

    size = range(len(matrix[0]))
    rows = [_product(matrix, [load(y, x) for x in size]) for y in size]
    columns = [_product(matrix, column) for column in zip(*rows, strict=True)]
    return {(y, x): value for x, column in enumerate(columns) for y, value in enumerate(column)}


def _product(matrix: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """Return `matrix @ values`. Each row is a sum of groups, and rows share equal groups."""
    known: dict[_Terms, Vector] = {}

    def scaled_group(group: _Terms) -> tuple[Vector, float]:
        scale = group[-1][1]
        terms = tuple((index, factor / scale) for index, factor in group)
        if terms not in known:
            known[terms] = _weighted([(values[index], factor) for index, factor in terms])
        return known[terms], scale

    is_wide = len(matrix) < len(values)
    return [_weighted([scaled_group(g) for g in _groups(row, is_wide)]) for row in matrix]


def _groups(row: Sequence[float], is_wide: bool) -> list[_Terms]:
    """The points after 0 come in pairs of opposite sign.

    In a wide matrix a pair is two neighbouring columns. Otherwise it is two rows, which differ only
    in the sign of every other column.
    """
    groups: dict[int, _Terms] = {}
    for index, factor in enumerate(row):
        if factor:
            key = (index + 1) // 2 if is_wide else index % 2
            groups[key] = (*groups.get(key, ()), (index, factor))
    return list(groups.values())


def _weighted(terms: Sequence[tuple[Vector, float]]) -> Vector:
    (total, scale), *rest = sorted(terms, key=lambda term: term[1] != 1)
    total = total if scale == 1 else total * scale
    for value, factor in rest:
        total = value.multiply_add(factor, total)
    return total


def _total(values: Sequence[Vector]) -> Vector:
    half = len(values) // 2
    return _total(values[:half]) + _total(values[half:]) if half else values[0]
