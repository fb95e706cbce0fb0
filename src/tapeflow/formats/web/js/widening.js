// Widening: a weight arrives in its shortest form, and a GPU takes a word for each value.

let halves;

// The bytes are a mask, a palette and values of some `width`. The first two may be empty.
function widened({ buffer }, { size, mask, palette, width }) {
  const Values = { 1: Uint8Array, 2: Uint16Array, 4: Int32Array }[width];
  const values = new Values(buffer, mask + palette);
  if (width === 4 && !mask) return values;
  const table = palette ? new Int32Array(buffer, mask, palette / 4) : width === 2 && halfTable();
  const [bits, words] = [new Uint8Array(buffer), new Int32Array(size)];
  for (let index = 0, next = 0; index < size; index++) {
    if (mask && !(bits[index >> 3] & (1 << (index & 7)))) continue;
    words[index] = table ? table[values[next++]] : values[next++];
  }
  return words;
}

// The float32 bits of each finite float16.
function halfTable() {
  halves ??= Float32Array.from({ length: 65536 }, (_, bits) => {
    const [power, fraction] = [(bits >> 10) & 31, bits & 1023];
    const size = power ? (1024 + fraction) * 2 ** (power - 25) : fraction * 2 ** -24;
    return bits >> 15 ? -size : size;
  });
  return new Int32Array(halves.buffer);
}
