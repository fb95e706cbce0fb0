"""Results, as tables for the terminal and for Markdown."""

from typing import NamedTuple

import rich.table
from rich.console import Console


class Bar(NamedTuple):
    """A row of the chart: a peer's time over tapeflow's."""

    label: str
    ratio: float
    goal: float
    agrees: bool = True


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def show(self) -> None:
        table = rich.table.Table(*self.header, title=self.title)
        for row in self.rows:
            table.add_row(*row)
        console = Console(markup=False)
        console.width = console.width if console.is_terminal else 160
        console.print(table)

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def figure(value: float) -> str:
    """Write three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def milliseconds(seconds: float) -> str:
    return figure(seconds * 1000)


def verdict(is_met: bool) -> str:
    return "yes" if is_met else "no"
