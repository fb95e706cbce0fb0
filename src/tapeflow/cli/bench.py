"""`tapeflow bench`: how fast a model runs here, and where its time goes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tapeflow.cli import terminal
from tapeflow.cli.figures import milliseconds, print_rows
from tapeflow.cli.image_options import SizeOption
from tapeflow.cli.sample_options import ShapeOption, sizing_from

if TYPE_CHECKING:
    from tapeflow.tasks.benchmark import Benchmark, Work

_MOST_ROWS = 12
_MOST_FUSED = 5
_MARKS = {"compiled": "", "eager": " [eager]", "numpy": " [NumPy]"}


def bench(
    model: terminal.ModelArgument,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Samples in each call. By default 1, if it is free.")
    ] = None,
    size: SizeOption = None,
    shape: ShapeOption = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default, one for each usable CPU.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="How long to time steady calls.")
    ] = 2.0,
    as_json: terminal.JsonOption = False,
) -> None:
    """Time a model on random inputs, and show where the time goes."""
    from tapeflow.backends.native.threads import set_num_threads
    from tapeflow.tasks.benchmark import benchmark

    sizing = sizing_from(batch_size, size, shape)
    if threads is not None:
        set_num_threads(threads)
    with terminal.progress("Timing", 100) as advance:
        found = benchmark(model, sizing, seconds, advance)
    for line in found.assumed:
        terminal.note(line)
    if as_json:
        profile = [work._asdict() for work in found.profile]
        terminal.print_json(
            found._asdict() | {"latency_ms": found.latency_ms._asdict(), "profile": profile}
        )
    else:
        _print_times(found)
        _print_profile(found.profile)


def _print_times(found: Benchmark) -> None:
    median, least, low, high = map(milliseconds, found.latency_ms)
    rate = found.samples_per_second
    rows = [
        ("Inputs", ", ".join(f"{name} {shape}" for name, shape in found.inputs.items())),
        ("Threads", str(found.threads)),
        ("Loading", milliseconds(found.load_ms)),
        ("First answer", milliseconds(found.first_answer_ms)),
        ("Compiling", f"{milliseconds(found.compile_ms)}, in the calls after the first"),
        ("Latency", f"{median}, the median of {found.calls:,} calls"),
        ("", f"80% of them took {low} to {high}, and the fastest {least}"),
        ("Throughput", f"{rate:,.{0 if rate >= 100 else 2}f} samples a second"),
    ]
    print_rows(rows, "<<")


def _print_profile(profile: list[Work]) -> None:
    def row(group: list[Work], name: str) -> tuple[str, ...]:
        share, ms = sum(work.share for work in group), sum(work.ms for work in group)
        return f"{share:.0%}", f"{ms:.3f}", str(sum(work.steps for work in group)), name

    rows = [row([work], _title(work)) for work in profile[:_MOST_ROWS]]
    if rest := profile[_MOST_ROWS:]:
        rows.append(row(rest, f"{len(rest)} more, which --json lists"))
    if fallbacks := [work for work in profile if work.runs == "numpy"]:
        rows.append(row(fallbacks, "All that falls back to NumPy"))
    print()
    print_rows([("Share", "ms", "Steps", "Work"), *rows, row(profile, "All kernels")], ">>><")


def _title(work: Work) -> str:
    fused = [*work.fused[:_MOST_FUSED], *["..."] * (len(work.fused) > _MOST_FUSED)]
    return work.name + _MARKS[work.runs] + (f" ({', '.join(fused)})" if fused else "")
