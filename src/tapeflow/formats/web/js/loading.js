// Loading: files are fetched side by side, and each weight is handed on as soon as it is whole.

const node = globalThis.process?.versions?.node ? globalThis.process : undefined;

function checkOptions(options, ...more) {
  const names = [...more, 'threads', 'onProgress', 'files'];
  for (const name in options) {
    if (name === 'relaxedSimd' || names.includes(name)) continue;
    throw new TypeError(`load: '${name}' is not one of ${names.join(', ')} and relaxedSimd`);
  }
  const { threads } = options;
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1)) {
    throw new RangeError(`load: threads must be a whole number, 1 or more, but is ${threads}`);
  }
}

// Start to get a backend's code and the weights. Return the chunks of each file.
function openAll(codeName, { files, onProgress }) {
  const names = [codeName, ...manifest.shards];
  const total = names.reduce((sum, name) => sum + manifest.sizes[name], 0);
  let loaded = 0;
  const advance = (bytes) => {
    loaded += bytes;
    onProgress?.(loaded / total);
  };
  return names.map((name) => checkedChunks(name, open(name, files), advance));
}

async function whole(name, chunks) {
  const bytes = new Uint8Array(manifest.sizes[name]);
  let filled = 0;
  for await (const chunk of chunks) {
    bytes.set(chunk, filled);
    filled += chunk.length;
  }
  checkStamp(name, bytes.subarray(-manifest.stamp.length / 2));
  return bytes;
}

// `places` yields the bytes to fill with each weight in turn, and goes on once they are full.
async function readWeights(shards, places) {
  let [place, filled] = [places.next().value, 0];
  for (const [number, name] of manifest.shards.entries()) {
    const stamp = [];
    let left = manifest.sizes[name] - manifest.stamp.length / 2;
    for await (let chunk of shards[number]) {
      while (chunk.length && left) {
        const count = Math.min(chunk.length, place.length - filled, left);
        place.set(chunk.subarray(0, count), filled);
        chunk = chunk.subarray(count);
        left -= count;
        filled += count;
        if (filled === place.length) [place, filled] = [places.next().value, 0];
      }
      stamp.push(...chunk);
    }
    checkStamp(name, stamp);
  }
}

function checkStamp(name, bytes) {
  const found = Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
  if (found !== manifest.stamp) throw mismatch(name);
}

function mismatch(name) {
  return new Error(`load: ${name} is cut short, or is not the file that came with this model.js`);
}

// Start to get a file. The promise gives its chunks.
function open(name, files) {
  const opened = files ? handedOver(name, files) : download(name, addresses[name]());
  // Its failure is reported when its turn comes.
  opened.catch(() => {});
  return opened;
}

async function* checkedChunks(name, opened, advance) {
  let left = manifest.sizes[name];
  for await (const chunk of await opened) {
    left -= chunk.length;
    if (left < 0) break;
    yield chunk;
    advance(chunk.length);
  }
  if (left) throw mismatch(name);
}

async function handedOver(name, files) {
  const given = await (typeof files === 'function' ? files(name) : files[name]);
  if (!(given?.byteLength >= 0)) throw new TypeError(`load: files must give the bytes of ${name}`);
  return [new Uint8Array(given.buffer ?? given, given.byteOffset, given.byteLength)];
}

async function download(name, address) {
  const isFile = address.protocol === 'file:';
  if (node && isFile) return [await (await nodeModule('fs/promises')).readFile(address)];
  // So that no cache answers with the file of an earlier conversion.
  if (address.protocol.startsWith('http')) address.searchParams.set('v', manifest.stamp);
  const priority = manifest.shards.includes(name) ? 'low' : 'high';
  const response = await fetch(address, { priority }).catch((cause) => {
    const hint = isFile ? '. Serve the folder over HTTP' : '';
    throw new Error(`load: ${name} cannot be fetched from ${address}${hint}`, { cause });
  });
  if (!response.ok) throw new Error(`load: ${name} is not at ${address} (HTTP ${response.status})`);
  return chunksOf(response.body.getReader());
}

async function* chunksOf(reader) {
  for (let next; !(next = await reader.read()).done; ) yield next.value;
}

function nodeModule(name) {
  return import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);
}
