"""Holding compiled code in Node to `cpu`, on both modules, with many calls in one bundle."""

import json
import subprocess
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import tapeflow as tf
from tapeflow.core import tree
from tapeflow.formats.export.refusal import ExportError
from tapeflow.formats.export.subject import InputSpec, Subject
from tapeflow.formats.web import planning
from tapeflow.formats.web.bundle import Interface, bundle_of, laid_out
from tapeflow.formats.web.folder import write_bundle
from tapeflow.formats.web.node import node_command
from tests.support import assert_close

PRELUDE = """
import assert from 'node:assert/strict';
import fs from 'node:fs';
const given = JSON.parse(fs.readFileSync(0));
const { load } = fs.existsSync('model.js') ? await import('./model.js') : {};
const tensor = (data, ...shape) => ({ data, shape: shape.length ? shape : [data.length] });
const plain = ({ data, shape }) => ({ data: [...data], shape });
const failure = (promise) => promise.then(() => 'no error', (error) => `${error}`);
"""


def in_node(folder, script, given=None):
    """Run an async function's body beside a model, and return its result. Node must then exit."""
    source = f"{PRELUDE}console.log(JSON.stringify(await (async () => {{{script}}})() ?? null));"
    done = subprocess.run(
        [*node_command(), "--input-type=module", "-e", source],
        input=json.dumps(given),
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Call(NamedTuple):
    name: str
    function: Callable
    inputs: Sequence
    tolerance: float = 2e-5

    def results(self, inputs):
        tree.flatten(self.function(*inputs), leaves := [])
        return leaves


def planned(calls):
    """Trace one function that makes all the calls."""

    def joined(*inputs):
        given = iter(inputs)
        return [call.results(islice(given, len(call.inputs))) for call in calls]

    inputs = [x for call in calls for x in call.inputs]
    specs = [InputSpec(f"x{i}", x.shape, x.dtype) for i, x in enumerate(inputs)]
    plan, outputs = planning.traced(Subject(joined, specs), [x.shape for x in inputs])
    return planning.optimized(plan), Interface([x.name for x in specs], outputs)


def bundled(calls):
    plan, interface = planned(calls)
    return bundle_of(laid_out([plan]), interface)


def lacks_code(call, allowed):
    """Whether the call is refused. That must be for a kernel in `allowed`."""
    plan, _ = planned([call])
    try:
        laid_out([plan])
    except ExportError as error:
        assert error.cause.split()[-1] in allowed, f"{call.name}: {error}"
        return True
    return False


class Wasm:
    OPTIONS = {"relaxedSimd": False, "threads": 1}, {"relaxedSimd": True, "threads": 2}
    bundled = staticmethod(bundled)

    def __init__(self, judge, folders):
        self.judge, self._folders = judge, folders

    def run(self, folder, *runs):
        """Return the results, or the error, for each list of inputs in turn."""
        return self.judge(folder, {}, runs)

    def check(self, calls):
        write_bundle(folder := self._folders.mktemp("calls"), self.bundled(calls))
        arrays = [x.numpy() for call in calls for x in call.inputs]
        tf.set_backend("cpu")
        expected = [call.results(call.inputs) for call in calls]
        tf.set_backend("native")
        faults = []
        for options in self.OPTIONS:
            # The second run finds what the first has left in memory.
            for results in self.judge(folder, options, [arrays, arrays]):
                assert not isinstance(results, str), results
                found = iter(results)
                for call, ys in zip(calls, expected, strict=True):
                    try:
                        own = list(islice(found, len(ys)))
                        assert_close(own, ys, rtol=call.tolerance, atol=call.tolerance)
                    except AssertionError as error:
                        faults.append(f"{call.name} with {options}: {error}")
        assert not faults, "\n".join(faults)
