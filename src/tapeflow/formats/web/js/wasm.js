// WebAssembly: the code is compiled while the weights arrive, and each weight is packed as it does.

const PAGE_BYTES = 65536;
// A function of one multiply-add. It validates only where relaxed SIMD is known.
const RELAXED_PROBE = new Uint8Array([
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11,
]);

async function wasmMachine(options) {
  const { threads: wanted, relaxedSimd: mayRelax = true } = options;
  const threads = threadCount(wanted);
  const relaxedSimd = Boolean(mayRelax) && WebAssembly.validate(RELAXED_PROBE);
  const codeName = relaxedSimd ? 'model-relaxed.wasm' : 'model.wasm';
  const [code, ...shards] = openAll(codeName, options);

  const { end, stackBytes, workspaceBytes } = manifest.memory;
  const pages = Math.ceil((end + threads * (stackBytes + workspaceBytes)) / PAGE_BYTES) + 1;
  const shared = threads > 1;
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages, shared });
  const bytes = await whole(codeName, code);
  if (shared) bytes[manifest.limits[codeName]] |= 2;
  const module = await WebAssembly.compile(bytes);
  const { exports } = await WebAssembly.instantiate(module, importsFor(memory, stackOf(0)));
  const [tables] = WebAssembly.Module.customSections(module, 'tables');
  new Uint8Array(memory.buffer).set(new Uint8Array(tables), manifest.memory.tables);
  const pool = await startPool(module, memory, threads);
  const instance = { buffer: memory.buffer, runSteps: exports.run, pool };
  try {
    await readWeights(shards, placesInMemory(instance));
  } catch (error) {
    pool.stop();
    throw error;
  }
  return {
    facts: { backend: 'wasm', threads: pool.threads, relaxedSimd },
    run: runInMemory.bind(null, instance),
    stop: pool.stop,
  };
}

function importsFor(memory, stack) {
  return {
    env: {
      __linear_memory: memory,
      __stack_pointer: new WebAssembly.Global({ value: 'i32', mutable: true }, stack),
      __indirect_function_table: new WebAssembly.Table({ initial: 0, element: 'anyfunc' }),
    },
  };
}

// A piece is four words: a weight's bytes, where they go, and the steps and bases that pack it.
function* placesInMemory({ buffer, runSteps }) {
  for (let piece = manifest.memory.pieces; piece < manifest.memory.end; piece += 16) {
    const [size, address, steps, bases] = new Int32Array(buffer, piece, 4);
    yield new Uint8Array(buffer, address, size);
    if (steps) runSteps(steps, bases, 0);
  }
}

// Nothing in it waits, so runs never overlap.
function runInMemory(instance, plan, inputs, state) {
  const { buffer } = instance;
  const view = ({ dtype, address, shape }) => new ARRAYS[dtype](buffer, address, sizeOf(shape));
  const bytesAt = (address, { length }) => new Uint8Array(buffer, address, length);
  const { calls, feed, collect, outputs } = callsFor(plan, inputs);
  state.forEach((bytes, index) => bytesAt(plan.state[index][0], bytes).set(bytes));
  for (let call = 0; call < calls; call++) {
    feed(view, call);
    drawKeys(view, plan);
    runPlan(instance, plan);
    collect(view, call);
  }
  state.forEach((bytes, index) => bytes.set(bytesAt(plan.state[index][1], bytes)));
  return outputs;
}

function runPlan({ buffer, runSteps, pool }, { bases, calls }) {
  const table = new Int32Array(buffer, bases);
  const inspect = ({ report, message }) => {
    checkIndices(new Int32Array(buffer, table[report]), message);
  };
  for (const { check, steps, isParallel, resume, checks } of calls) {
    if (check) inspect(check);
    // A loop returns now and then, and leaves the address to go on from.
    for (let address = steps; address; ) {
      runSteps(address, bases, isParallel ? pool.wake() : 0);
      if (!resume) break;
      [address, table[resume]] = [table[resume], 0];
      if (checks[address]) inspect(checks[address]);
    }
  }
}
