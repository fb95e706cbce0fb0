"""Headless Chromium, driven from Python through browser.mjs."""

import json
import os
import shutil
from contextlib import contextmanager
from subprocess import PIPE, Popen

import pytest

from tests.tfjs.judge import HERE, require_tfjs

TFJS_BUNDLE = HERE / "node_modules/@tensorflow/tfjs/dist/tf.min.js"
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    # The page needs no host by name, and so the browser's own services reach none.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium's sandbox does not start as root.
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]


@contextmanager
def driven_browser(*flags):
    """Give a function that takes one of browser.mjs's actions and its arguments."""
    require_tfjs()
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        _lacking("Chromium is not on the PATH")
    if not (HERE / "node_modules/playwright-core").is_dir():
        _lacking("playwright-core is not installed; `make test` does that with npm")
    command = ["node", HERE / "browser.mjs", chromium, *CHROMIUM_FLAGS, *flags]
    with Popen(command, stdin=PIPE, stdout=PIPE, encoding="utf-8") as node:

        def act(*request):
            print(json.dumps(request, default=str), file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            assert "result" in reply, reply
            return reply["result"]

        yield act


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
