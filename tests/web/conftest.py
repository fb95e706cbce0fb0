import os

import pytest

from tapeflow.formats.web.node import node_command, node_judge
from tests.tfjs.browser import driven_browser
from tests.web.judge import Wasm
from tests.web.pages import SOFTWARE_GPU, WebGpu, serving


@pytest.fixture(scope="session", autouse=True)
def node():
    if (command := node_command()) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    return command


@pytest.fixture(scope="session")
def wasm(node, tmp_path_factory):
    with node_judge(node) as judge:
        yield Wasm(judge, tmp_path_factory)


@pytest.fixture(scope="session")
def browser():
    with driven_browser(*SOFTWARE_GPU) as browser:
        yield browser


@pytest.fixture(scope="session")
def webgpu(browser, tmp_path_factory):
    with serving(tmp_path_factory.getbasetemp()) as origin:
        yield WebGpu(browser, origin, tmp_path_factory)
