// The entry of a model that was converted to WebAssembly alone.

export async function load(options = {}) {
  checkOptions(options);
  return modelOf(await wasmMachine(options));
}
