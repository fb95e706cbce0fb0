/** Values in row-major order. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

type SignedIntegers = Int8Array | Int16Array | BigInt64Array;
type UnsignedIntegers = Uint8Array | Uint8ClampedArray | Uint16Array | Uint32Array | BigUint64Array;

export interface Input<Data> {
  data:
    | Data
    | readonly number[]
    | (Data extends Int32Array ? SignedIntegers | UnsignedIntegers | readonly bigint[] : never)
    | (Data extends Uint8Array ? readonly boolean[] : never);
  shape: readonly number[];
}

/** It is resized and scaled as the model's metadata says. */
export type Picture = Pixels | Drawable;

/** Four bytes for each pixel, as in `ImageData`. */
export interface Pixels {
  data: Uint8ClampedArray | Uint8Array;
  width: number;
  height: number;
}

/** An image, a canvas, a video, an `ImageBitmap` or a `VideoFrame`. Node knows no such types. */
type Drawable = { width: number; height: number } | { displayWidth: number; displayHeight: number };

export interface End {
  name: string;
  /** A size that is not always the same is null. */
  shape: (number | null)[];
  dtype: 'float32' | 'int32' | 'bool';
}

export interface Model {
  readonly inputs: End[];
  readonly outputs: End[];
  readonly labels: string[] | null;
  readonly backend: Backend;
  readonly threads: number;
  readonly relaxedSimd: boolean;
  /** Takes the inputs by name, or the only one as it is. A wrong one leaves the model usable. */
  run(inputs: Given): Promise<Outputs>;
  /** Puts a stateful model back to the state in which it was converted. */
  reset(): void;
  /** Stops the threads and lets go of the memory. */
  dispose(): void;
}

type Bytes = ArrayBuffer | ArrayBufferView;

export interface Options {
  /** By default one for each core, up to 4. A page that is not cross-origin isolated gets 1. */
  threads?: number;
  /** Called with the share of the download that has arrived, up to 1. */
  onProgress?: (share: number) => void;
  /** The bytes of the .wasm and .bin files by name, in place of fetching them. */
  files?: Record<string, Bytes> | ((name: string) => Bytes | Promise<Bytes>);
  /** False is slower, but gives the same bits on every machine. */
  relaxedSimd?: boolean;
}

export function load(options?: Options): Promise<Model>;
