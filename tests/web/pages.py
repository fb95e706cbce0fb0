"""Serving compiled models to Chromium, and running them there on WebGPU."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tapeflow.formats.web.bundle import bundle_of, laid_out
from tapeflow.formats.web.node import _decoded, _encoded
from tests.web.judge import Wasm, planned

SOFTWARE_GPU = (
    *("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"),
    # Half of SwiftShader's time to compile goes on zeroing shared memory, which no shader needs.
    "--enable-dawn-features=disable_workgroup_init",
)
PRELUDE = """
const { load } = await import('./model.js');
const tensor = (data, ...shape) => ({ data, shape: shape.length ? shape : [data.length] });
const failure = (promise) => promise.then(() => 'no error', (error) => `${error}`);
const warnings = [];
console.warn = (line) => warnings.push(line);
"""
COMPILER = """async (shaders) => {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const found = shaders.map(async (code) => {
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    return messages.map(({ message, offset }) => `${message}: ${code.substr(offset, 80)}`);
  });
  return (await Promise.all(found)).flat();
}"""
JUDGE = """
const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const bytesOf = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const textOf = ({ buffer }) =>
  btoa(Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join(''));
const model = await load(given.options);
const answers = given.runs.map(async (inputs) => {
  const named = inputs.map(({ data, shape, dtype }, index) =>
    [model.inputs[index].name, { data: new ARRAYS[dtype](bytesOf(data).buffer), shape }]);
  const results = await model.run(Object.fromEntries(named));
  return model.outputs.map(({ name, dtype }) => {
    if (!(results[name].data instanceof ARRAYS[dtype])) throw new Error(`${name} is no ${dtype}`);
    return { ...results[name], data: textOf(results[name].data), dtype };
  });
});
model.dispose();
return Promise.all(answers.map((answer) => answer.catch((error) => error.message)));
"""


class Handler(SimpleHTTPRequestHandler):
    """A page whose address ends in "?isolated" is cross-origin isolated."""

    def end_headers(self):
        self.send_header("Content-Security-Policy", "script-src 127.0.0.1:* 'wasm-unsafe-eval'")
        self.send_header("Access-Control-Allow-Origin", "*")
        if self.path != "/":
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class WebGpu(Wasm):
    """`origin` serves all the tests' folders."""

    OPTIONS = ({"backend": "webgpu"},)

    def __init__(self, browser, origin, folders):
        super().__init__(self._judge, folders)
        self._browser, self._origin = browser, origin

    def in_page(self, folder, script, given=None):
        """Run an async function's body in a new page beside a model, and return its result."""
        route = folder.relative_to(self._folders.getbasetemp()).as_posix()
        self._browser("open", f"{self._origin}/{route}/", 800)
        source = f"(async (given) => {{{PRELUDE}{script}}})({json.dumps(given)})"
        result = self._browser("evaluate", source.replace("./model.js", f"/{route}/model.js"))
        assert self._browser("faults") == []
        return result

    def complaints(self, shaders):
        """Return the errors and warnings of Chromium's own compiler, which takes little time."""
        self._browser("open", self._origin, 800)
        return self._browser("evaluate", f"({COMPILER})({json.dumps(shaders)})")

    def _judge(self, folder, options, runs):
        """All the runs are begun at once."""
        request = {
            "options": self.OPTIONS[0] | options,
            "runs": [[*map(_encoded, x)] for x in runs],
        }
        answers = self.in_page(folder, JUDGE, request)
        return [x if isinstance(x, str) else list(map(_decoded, x)) for x in answers]

    def bundled(self, calls):
        """Its WebAssembly has no kernels, which would take long to compile."""
        plan, interface = planned(calls)
        layout = laid_out([plan], "webgpu")
        return bundle_of(layout._replace(linked=layout.linked._replace(kernels=[])), interface)
