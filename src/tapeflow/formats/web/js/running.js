// Running: inputs are copied in, the plan for their shapes runs, and outputs are copied out.

// A machine is a backend with the model loaded: its `facts`, its `run` and its `stop`.
function modelOf(machine) {
  // The bytes of the variables that the model assigns, such as a stateful layer's.
  let state = manifest.state.map(bytesOf);
  const copyOf = (ends) => ends.map((end) => ({ ...end, shape: [...end.shape] }));
  return {
    inputs: copyOf(manifest.inputs),
    outputs: copyOf(manifest.outputs),
    labels: manifest.labels && [...manifest.labels],
    ...machine.facts,
    async run(given) {
      if (!machine) throw new Error('run: the model has been disposed of');
      const inputs = checkedInputs(given);
      const outputs = await machine.run(planFor(inputs), inputs, state);
      return Object.fromEntries(manifest.outputs.map(({ name }, index) => [name, outputs[index]]));
    },
    reset() {
      state = manifest.state.map(bytesOf);
    },
    dispose() {
      machine?.stop();
      machine = undefined;
    },
  };
}

function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
}

// A run is so many `calls` of a plan. `feed` comes before each, and `collect` adds to `outputs`
// after it. Both are given a function that returns the values at one of the plan's places.
const callsFor = manifest.hasFreeBatch ? inBatches : atOnce;

function atOnce(plan, inputs) {
  const outputs = [];
  const feed = (view) => plan.inputs.forEach((place, index) => view(place).set(inputs[index].data));
  const collect = (view) => outputs.push(...plan.outputs.map((place) => outputAt(view, place)));
  return { calls: 1, feed, collect, outputs };
}

function outputAt(view, place) {
  const { dtype, shape: bounds, shapeAddress: address } = place;
  if (!place.openShape) return { data: new ARRAYS[dtype](view(place)), shape: [...bounds] };
  const shape = [...view({ dtype: 'int32', address, shape: [bounds.length] })];
  return { data: trimmed(view(place), place, shape), shape };
}

function inBatches(plan, inputs) {
  const [count] = inputs[0].shape;
  const [batch] = plan.inputs[0].shape;
  const outputs = plan.outputs.map(({ dtype, shape: [, ...rest] }) => ({
    data: new ARRAYS[dtype](count * sizeOf(rest)),
    shape: [count, ...rest],
  }));
  function feed(view, call) {
    plan.inputs.forEach((place, index) => {
      const [target, size] = [view(place), sizeOf(place.shape) / batch];
      // A last batch that is short is filled up with its last sample.
      for (let sample = 0; sample < batch; sample++) {
        const start = Math.min(call * batch + sample, count - 1) * size;
        target.set(inputs[index].data.subarray(start, start + size), sample * size);
      }
    });
  }
  function collect(view, call) {
    plan.outputs.forEach((place, index) => {
      const [first, size] = [call * batch, sizeOf(place.shape) / batch];
      outputs[index].data.set(view(place).subarray(0, (count - first) * size), first * size);
    });
  }
  return { calls: Math.ceil(count / batch), feed, collect, outputs };
}

function drawKeys(view, { keys }) {
  for (const words of keys.map(view)) words.set(words.map(() => Math.random() * 2 ** 32));
}

function checkIndices(report, message) {
  if (!report[0]) return;
  throw new RangeError(`run: ${message.replace(/\{(\d+)\}/g, (_, n) => report[+n + 1])}`);
}

// Copy the corner of `shape` out of an array that is padded to `bounds`.
function trimmed(padded, { dtype, shape: bounds }, shape) {
  const data = new ARRAYS[dtype](sizeOf(shape));
  const width = shape.at(-1);
  for (let row = 0; row * width < data.length; row++) {
    let [start, rest] = [0, row];
    for (let axis = shape.length - 2; axis >= 0; axis--) {
      start += (rest % shape[axis]) * sizeOf(bounds.slice(axis + 1));
      rest = Math.floor(rest / shape[axis]);
    }
    data.set(padded.subarray(start, start + width), row * width);
  }
  return data;
}
