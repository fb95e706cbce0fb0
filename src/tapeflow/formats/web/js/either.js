// The entry of a model that has shaders: it chooses a backend, and replaces one that fails.

export async function load(options = {}) {
  checkOptions(options, 'backend');
  const { backend } = options;
  if (![undefined, 'webgpu', 'wasm'].includes(backend)) {
    throw new RangeError(`load: backend must be 'webgpu' or 'wasm', but is ${quoted(backend)}`);
  }
  const start = starterFor(options);
  let machine = await start('load', backend !== 'wasm');
  let queue = Promise.resolve();

  // A second fault may come from the run itself, as when a system ends work that takes too long.
  async function runAnyhow(...call) {
    for (let faults = 0; ; faults++) {
      machine ??= await start('run', faults < 2);
      Object.assign(model, machine.facts);
      try {
        return await machine.run(...call);
      } catch (error) {
        if (!(error instanceof GpuFault)) throw error;
        machine.stop();
        machine = undefined;
        if (faults) giveUpGpu('run', error, backend);
      }
    }
  }

  const model = modelOf({
    facts: machine.facts,
    // Runs take turns, and meanwhile the caller may change what it gave.
    run(plan, inputs, state) {
      const copies = inputs.map(({ data, shape }) => ({ data: data.slice(), shape: [...shape] }));
      const outputs = queue.then(() => runAnyhow(plan, copies, state));
      queue = outputs.then(() => {}, () => {});
      return outputs;
    },
    stop: () => queue.then(() => machine?.stop()),
  });
  return model;
}

// Return a function that starts a machine. What one has downloaded is kept for the next.
function starterFor(options) {
  const kept = new Map();
  let share = 0;
  const onProgress = (now) => now > share && options.onProgress?.((share = now));
  const again = (name) =>
    kept.get(name)?.arrayBuffer() ??
    whole(name, checkedChunks(name, open(name, options.files), () => {}));
  const optionsNow = () => ({ ...options, onProgress, files: kept.size ? again : options.files });

  // A browser may move a blob to disk.
  async function* keeping(name, chunks) {
    const parts = [];
    for await (const chunk of chunks) {
      parts.push(chunk);
      yield chunk;
    }
    kept.set(name, new Blob(parts));
  }

  async function onGpu(adapter) {
    const names = [SHADERS, ...manifest.shards];
    const files = openAll(SHADERS, optionsNow()).map((chunks, n) => keeping(names[n], chunks));
    return gpuMachine(adapter, files);
  }

  return async (caller, mayUseGpu) => {
    const adapter = mayUseGpu && (await requestAdapter());
    try {
      if (adapter) return await onGpu(adapter);
      // To have no GPU from the start is usual, and needs no warning.
      if (mayUseGpu && (options.backend || caller === 'run')) throw new GpuFault(whyNoAdapter());
    } catch (error) {
      if (!(error instanceof GpuFault)) throw error;
      giveUpGpu(caller, error, options.backend);
    }
    const machine = await wasmMachine(optionsNow());
    kept.clear();
    return { ...machine, facts: { ...machine.facts, adapter: null } };
  };
}

function giveUpGpu(caller, cause, isInsistedOn) {
  if (isInsistedOn) {
    const wayOut = 'Without the option backend, the model falls back to WebAssembly';
    throw new Error(`${caller}: ${cause.message}. ${wayOut}`, { cause });
  }
  console.warn(`tapeflow: ${cause.message}, so the model runs as WebAssembly`);
}
