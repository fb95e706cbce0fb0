// Runs one published model on TensorFlow.js's wasm backend, and answers as ../worker.py does.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

import * as tf from "@tensorflow/tfjs";
import "@tensorflow/tfjs-backend-wasm";

// V8 optimises wasm only once it has run for a while.
const WARM_UP_SECONDS = 1;
const ARRAYS = { float32: Float32Array, int32: Int32Array };

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const readBytes = (path) => new Uint8Array(readFileSync(path)).buffer;
const answer = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

async function load(path) {
  const json = readJson(path);
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async (manifest) => [
    tf.io.getWeightSpecs(manifest),
    manifest.flatMap((group) => group.paths.map((name) => readBytes(join(dirname(path), name)))),
  ]);
  const handler = tf.io.fromMemory(artifacts);
  return json.modelTopology.node ? tf.loadGraphModel(handler) : tf.loadLayersModel(handler);
}

// TF.js frees tensors that a loop's list still needs, so they are freed after the call instead.
async function executeLoops(model, inputs) {
  const { dispose } = tf.Tensor.prototype;
  const finished = [];
  tf.Tensor.prototype.dispose = function () {
    finished.push(this);
  };
  const outputs = await model.executeAsync(inputs);
  tf.Tensor.prototype.dispose = dispose;
  tf.dispose(finished);
  return outputs;
}

// `predict` is the fastest way, but it refuses graphs whose shapes or loops depend on their data.
function fastestWay(model, inputs) {
  try {
    tf.dispose(model.predict(inputs));
    return (given) => model.predict(given);
  } catch (error) {
    if (!error.message.includes("executeAsync")) throw error;
    if (model.artifacts.modelTopology.library?.function) return (given) => executeLoops(model, given);
    return (given) => model.executeAsync(given);
  }
}

async function timeCalls(run, seconds) {
  const times = [];
  const end = performance.now() + seconds * 1000;
  do {
    const start = performance.now();
    await run();
    times.push((performance.now() - start) / 1000);
  } while (performance.now() < end);
  return times;
}

console.log = console.error;
tf.enableProdMode();
if (!(await tf.setBackend("wasm"))) throw new Error("the wasm backend did not start");

const request = readJson(process.argv[2]);
const model = await load(request.model);
const arrays = request.inputs.map(({ dtype, file }) => new ARRAYS[dtype](readBytes(file)));
const makeInputs = () => request.inputs.map(({ shape, dtype }, i) => tf.tensor(arrays[i], shape, dtype));
const predict = fastestWay(model, makeInputs());

async function run() {
  const inputs = makeInputs();
  const outputs = [await predict(inputs)].flat();
  const values = outputs.map((output) => output.dataSync());
  tf.dispose([inputs, outputs]);
  return values;
}

const encode = (values) => Buffer.from(Float32Array.from(values).buffer).toString("base64");
const results = [(await run()).map(encode)];
await timeCalls(run, WARM_UP_SECONDS);
answer({ name: `TF.js ${tf.version.tfjs} wasm`, results });
for await (const line of createInterface({ input: process.stdin })) {
  answer(await timeCalls(run, Number(line)));
}
