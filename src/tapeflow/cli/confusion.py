"""A confusion table as lines of text that fit a terminal."""

from rich.cells import cell_len, set_cell_size

from tapeflow.cli.terminal import plain

_WIDEST_NAME = 24
_LISTED_MISTAKES = 3


def confusion_lines(labels: list[str], counts: list[list[int]], width: int) -> list[str]:
    """`counts` has a row for each true class, and a column for each predicted one.

    Columns are headed by name if that fits in `width`, or else by number. If even that is too wide,
    each row lists its commonest mistakes.
    """
    names = [_shortened(plain(label)) for label in labels]
    numbers = [str(index) for index in range(len(labels))]
    shares = [f"{row[i]}/{sum(row)}" if sum(row) else "-" for i, row in enumerate(counts)]
    numbered = [f"{n:>{len(numbers[-1])}} {name}" for n, name in zip(numbers, names, strict=True)]
    # Shortened names may be alike.
    layouts = [(names, names)] if len(set(names)) == len(names) else []
    for titles, headings in (*layouts, (numbered, numbers)):
        rows = [
            [title, *(str(count or ".") for count in row), share]
            for title, row, share in zip(titles, counts, shares, strict=True)
        ]
        lines = _aligned([["true \\ predicted", *headings, "right"], *rows])
        if cell_len(lines[0]) <= width:
            return lines
    lines = _aligned([["true", "right"], *map(list, zip(numbered, shares, strict=True))])
    mistakes = ["taken for", *(_mistakes(i, row, names) for i, row in enumerate(counts))]
    return [f"{line}  {text}".rstrip() for line, text in zip(lines, mistakes, strict=True)]


def _mistakes(actual: int, row: list[int], names: list[str]) -> str:
    wrong = [index for index, count in enumerate(row) if count and index != actual]
    wrong.sort(key=lambda index: -row[index])
    parts = [f"{index} {names[index]} ({row[index]})" for index in wrong[:_LISTED_MISTAKES]]
    if rest := sum(row[index] for index in wrong[_LISTED_MISTAKES:]):
        parts.append(f"others ({rest})")
    return ", ".join(parts)


def _shortened(name: str) -> str:
    """Keep both ends, since long names often differ only at one."""
    if cell_len(name) <= _WIDEST_NAME:
        return name
    half = (_WIDEST_NAME - 2) // 2
    return f"{set_cell_size(name, half)}..{set_cell_size(name[::-1], half)[::-1]}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for title, *cells in rows:
        padded = (" " * (w - cell_len(x)) + x for x, w in zip(cells, widths[1:], strict=True))
        lines.append("  ".join([set_cell_size(title, widths[0]), *padded]))
    return lines
