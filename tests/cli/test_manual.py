"""The commands in the manual run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from tapeflow.cli.main import app
from tapeflow.data.digits import load_digits

ROOT = Path(__file__).parents[2]


def commands_in(page):
    lines = re.findall(r"(?m)^tapeflow \w+ .*", (ROOT / page).read_text(encoding="utf-8"))
    assert lines
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_the_page_on_the_command_line_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = load_digits()
    for index in np.flatnonzero(labels < 3)[:45]:
        folder = Path("pictures", str(labels[index]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(images[index, ..., 0] * 255)).save(folder / f"{index}.png")
    for arguments in (["demo", "--epochs", "2"], *commands_in("docs/command-line.md")):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, (arguments, result.output)
    assert {"labels.csv", "my-model", "digits.onnx"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("arguments", commands_in("README.md"), ids=" ".join)
def test_the_readmes_commands_parse(arguments):
    name, *rest = arguments
    context = typer.main.get_command(app).commands[name].make_context(name, list(rest))
    assert rest[0] in context.params.values()
