// The drawing pad, and the picture that a drawing becomes.

// Sizes are shares of a picture's side. Tiny pictures follow the UCI digits, which fill the
// height and have thick strokes. Larger ones follow MNIST: 20 pixels of 28.
const TINY_SIDE = 16;
const TINY = { height: 1, width: 0.7, pen: 0.16, leastWidth: 0.32 };
const ROOMY = { height: 20 / 28, width: 20 / 28, pen: 0.09, leastWidth: 0 };
const PAD_PEN = 0.065;
const KEY_STEP = 0.05;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// A drawing is made this many times too large and then averaged, which gives exact greys.
const FINENESS = 8;

/** Let the user draw on `canvas`, calling `onDrawn` with all strokes after each. Returns `clear`. */
export function drawingPad(canvas, onDrawn) {
  const context = canvas.getContext('2d');
  const onPad = ([x, y]) => [x * canvas.width, y * canvas.height];
  let strokes = [];
  let isDown = false;
  let keyPen = [0.5, 0.2];

  function repaint() {
    paint(context, strokes.map((stroke) => stroke.map(onPad)), PAD_PEN * canvas.width);
    if (!canvas.matches(':focus-visible')) return;
    context.fillStyle = '#ffa142';
    context.beginPath();
    context.arc(...onPad(keyPen), canvas.width / 50, 0, 2 * Math.PI);
    context.fill();
  }

  function extend(point) {
    if (!isDown) strokes.push([]);
    isDown = true;
    strokes.at(-1).push(point);
    repaint();
  }

  function lift() {
    if (isDown) onDrawn(structuredClone(strokes));
    isDown = false;
  }

  function under(event) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height].map(clamp);
  }

  canvas.onpointerdown = (event) => {
    if (!event.isPrimary || event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    extend(under(event));
  };
  canvas.onpointermove = (event) => {
    if (isDown && canvas.hasPointerCapture(event.pointerId)) extend(under(event));
  };
  canvas.onlostpointercapture = lift;
  canvas.onkeydown = (event) => {
    const arrow = ARROWS[event.key];
    if (!arrow || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (event.shiftKey && !isDown) extend(keyPen);
    keyPen = keyPen.map((position, axis) => clamp(position + arrow[axis] * KEY_STEP));
    if (event.shiftKey) extend(keyPen);
    else repaint();
  };
  canvas.onkeyup = (event) => {
    if (event.key === 'Shift') lift();
  };
  canvas.onfocus = repaint;
  canvas.onblur = () => {
    lift();
    repaint();
  };

  return () => {
    strokes = [];
    isDown = false;
    repaint();
  };
}

/** Return a PNG of the strokes, centred and scaled as a training digit is, wherever they were. */
export function pictureOf(strokes, [height, width]) {
  const style = Math.max(height, width) <= TINY_SIDE ? TINY : ROOMY;
  const fine = newContext(width * FINENESS, height * FINENESS);
  const side = Math.min(width, height) * FINENESS;
  const [across, down] = [0, 1].map((axis) => extent(strokes.flat().map((point) => point[axis])));
  // The floor keeps a dot or a dash from being blown up without end.
  const scaleFor = (room, { length }) => ((room - style.pen) * side) / Math.max(length, PAD_PEN);
  const scaleY = Math.min(scaleFor(style.height, down), scaleFor(style.height, across));
  const scaleX = Math.min(scaleY, scaleFor(style.width, across));
  // A plain 1 is a broad bar among the UCI digits.
  const pen = Math.max(style.pen * side, style.leastWidth * side - across.length * scaleX);
  const placed = ([x, y]) => [
    (x - across.middle) * scaleX + fine.canvas.width / 2,
    (y - down.middle) * scaleY + fine.canvas.height / 2,
  ];
  paint(fine, strokes.map((stroke) => stroke.map(placed)), pen);
  return new Promise((resolve) => averaged(fine, width, height).toBlob(resolve));
}

function averaged(fine, width, height) {
  const { data } = fine.getImageData(0, 0, fine.canvas.width, fine.canvas.height);
  const sums = new Float32Array(width * height);
  for (let y = 0; y < fine.canvas.height; y++) {
    for (let x = 0; x < fine.canvas.width; x++) {
      const cell = Math.floor(y / FINENESS) * width + Math.floor(x / FINENESS);
      sums[cell] += data[4 * (y * fine.canvas.width + x)];
    }
  }
  const image = new ImageData(width, height);
  image.data.fill(255);
  sums.forEach((sum, cell) => image.data.fill(sum / FINENESS ** 2, 4 * cell, 4 * cell + 3));
  const coarse = newContext(width, height);
  coarse.putImageData(image, 0, 0);
  return coarse.canvas;
}

function paint(context, strokes, lineWidth) {
  Object.assign(context, { fillStyle: '#000', strokeStyle: '#fff', lineWidth });
  context.lineCap = context.lineJoin = 'round';
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
  context.beginPath();
  for (const stroke of strokes) {
    // A line of no length is not drawn, so a dot gets a little.
    context.moveTo(stroke[0][0] - 0.01, stroke[0][1]);
    for (const point of stroke) context.lineTo(...point);
  }
  context.stroke();
}

function extent(positions) {
  const [low, high] = [Math.min(...positions), Math.max(...positions)];
  return { middle: (low + high) / 2, length: high - low };
}

function newContext(width, height) {
  return Object.assign(document.createElement('canvas'), { width, height }).getContext('2d');
}

function clamp(position) {
  return Math.min(1, Math.max(0, position));
}
