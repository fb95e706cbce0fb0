import numpy as np
from rich.cells import cell_len

from tapeflow.cli.confusion import confusion_lines


def test_rows_are_true_classes():
    assert confusion_lines(["cat", "dog", "eel"], [[3, 1, 0], [0, 12, 0], [0, 0, 0]], 80) == [
        "true \\ predicted  cat  dog  eel  right",
        "cat                 3    1    .    3/4",
        "dog                 .   12    .  12/12",
        "eel                 .    .    .      -",
    ]


def test_long_and_odd_names_stay_aligned_and_distinct():
    labels = [f"{'a' * 30}{n}{'z' * 30}" for n in range(2)] + ["猫" * 30, "\x1b[2J\n[red]"]
    lines = confusion_lines(labels, np.eye(4, dtype=int).tolist(), 200)
    assert len(set(map(cell_len, lines))) == 1
    assert [line[:2] for line in lines[1:]] == ["0 ", "1 ", "2 ", "3 "]
    assert "\\x1b[2J\\n[red]" in lines[-1]


def test_many_classes_list_their_commonest_mistakes():
    counts = 5 * np.eye(100, dtype=int)
    counts[7, [1, 2, 3, 4, 5]] = [1, 4, 1, 3, 2]
    lines = confusion_lines([f"c{n}" for n in range(100)], counts.tolist(), 80)
    assert lines[8].endswith("5/16  2 c2 (4), 4 c4 (3), 5 c5 (2), others (2)")
    assert len(lines) == 101
    assert max(map(len, lines)) <= 80
