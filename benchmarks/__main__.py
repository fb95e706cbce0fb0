"""Times tapeflow beside its peers, each in its own process, after checking that they agree."""

import argparse
from pathlib import Path

import tapeflow as tf
from benchmarks import browser, chart, costs, gpu, machine, serving, speed, turns, zoo
from benchmarks.report import PARTIAL, Table, tables_in

_PARTS = [*speed.WORKLOADS, "zoo", "browser", "gpu", *serving.CHECKS, *costs.CHECKS]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=_PARTS, default=_PARTS, metavar="PART", help=", ".join(_PARTS))
    add("--skip", nargs="+", choices=_PARTS, default=[], metavar="PART", help="all but these")
    add("--threads", type=_count, default=tf.get_num_threads())
    add("--rounds", type=_count, help="by default 5 for a workload, and else 3")
    add("--models", nargs="+", metavar="NAME", help="only these of the zoo's published models")
    add("--zoo", type=Path, metavar="DIR", help="take the list of models from its index.json")
    add("--report", type=Path, metavar="DIR", help="write results.md and speed.svg there")
    options = parser.parse_args()
    options.only = set(options.only) - set(options.skip)
    return options


def main() -> None:
    options = _options()
    threads, tables = options.threads, []
    models = zoo.choose(options.models, options.zoo) if "zoo" in options.only else []
    if options.report:
        options.report.mkdir(parents=True, exist_ok=True)
    machine.pin(threads)
    limits = machine.measure_limits(threads)
    summary = (
        f"{machine.description()}; threads: {threads}. The multiply-add peak is "
        f"{limits.flops / 1e9:.0f} GFLOP/s, and the memory bandwidth {limits.bytes / 1e9:.0f} GB/s."
    )
    print(summary, flush=True)

    def record(finished: list[Table], is_whole: bool) -> None:
        for table in filter(lambda table: table.rows, finished):
            table.show()
            tables.append(table if is_whole else table._replace(title=table.title + PARTIAL))
        # After each part, so that a later failure loses nothing.
        if options.report:
            text = "\n".join([f"{summary}\n", *(table.markdown() for table in tables)])
            (options.report / "results.md").write_text(text, encoding="utf-8")
            chart.draw(tables_in(text), options.report / "speed.svg")

    if names := [name for name in speed.WORKLOADS if name in options.only]:
        finished = speed.measure(names, threads, options.rounds or 5, limits)
        record(finished, len(names) == len(speed.WORKLOADS))
    rounds, has_all_models = options.rounds or 3, not (options.models or options.zoo)
    if "zoo" in options.only and (obstacle := zoo.prepare(models)):
        print(f"The published models are skipped: {obstacle}")
    elif "zoo" in options.only:
        record(zoo.measure(models, threads, rounds, limits), has_all_models)
    turns.end_peers()
    if "browser" in options.only and (obstacle := browser.obstacle()):
        print(f"The browser is skipped: {obstacle}")
    elif "browser" in options.only:
        names = [name for name in browser.SUBJECTS if name in (options.models or [name])]
        record(browser.measure(names, rounds), not options.models)
    if "gpu" in options.only and (obstacle := gpu.obstacle()):
        print(f"The GPU is skipped: {obstacle}")
    elif "gpu" in options.only:
        if obstacle := browser.obstacle():
            print(f"The GPU's counts are skipped: {obstacle}")
        else:
            names = [name for name in gpu.SUBJECTS if name in (options.models or [name])]
            record([gpu.count(names)], not options.models)
        if card := gpu.card():
            record([gpu.time_cases(list(gpu.CASES), card, threads, options.rounds or 5)], True)
            turns.end_peers()
        else:
            print("The GPU's times are skipped: the only adapter is a software one")
    for part in (serving, costs):
        if checks := [check for name, check in part.CHECKS.items() if name in options.only]:
            table = costs.measure(part.TITLE, checks, threads, rounds)
            record([table], len(checks) == len(part.CHECKS))


if __name__ == "__main__":
    main()
