"""Results, as tables for the terminal and for Markdown."""

import re
from typing import NamedTuple

import rich.table
from rich.console import Console

# What the manual and the chart look for: in a title, in a label, and in any cell.
PARTIAL, MEAN, DISAGREES = ", in part", "Geometric mean", "(disagrees)"
MARKDOWN_TABLE = r"((?:\|.*\n)+)"


class Row(NamedTuple):
    cells: list[str]
    # For whoever works on speed, so it goes to the terminal and not into the manual.
    goal: str = ""


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[Row]

    def show(self) -> None:
        table = rich.table.Table(*self.header, title=self.title)
        if any(row.goal for row in self.rows):
            table.add_column("Goal")
        for cells, goal in self.rows:
            table.add_row(*cells, *filter(None, [goal]))
        console = Console(markup=False)
        console.width = console.width if console.is_terminal else 160
        console.print(table)

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *(row.cells for row in self.rows)]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables_in(results: str) -> dict[str, str]:
    """Return by title the tables that `Table.markdown` wrote."""
    return dict(re.findall(rf"(?m)^## (.*)\n\n{MARKDOWN_TABLE}", results))


def column(table: str, name: str) -> dict[str, str]:
    """Return a Markdown table's cells under that heading, by their rows' labels."""
    header, _, *rows = (list(map(str.strip, line.split("|")[1:-1])) for line in table.splitlines())
    return {row[0]: row[header.index(name)] for row in rows}


def figure(value: float) -> str:
    """Write three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def milliseconds(seconds: float) -> str:
    return figure(seconds * 1000)


def verdict(goal: str, is_met: bool) -> str:
    return f"{goal}: {'met' if is_met else 'MISSED'}"
