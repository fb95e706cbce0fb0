"""Headless Chromium, driven from Python through browser.mjs."""

import json
import os
import shutil
from contextlib import contextmanager
from subprocess import PIPE, Popen

import pytest

from tests.tfjs.judge import HERE, require_tfjs
from tests.tfjs.test_every_layer import CHROMIUM_FLAGS

TFJS_BUNDLE = HERE / "node_modules/@tensorflow/tfjs/dist/tf.min.js"


@contextmanager
def driven_browser():
    """Give a function that takes one of browser.mjs's actions and its arguments."""
    require_tfjs()
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        _lacking("Chromium is not on the PATH")
    if not (HERE / "node_modules/playwright-core").is_dir():
        _lacking("playwright-core is not installed; `make test` does that with npm")
    command = ["node", HERE / "browser.mjs", chromium, *CHROMIUM_FLAGS]
    with Popen(command, stdin=PIPE, stdout=PIPE, encoding="utf-8") as node:

        def act(*request):
            print(json.dumps(request, default=str), file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            assert "result" in reply, reply
            return reply["result"]

        yield act


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
