"""The figures in the manual's table of limits are those of the source."""

import pkgutil
import re
from pathlib import Path

import pytest

# By words from each row's first cell, the constants that its second cell gives, in order.
CONSTANTS = {
    "A JSON file": ["formats.files.limits:MOST_JSON_BYTES", "formats.files.limits:MOST_NESTING"],
    "A TensorFlow `.pb`": ["formats.tensorflow.reader:_MOST_BYTES"],
    "Nodes, layers": ["formats.files.limits:MOST_ITEMS"],
    "Axes of a weight": ["formats.files.limits:MOST_AXES"],
    "Decoded weights": ["formats.files.limits:MAX_WEIGHT_BYTES"],
    "A layer's output": ["formats.files.limits:MOST_VALUES_PER_SAMPLE"],
    "Saves that replace": ["formats.loading:_MOST_RESTARTS"],
    "holds open": ["core.write_turns:PATIENCE_SECONDS"],
    "A tensor that": ["core.size_limit:MOST_VALUES"],
    "Loop iterations": ["formats.files.limits:MAX_LOOP_ITERATIONS"],
    "nested functions": ["graphdef.call:MOST_NESTING", "graphdef.graph:_MOST_NESTED_LOOPS"],
    "inner layer": ["layers.holdings:_MOST_DEPTH"],
    "tensor list": ["graphdef.elements:_MOST_ELEMENTS"],
    "Ragged axes": ["graphdef.ops.ragged:_MOST_SPLITS"],
    "DynamicPartition": ["graphdef.ops.dynamic:_MOST_PARTS"],
    "Steps of `while_loop`": ["formats.export.stepping:MOST_WHILE_STEPS"],
    "One run in ONNX": ["formats.onnx.runtime:_MOST_SECONDS"],
    "Lengths of text": ["compiler.warm_up:_MOST_PLANS"],
    "Threads": ["backends.native.threads:_MOST_THREADS"],
    "widened weights": ["formats.web.linking:MOST_BYTES"],
    "Shapes in one conversion": ["formats.web.planning:MOST_PLANS"],
    "A page's threads": ["formats.web.linking:MOST_THREADS"],
    "keeps compiled": ["tasks.preview.compiled:_KEPT_SHAPES"],
    "on the GPU": ["backends.webgpu.device:_MOST_BOUND_BYTES"],
    "A period": [f"backends.webgpu.journal:_MOST_{x}" for x in ("CALLS", "HELD_BYTES", "WORK")],
    "Free buffers": ["backends.webgpu.pool:_ALWAYS_KEPT_BYTES"],
    "Waiting to connect": ["formats.files.download:TIMEOUT_SECONDS"],
    "Further tries": ["formats.files.download:RETRIES.status"],
    "Redirects": ["formats.files.download:RETRIES.redirect"],
    "Retry-After": ["formats.files.download:MOST_WAIT_SECONDS"],
    "Generated code": ["backends.native.codegen.cache:MOST_BYTES"],
    "eager calls keep": ["backends.native.recycling:MOST_BYTES"],
    "Downloads on disk": [
        "formats.files.download_cache:MOST_BYTES",
        "formats.files.download_cache:MOST_FILES",
    ],
    "kinds of call": ["compiler.warm_up:MOST_SIGNATURES"],
    "change in place": [f"core.edits:_MOST_{name}" for name in ("DEPTH", "ITEMS", "BYTES")],
    "get_weights": ["layers.weight_order:_MOST_SNAPSHOTS"],
    "A picture": ["data.picture_reader:MOST_PIXELS"],
    "A side": ["tasks.images.preprocessing:_LONGEST_SIDE"],
    "Columns": ["tasks.running.reports:_MOST_COLUMNS"],
    "An upload": ["tasks.preview.server:MOST_UPLOAD_BYTES"],
    "sends to a worker": ["tasks.running.cluster:_MOST_BYTES_SENT"],
    "die on one file": ["tasks.running.cluster:_MOST_DEATHS_PER_FILE"],
    "fail to start": ["tasks.running.cluster:_MOST_FAILED_STARTS"],
}
UNITS = {"": 1, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"


def figures_in(cell):
    lowered = str.maketrans(SUPERSCRIPTS, "0123456789")
    found = re.findall(f"([0-9][0-9,]*)([{SUPERSCRIPTS}]*)( [KMG]iB)?", cell)
    return [
        int(digits.replace(",", "")) ** int(power.translate(lowered) or 1) * UNITS[unit]
        for digits, power, unit in found
    ]


@pytest.fixture(scope="module")
def stated():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.splitlines() if line.startswith("|")]
    return {what: figures for _, what, limit, *_ in rows if (figures := figures_in(limit))}


@pytest.mark.parametrize("words", CONSTANTS)
def test_a_row_gives_the_constants_values(words, stated):
    values = [pkgutil.resolve_name(f"tapeflow.{name}") for name in CONSTANTS[words]]
    assert [figures for what, figures in stated.items() if words in what] == [values]


def test_every_figure_is_held_to_a_constant(stated):
    assert [what for what in stated if not any(words in what for words in CONSTANTS)] == []
