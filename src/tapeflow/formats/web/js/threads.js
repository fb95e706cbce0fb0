// Threads: workers share the memory, and take chunks of each step. The caller never waits for one
// to start, so a worker that is slow or blocked by the page's policy costs only its help.

const USUAL_THREADS = 4;
// The pool's words: the count of threads, and the count of calls, on which idle workers sleep.
const THREADS_WORD = 0;
const CALLS_WORD = 2;

function threadCount(wanted) {
  const canShare = node || (globalThis.crossOriginIsolated && globalThis.Worker);
  const isWorthIt = manifest.plans.some(({ calls }) => calls.some((call) => call.isParallel));
  if (!canShare || !isWorthIt) return 1;
  const usual = Math.min(globalThis.navigator?.hardwareConcurrency ?? 1, USUAL_THREADS);
  return Math.min(wanted ?? usual, manifest.memory.mostThreads);
}

// A thread's stack grows down from here, and its workspace goes up.
function stackOf(thread) {
  const { end, stackBytes, workspaceBytes } = manifest.memory;
  const first = Math.ceil(end / PAGE_BYTES) * PAGE_BYTES + stackBytes;
  return first + thread * (stackBytes + workspaceBytes);
}

async function startPool(module, memory, threads) {
  const { pool } = manifest.memory;
  const calls = pool / 4 + CALLS_WORD;
  const workers = [];
  try {
    for (let thread = 1; thread < threads; thread++) {
      const worker = await newWorker();
      worker.postMessage({ module, memory, thread, pool, calls, stack: stackOf(thread) });
      workers.push(worker);
    }
  } catch {
    // As when model.js comes from another origin than the page.
  }
  const words = new Int32Array(memory.buffer, pool);
  words[THREADS_WORD] = workers.length + 1;
  return {
    threads: workers.length + 1,
    // Returns the pool's address, or 0 if there is no help.
    wake() {
      if (!workers.length) return 0;
      Atomics.add(words, CALLS_WORD, 1);
      Atomics.notify(words, CALLS_WORD);
      return pool;
    },
    stop: () => workers.splice(0).forEach((worker) => worker.terminate()),
  };
}

async function newWorker() {
  if (!node) return new Worker(new URL('./model-worker.js', import.meta.url), { type: 'module' });
  const { Worker: Thread } = await nodeModule('worker_threads');
  const worker = new Thread(new URL('./model-worker.js', import.meta.url), { execArgv: [] });
  // It must not keep the process alive.
  worker.on('error', () => {}).unref();
  return worker;
}
