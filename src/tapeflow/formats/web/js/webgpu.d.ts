export type Backend = 'webgpu' | 'wasm';

export interface Model {
  /** Null on WebAssembly. A software adapter runs shaders on the CPU, and slowly. */
  readonly adapter: { name: string; isSoftware: boolean } | null;
}

export interface Options {
  /** Insists on one. By default it is 'webgpu' wherever that works, and else 'wasm'. */
  backend?: Backend;
}
