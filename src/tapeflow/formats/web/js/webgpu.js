// WebGPU: shaders are compiled while the weights arrive, and a call of a plan is one submission.

const SHADERS = 'model-webgpu.bin';
// The batches of a run are read back together, as far as their inputs and results fit in this.
const MOST_BYTES_AT_ONCE = 2 ** 25;

// The device failed, and the model and its inputs are not to blame.
class GpuFault extends Error {}

async function requestAdapter() {
  const asked = globalThis.navigator?.gpu?.requestAdapter({ powerPreference: 'high-performance' });
  return asked?.catch(() => null);
}

function whyNoAdapter() {
  if (globalThis.navigator?.gpu) return 'WebGPU found no adapter';
  const isInsecure = globalThis.isSecureContext === false;
  return isInsecure ? 'WebGPU needs HTTPS or localhost' : 'there is no WebGPU here';
}

async function gpuMachine(adapter, [code, ...shards]) {
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info ?? {};
  const name = description || [vendor, architecture].join(' ').trim() || 'unnamed';
  const isSoftware =
    Boolean(isFallbackAdapter ?? adapter.isFallbackAdapter) ||
    /swiftshader|llvmpipe|basic render/i.test(name);
  const requiredLimits = { maxBufferSize: adapter.limits.maxBufferSize };
  const device = await adapter.requestDevice({ requiredLimits }).catch(asFault);
  const gpu = { device };
  try {
    const program = await programIn(await whole(SHADERS, code));
    await guarded(device, () => placeProgram(gpu, program, shards));
  } catch (error) {
    device.destroy();
    throw error;
  }
  if (isSoftware) {
    console.warn(`tapeflow: ${name} is a software adapter; load({ backend: 'wasm' }) is faster`);
  }
  return {
    facts: { backend: 'webgpu', threads: 1, relaxedSimd: false, adapter: { name, isSoftware } },
    run: (plan, ...rest) => runOnGpu(gpu, gpu.plans[manifest.plans.indexOf(plan)], ...rest),
    stop: () => device.destroy(),
  };
}

function programIn(bytes) {
  const packed = new Blob([bytes.subarray(0, -manifest.stamp.length / 2)]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream('deflate'))).json();
}

// A shader's names come as distances from the newest one, since that compresses well.
function withOwnNames(shader) {
  let newest = 0;
  return shader.replace(/\$(-?\d+)/g, (_, age) => {
    const number = newest - age;
    newest = Math.max(newest, number);
    return `v${number}`;
  });
}

function asFault(cause) {
  throw new GpuFault(`the GPU failed (${cause.message.trim()})`, { cause });
}

// WebGPU throws nothing for a full memory. It skips the work, and old results would be read.
async function guarded(device, work) {
  const kinds = ['validation', 'internal', 'out-of-memory'];
  kinds.forEach((kind) => device.pushErrorScope(kind));
  const done = work();
  await done.catch(() => {});
  const errors = kinds.map(() => device.popErrorScope());
  const [full, ...others] = await Promise.all(errors).catch(asFault);
  if (full) throw new GpuFault("the GPU's memory is full", { cause: full });
  others.filter(Boolean).forEach(asFault);
  return done;
}

