"""The kernel that runs a chain of other kernels band by band, through windows that stay in cache.

A window holds the part of a buffer that one band needs. When a thread goes on to the next band, it
slides each window along, so what two bands share is not computed twice.
"""

from dataclasses import dataclass
from enum import IntEnum

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import Index, Int

# The memory that each worker keeps for windows.
WINDOW_BYTES = 1 << 20
# Kernels in a chain find their buffers in a table of this size.
MOST_BUFFERS = 256


class BandWord(IntEnum):
    """These words are followed by four lists.

    - For each buffer that is not a window, a base and an offset. The first is a workspace for the
      windows, which a thread uses if it has none of its own.
    - For each window, its place in that workspace.
    - For each band, the first and last byte of each window, then the range of each kernel's tasks,
      then the first byte of each window that is still read after the band before.
    - For each kernel, its length in words, its function and its arguments.
    """

    BUFFERS = 0
    WINDOWS = 1
    KERNELS = 2
    BANDS = 3
    LISTS = 4


@dataclass(frozen=True)
class BandsKernel:
    """A task is one band."""

    def emit(self, k: Builder) -> None:
        words, bases = k.address_of("%words"), k.address_of("%bases")
        buffers, windows, kernels, bands = (
            k.load_word(words, word) for word in range(BandWord.LISTS)
        )
        slots = k.scratch_words(MOST_BUFFERS)
        for slot in k.loop(0, buffers):
            base, offset = (k.load_word(words, BandWord.LISTS + slot * 2 + i) for i in range(2))
            k.store_word(slots, slot, k.load_word(bases, base) + offset)
        workspace = k.select(k.test(k.workspace, "==", 0), k.load_word(slots, 0), k.workspace)
        places = words + (buffers * 2 + BandWord.LISTS) * k.word_bytes
        band_bytes = (windows * 3 + kernels * 2) * k.word_bytes
        first_band = places + windows * k.word_bytes
        for band in k.loop(k.begin, k.end):
            ranges = first_band + band * band_bytes
            goes_on = k.emit(f"or i1 {k.test(band, '>', k.begin)}, {k.test(band, '==', k.reached)}")

            def reached(pair: Int, ranges: Index = ranges, goes_on: str = goes_on) -> Index:
                end = k.index_variable(0)
                with k.when(goes_on):
                    end.value = k.load_word(ranges - band_bytes, pair * 2 + 1)
                return end.value

            for window in k.loop(0, windows):
                place, start = (
                    workspace + k.load_word(places, window),
                    k.load_word(ranges, window * 2),
                )
                first_kept = k.load_word(ranges, (windows + kernels) * 2 + window)
                kept = reached(window) - first_kept
                with k.when(k.test(kept, ">", 0)):
                    distance = start - k.load_word(ranges - band_bytes, window * 2)
                    _slide(k, place + first_kept - start, distance, kept)
                k.store_word(slots, buffers + window, place - start)
            cursor = k.index_variable(first_band + bands * band_bytes)
            for kernel in k.loop(0, kernels):
                call, pair = cursor.value, windows + kernel
                cursor.value = call + k.load_word(call, 0) * k.word_bytes
                begin, done = k.load_word(ranges, pair * 2), reached(pair)
                begin = k.select(k.test(begin, "<", done), done, begin)
                end = k.load_word(ranges, pair * 2 + 1)
                with k.when(k.test(begin, "<", end)):
                    k.call_code(k.load_word(call, 1), call + 2 * k.word_bytes, slots, begin, end)


def _slide(k: Builder, place: Index, distance: Index, size: Index) -> None:
    """Move `size` bytes down to `place`. All three numbers are whole cache lines."""
    target = Pointer(k, k.pointer_to(place), "int32")
    source = target + distance // 4
    with k.when(k.test(distance, "!=", 0)):
        if k.target.is_wasm:
            # One instruction, which the browser carries out with the CPU's widest vectors.
            places = f"ptr {target.name}", f"ptr {source.name}"
            k.call("void", "llvm.memmove.p0.p0.i32", *places, f"i32 {size}", "i1 false")
        else:
            for position in k.loop(0, size // 4, k.lanes):
                (target + position).store((source + position).load())
