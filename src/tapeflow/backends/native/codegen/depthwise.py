"""The kernel for depthwise convolution, and for its gradient in the input.

out[y, x, c] = epilogue(sum over i, j of image[y, x * stride + j * dilation, i, c] * w[i, j, c])
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.formula import Epilogue
from tapeflow.backends.native.codegen.operands import Arguments, Columns, Operand, Size
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.tiles import Tile
from tapeflow.backends.native.codegen.values import Int, Vector


class Taps(NamedTuple):
    """The filter along one axis."""

    length: int
    stride: int
    dilation: int

    def readers(self, outputs: int) -> list[tuple[int, list[tuple[int, int]]]]:
        """Return each input that some neighbouring outputs read, with those outputs and taps."""
        found: dict[int, list[tuple[int, int]]] = {}
        for output in range(outputs):
            for tap in range(self.length):
                position = output * self.stride + tap * self.dilation
                found.setdefault(position, []).append((output, tap))
        return sorted(found.items())


@dataclass(frozen=True)
class DepthwiseKernel:
    """A task is `tile_rows` by `tile_pixels` neighbouring outputs, for one block of channels.

    The depth axes of `image` are one input row and one pixel; those of `weights` are the taps.
    """

    image: Operand
    weights: Operand
    height: Size
    width: Size
    channels: Columns
    down: Taps
    across: Taps
    tile_rows: int
    tile_pixels: int
    epilogue: Epilogue

    def emit(self, k: Builder) -> None:
        args = Arguments(k)
        height, width = args.size(self.height), args.size(self.width)
        blocks = args.blocks(self.channels)
        groups = (height + self.tile_rows - 1) // self.tile_rows
        tiles = (width + self.tile_pixels - 1) // self.tile_pixels
        for task in k.loop(k.begin, k.end):
            group, tile = task // blocks // tiles, task // blocks % tiles
            # As in a contraction, the last tile overlaps its neighbour.
            y = k.minimum(group % groups * self.tile_rows, height - self.tile_rows)
            x = k.minimum(tile * self.tile_pixels, width - self.tile_pixels)
            first_pixel = (group // groups * height + y) * width + x
            for channel, mask in args.block_vectors(self.channels, task % blocks):
                self._emit_tile(args, first_pixel, channel, mask)

    def _emit_tile(self, args: Arguments, first: Int, channel: Int, mask: Vector | None) -> None:
        def load(operand: Operand, start: Pointer, *position: Int) -> Vector:
            return args.load(operand, args.at_depth(operand, start, position), channel, mask)

        starts = [first + row * args.size(self.width) for row in range(self.tile_rows)]
        tiles = [Tile(args, n, self.tile_pixels, channel, [mask], lambda _: True) for n in starts]
        image, weights = args.at_row(self.image, first), args.pointer(self.weights)
        # Neighbouring outputs share inputs, so each input is loaded once for all that read it.
        for y, rows in self._input_rows(args.k):
            taps = range(self.across.length)
            factors = {row: [load(self.weights, weights, i, j) for j in taps] for row, i in rows}
            for x, pixels in self.across.readers(self.tile_pixels):
                value = load(self.image, image, y, x)
                for row, (pixel, tap) in product(factors, pixels):
                    tiles[row].add_product(pixel, 0, value, factors[row][tap])
        for tile in tiles:
            tile.finish(self.epilogue)

    def _input_rows(self, k: Builder) -> Iterable[tuple[Int, Sequence[tuple[int, Int]]]]:
        if self.tile_rows > 1:
            return self.down.readers(self.tile_rows)
        return ((tap * self.down.dilation, [(0, tap)]) for tap in k.loop(0, self.down.length))