async function placeProgram(gpu, program, shards) {
  const { device } = gpu;
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
  const compiling = program.shaders.map(withOwnNames).map((code) => {
    const compute = { module: device.createShaderModule({ code }), entryPoint: 'main' };
    return device.createComputePipelineAsync({ layout: 'auto', compute });
  });
  const compiled = Promise.all(compiling).catch(asFault);
  // Its failure is reported when its turn comes.
  compiled.catch(() => {});
  const usage = STORAGE | UNIFORM | COPY_SRC | COPY_DST;
  const buffers = program.buffers.map((size) => device.createBuffer({ size, usage }));
  const uniform = device.createBuffer({ size: program.words.length * 4, usage });
  device.queue.writeBuffer(uniform, 0, Int32Array.from(program.words));

  function upload(bytes, weight) {
    if (weight.buffer === null) return;
    device.queue.writeBuffer(buffers[weight.buffer], 0, widened(bytes, weight));
  }
  function* places() {
    for (const weight of program.weights) {
      const bytes = new Uint8Array(weight.bytes);
      yield bytes;
      upload(bytes, weight);
    }
  }
  for (const table of program.tables) upload(bytesOf(table.bytes), table);
  await readWeights(shards, places());

  const pipelines = await compiled;
  function bound([shader, numbers, grid, offset, size]) {
    const resources = numbers.map((number) => ({ buffer: buffers[number] }));
    if (size) resources.push({ buffer: uniform, offset, size });
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    const pipeline = pipelines[shader];
    const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
    return { pipeline, group, grid };
  }
  gpu.plans = program.plans.map((plan) => ({ ...plan, launches: plan.launches.map(bound) }));
  Object.assign(gpu, { buffers, stateDtypes: program.state });
  const setup = program.plans.flatMap((plan) => plan.setup.map(bound));
  if (setup.length) device.queue.submit([encoded(device, setup).finish()]);
}

function encoded(device, launches) {
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const { pipeline, group, grid } of launches) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    pass.dispatchWorkgroups(...grid);
  }
  pass.end();
  return encoder;
}

// The state stays here between runs, so that neither a wrong index nor a lost device changes it.
async function runOnGpu(gpu, plan, inputs, state) {
  const { calls, feed, collect, outputs } = callsFor(plan, inputs);
  const variables = state.map(({ buffer }, index) => new ARRAYS[gpu.stateDtypes[index]](buffer));
  const variableIn = (view, index, side) => {
    const [dtype, shape] = [gpu.stateDtypes[index], [variables[index].length]];
    return view({ dtype, shape, address: plan.state[index][side] });
  };
  const given = wordsIn((plan.given ??= new ArrayBuffer(plan.givenBytes)), 0);
  variables.forEach((values, index) => variableIn(given, index, 0).set(values));
  const atATime = Math.ceil(MOST_BYTES_AT_ONCE / (plan.givenBytes + plan.resultBytes));
  for (let first = 0; first < calls; first += atATime) {
    const count = Math.min(atATime, calls - first);
    const results = await resultsOf(gpu, plan, count, (call) => {
      feed(given, first + call);
      drawKeys(given, plan);
    });
    try {
      for (let call = 0; call < count; call++) {
        const view = wordsIn(results, call * plan.resultBytes);
        for (const { message, ...report } of plan.checks) checkIndices(view(report), message);
        collect(view, first + call);
        if (first + call < calls - 1) continue;
        variables.forEach((values, index) => values.set(variableIn(view, index, 1)));
      }
    } finally {
      gpu.readable.unmap();
    }
  }
  return outputs;
}

// A bool takes a word too.
function wordsIn(buffer, start) {
  return ({ dtype, address, shape }) =>
    new (dtype === 'float32' ? Float32Array : Int32Array)(buffer, start + address, sizeOf(shape));
}

// Submit some calls, each once `prepare` has filled `plan.given`. Return their results, mapped.
async function resultsOf(gpu, plan, count, prepare) {
  const { device, buffers } = gpu;
  const size = count * plan.resultBytes;
  let mapping;
  await guarded(device, async () => {
    if (!(gpu.readable?.size >= size)) {
      gpu.readable?.destroy();
      const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
      gpu.readable = device.createBuffer({ size, usage });
    }
    for (let call = 0; call < count; call++) {
      prepare(call);
      for (const [number, address, bytes] of plan.uploads) {
        device.queue.writeBuffer(buffers[number], 0, plan.given, address, bytes);
      }
      const [encoder, start] = [encoded(device, plan.launches), call * plan.resultBytes];
      for (const [number, address, bytes] of plan.downloads) {
        encoder.copyBufferToBuffer(buffers[number], 0, gpu.readable, start + address, bytes);
      }
      device.queue.submit([encoder.finish()]);
    }
    mapping = gpu.readable.mapAsync(GPUMapMode.READ, 0, size);
    mapping.catch(() => {});
  });
  return mapping.then(() => gpu.readable.getMappedRange(0, size)).catch(asFault);
}
