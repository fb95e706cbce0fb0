"""Draws each row's speed, in colours that suit a light page and a dark one."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import browser, runtimes, speed, zoo
from benchmarks.report import DISAGREES, PARTIAL, column

# By a table's title: its panel's, and the column that is drawn.
_PANELS = {
    speed.TITLE: (speed.TITLE, "Speed"),
    runtimes.TITLE: (runtimes.TITLE, "Speed"),
    zoo.TITLE: ("Against TF.js's wasm backend, one thread each", "Speed on one thread"),
    browser.SPEED_TITLE: ("In Chromium, against the fastest runtime, one thread each", "Speed"),
}
_GREY, _BLUE, _RED = "#7a7f87", "#3b8ed0", "#d9534f"
_TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
_ROW_INCHES = 0.24
_STYLE = {
    # Text stays text, which keeps the file small; the salt keeps its ids the same.
    "svg.fonttype": "none",
    "svg.hashsalt": "tapeflow",
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    **dict.fromkeys(["text.color", "xtick.color", "ytick.color", "axes.labelcolor"], _GREY),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}


class Bar(NamedTuple):
    label: str
    # A peer's time over tapeflow's.
    ratio: float
    agrees: bool


def draw(tables: dict[str, str], path: Path) -> None:
    """Draw a panel for each Markdown table of speeds, in the format of the path's suffix."""
    panels = {}
    for title, (heading, name) in _PANELS.items():
        table = tables.get(title) or tables.get(title + PARTIAL)
        if table and (bars := _bars(column(table, name))):
            panels[heading] = bars
    if panels:
        _draw_page(panels, path)


def _bars(speeds: dict[str, str]) -> list[Bar]:
    return [
        Bar(
            label.removesuffix(DISAGREES).strip().replace("`", ""),
            float(text[:-1]),
            DISAGREES not in label,
        )
        for label, text in speeds.items()
        if text
    ]


def _draw_page(panels: dict[str, list[Bar]], path: Path) -> None:
    values = [bar.ratio for bars in panels.values() for bar in bars]
    heights = [len(bars) for bars in panels.values()]
    with matplotlib.rc_context(_STYLE):
        inches = _ROW_INCHES * sum(heights) + 0.55 * len(panels) + 0.5
        page = Figure((8.5, inches), layout="constrained")
        grid = page.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        legend = {}
        for axes, (title, bars) in zip(grid, panels.items(), strict=True):
            _draw_panel(axes, title, bars)
            axes.set_xlim(min(*values, 1) / 1.25, max(*values, 1) * 1.05)
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
        grid[-1].set_xlabel("The peer's time over tapeflow's")
        page.legend(legend.values(), legend, loc="outside lower right", ncols=5, frameon=False)
        page.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _draw_panel(axes: Axes, title: str, bars: list[Bar]) -> None:
    axes.set_xscale("log")
    for row, bar in enumerate(bars):
        colour, outcome = _outcome(bar)
        axes.barh(row, bar.ratio - 1, 0.6, left=1, color=colour, label=outcome)
        text = f"{bar.ratio:.{2 if bar.ratio < 3 else 1}f}×"
        axes.text(1.1, row, text, ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color=_GREY, linewidth=1)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color=_GREY, alpha=0.25)
    axes.set_axisbelow(True)


def _outcome(bar: Bar) -> tuple[str, str]:
    if not bar.agrees:
        return _GREY, "outputs disagree"
    return (_RED, "peer is faster") if bar.ratio < 1 else (_BLUE, "tapeflow is faster")
