// One runtime's way to load and run a model, in a page. Each `open` gives a function from the
// inputs' arrays to the outputs'.
import { counting } from "./counting.mjs";

const ARRAYS = { float32: Float32Array, int32: Int32Array };

const script = (src) =>
  new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror })));

const RUNTIMES = {
  async tapeflow({ model: address, threads }, inputs) {
    const model = await (await import(address)).load({ threads });
    const given = Object.fromEntries(model.inputs.map(({ name }, index) => [name, inputs[index]]));
    return async () => {
      const results = await model.run(given);
      return model.outputs.map(({ name }) => results[name].data);
    };
  },

  async tfjs({ model: address, threads, backend = "wasm", isLayers }, inputs) {
    const folder = "/node_modules/@tensorflow/";
    const packages = ["converter", `backend-${backend}`, ...(isLayers ? ["layers"] : [])];
    await script(`${folder}tfjs-core/dist/tf-core.min.js`);
    await Promise.all(packages.map((name) => script(`${folder}tfjs-${name}/dist/tf-${name}.min.js`)));
    tf.enableProdMode();
    if (backend === "wasm") {
      tf.env().set("WASM_HAS_MULTITHREAD_SUPPORT", threads > 1);
      tf.wasm.setWasmPaths(`${folder}tfjs-backend-wasm/dist/`);
    }
    if (!(await tf.setBackend(backend))) throw new Error(`TF.js has no backend ${backend} here`);
    const model = await (isLayers ? tf.loadLayersModel : tf.loadGraphModel)(address);
    let method = isLayers ? "predict" : "execute";
    return async () => {
      const given = inputs.map(({ data, shape }) => tf.tensor(data, shape));
      let outputs;
      try {
        outputs = await model[method](given);
      } catch (error) {
        if (!error.message.includes("executeAsync")) throw error;
        outputs = await model[(method = "executeAsync")](given);
      }
      const results = [outputs].flat();
      const values = backend === "wasm" ? results.map((y) => y.dataSync()) : await Promise.all(results.map((y) => y.data()));
      tf.dispose([given, outputs]);
      return values;
    };
  },

  async onnxruntime({ model: address, threads }, inputs) {
    const ort = await import("/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create(address, { graphOptimizationLevel: "all" });
    const feeds = session.inputMetadata.map(({ name, type }, index) => {
      const { data, shape } = inputs[index];
      return [name, new ort.Tensor(type === "int64" ? BigInt64Array.from(data, BigInt) : data, shape)];
    });
    return async () => {
      const results = await session.run(Object.fromEntries(feeds));
      return session.outputNames.map((name) => results[name].data);
    };
  },

  async litert({ model: address, threads }, inputs) {
    const litert = await import("/node_modules/@litertjs/core/dist/index.js");
    await litert.loadLiteRt("/node_modules/@litertjs/core/wasm/", { threads: threads > 1 });
    const model = await litert.loadAndCompile(address, { accelerator: "wasm", cpuOptions: { numThreads: threads } });
    return async () => {
      const given = inputs.map(({ data, shape }) => new litert.Tensor(data, shape));
      const outputs = await model.run(given);
      const values = outputs.map((output) => output.toTypedArray());
      for (const tensor of [...given, ...outputs]) tensor.delete();
      return values;
    };
  },
};

let run, counts;

// Returns the seconds from the runtime's import to its first answer.
export async function start(request) {
  const read = async ({ file, dtype, shape }) => ({ shape, data: new ARRAYS[dtype](await (await fetch(file)).arrayBuffer()) });
  const inputs = await Promise.all(request.inputs.map(read));
  if (request.backend === "webgpu") counts = counting(request.isDry);
  const began = performance.now();
  run = await RUNTIMES[request.runtime](request, inputs);
  await run();
  return (performance.now() - began) / 1000;
}

export async function results() {
  return (await run()).map((values) => new Uint8Array(Float32Array.from(values, Number).buffer).toBase64());
}

export async function timeCalls(seconds) {
  const times = [];
  const end = performance.now() + seconds * 1000;
  do {
    const began = performance.now();
    await run();
    times.push((performance.now() - began) / 1000);
  } while (performance.now() < end);
  return times;
}

// Returns what one more call asks of WebGPU.
export async function countCall() {
  for (const name in counts) counts[name] = 0;
  await run();
  return counts;
}
