"""Puts the tables that `--report FOLDER` wrote into the manual, and draws its chart anew."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks.report import MARKDOWN_TABLE, MEAN, PARTIAL, tables_in
from benchmarks.turns import ROOT

PAGE = ROOT / "docs" / "performance.md"
_MARKED = re.compile(rf"(<!-- table: (.*) -->\n\n){MARKDOWN_TABLE}")


def with_tables(page: str, results: str) -> str:
    """Update each table that follows `<!-- table: TITLE -->` from the results' of that title.

    A part of a table replaces only its own rows, and none if that would outdate a mean.
    """
    tables = tables_in(results)

    def updated(found: re.Match[str]) -> str:
        marker, title, old = found.groups()
        if title in tables:
            return marker + tables[title]
        if (part := tables.get(title + PARTIAL)) and f"| {MEAN}" not in old:
            return marker + "".join((_by_label(old) | _by_label(part)).values())
        print(f"Left as it was: {title}", file=sys.stderr)
        return found[0]

    return _MARKED.sub(updated, page)


def _by_label(table: str) -> dict[str, str]:
    """Split a table by its first column. A row with no label belongs to the one above."""
    groups = re.findall(r"(?m)^(\| ([^|]+) \|.*\n(?:\|  \|.*\n)*)", table)
    return {label: rows for rows, label in groups}


def main() -> None:
    from benchmarks import chart

    parser = argparse.ArgumentParser(prog="python -m benchmarks.manual", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    if not (report := parser.parse_args().folder / "results.md").is_file():
        sys.exit(f"{report} does not exist: `--report FOLDER` writes it")
    results = report.read_text(encoding="utf-8")
    page = with_tables(PAGE.read_text(encoding="utf-8"), results)
    PAGE.write_text(page, encoding="utf-8")
    tables = {title: table for _, title, table in _MARKED.findall(page)}
    chart.draw(tables, PAGE.with_name("speed.svg"))
    print(f"Left to do by hand: the README's figures, and the machine.\n{results.splitlines()[0]}")


if __name__ == "__main__":
    main()
