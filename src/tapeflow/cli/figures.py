"""Sizes, times and tables, as the commands that report on a model print them."""

from collections.abc import Sequence

from tapeflow.cli.terminal import plain


def byte_count(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def print_rows(rows: Sequence[Sequence[str]], sides: str) -> None:
    """Print columns that `sides` aligns, each with < or >. Nothing is cut to fit the screen."""
    texts = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = zip(row, sides, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
