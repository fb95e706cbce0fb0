// Counts what a page asks of WebGPU, by wrapping its methods. A dry run compiles and runs no shader,
// and so fails if any work comes after a read.
export function counting(isDry) {
  const counts = { dispatches: 0, submissions: 0, uploaded: 0, downloaded: 0 };
  const wrap = ({ prototype }, name, note) => {
    const method = prototype[name];
    prototype[name] = function (...given) {
      note.apply(this, given);
      return method.apply(this, given);
    };
  };
  if (isDry) {
    const nothing = () => ({ getBindGroupLayout() {} });
    Object.assign(GPUDevice.prototype, { createShaderModule: nothing, createComputePipeline: nothing, createBindGroup: nothing });
    Object.assign(GPUComputePassEncoder.prototype, { setPipeline() {}, setBindGroup() {}, dispatchWorkgroups() {} });
  }
  wrap(GPUComputePassEncoder, "dispatchWorkgroups", () => {
    if (isDry && counts.downloaded) throw new Error("a dry run has used a value that it read");
    counts.dispatches++;
  });
  wrap(GPUQueue, "submit", () => counts.submissions++);
  wrap(GPUQueue, "writeBuffer", (buffer, offset, data, first = 0, size) => {
    const itemBytes = data.BYTES_PER_ELEMENT ?? 1;
    counts.uploaded += size === undefined ? data.byteLength - first * itemBytes : size * itemBytes;
  });
  wrap(GPUBuffer, "getMappedRange", function (offset = 0, size = this.size - offset) {
    counts[this.usage & GPUBufferUsage.MAP_READ ? "downloaded" : "uploaded"] += size;
  });
  // TF.js reads synchronously by way of a canvas.
  wrap(GPUCommandEncoder, "copyBufferToTexture", (buffer, texture, { width, height }) => (counts.downloaded += width * height * 4));
  return counts;
}
