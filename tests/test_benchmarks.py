"""The parts of the benchmark that need no peer installed."""

import sys

import pytest

from benchmarks import arithmetic, turns, zoo
from benchmarks.peers import with_tapeflow
from benchmarks.report import Table, figure


@pytest.mark.parametrize(("name", "multiply_adds"), [("mobilenet", 3.0e8), ("resnet18", 1.81e9)])
def test_the_arithmetic_counted_is_that_of_the_net_which_runs(name, multiply_adds):
    counted = getattr(arithmetic, name)()
    assert counted == arithmetic.observed(getattr(with_tapeflow, name)(2))
    assert counted.flops == pytest.approx(2 * multiply_adds, rel=0.01)


def test_a_worker_reports_its_results_and_then_times_each_round():
    with turns.started([turns.python_job("tapeflow", "eager_chain", 1, calls=2)]) as workers:
        (times,) = turns.take_turns(workers, rounds=3, seconds=0)
    expected = with_tapeflow.eager_chain(1)().flatten().tolist()
    assert [output.tolist() for (output,) in workers[0].results] == [expected] * 2
    assert len(times) == 3


def test_a_worker_that_dies_is_named():
    job = turns.Job([sys.executable, "-c", "pass"], 1)
    with pytest.raises(SystemExit, match=r"no answer from .* -c pass"), turns.started([job]):
        pass


def test_a_missing_zoo_is_explained(tmp_path):
    assert "--zoo" in zoo.obstacle(tmp_path)


def test_a_table_becomes_markdown():
    table = Table("Times", ["a", "b", "c"], [list(map(figure, (0.25, 99.99, 1234.5)))])
    assert (
        table.markdown()
        == "## Times\n\n| a | b | c |\n| --- | --- | --- |\n| 0.250 | 100 | 1,234 |\n"
    )
