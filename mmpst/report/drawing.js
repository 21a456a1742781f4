// Draws the limbs on the frame, the cross-section and the timeline, as SVG.
const colours = data.colours, wall = decodePoints(data.wall);
const DASHED = { 'stroke-dasharray': '5 4' };
const SECTION_MARGIN = { left: 46, right: 6, top: 6, bottom: 36 };
const CROSS_RADIUS = 6, MIN_TICK_SPACING = 45, MIN_LABELLED_GAP = 45;

const formatPath = (points, isClosed = false) => (points.length ? `M${points.join(' ')}${isClosed ? 'Z' : ''}` : '');
// A point of nulls separates the polylines.
const formatPolylines = (points) => points.map(
  (point, index) => (point[0] === null ? '' : `${(points[index - 1]?.[0] ?? null) === null ? 'M' : ' '}${point}`)).join('');
const createPath = (d, stroke, width, attributes = {}) => createSvgElement(
  'path', { d, stroke, 'stroke-width': width, fill: 'none', ...attributes });

function drawLimbs({ prediction, label }, state) {
  const [predicted, labelled] = [prediction, label].map(({ limbs }) => formatPolylines(limbs));
  const colour = state.category === 'flagged' ? colours.FLAGGED : colours.PREDICTION_ON_FRAME;
  getElement('limbs').replaceChildren(
    // The dark outline keeps the curves visible on a saturated frame.
    createPath(predicted + labelled, '#0006', 3.5),
    createPath(predicted, colour, 2, { id: 'predicted-limbs' }),
    createPath(labelled, colours.LABEL_ON_FRAME, 1.3, { id: 'labelled-limbs', ...DASHED }));
}

// The interval, as one stroke for each edge. Unlike two offset curves, this holds at any width.
function createBand(pixels, halfWidths, colour) {
  const strokes = pixels.map((point, index) => createPath(
    formatPath([pixels.at(index - 1), point]), colour, halfWidths.at(index - 1) + halfWidths[index]));
  return createSvgElement('g', { opacity: 0.25, 'stroke-linecap': 'round' }, ...strokes);
}

function listTicks(min, max, pixelsPerMetre) {
  const step = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2].find((size) => size * pixelsPerMetre >= MIN_TICK_SPACING) ?? 5;
  const first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, index) => Number(((first + index) * step).toFixed(2)));
}

const createText = (text, x, y, attributes = {}) => createSvgElement(
  'text', { x, y, 'text-anchor': 'middle', 'dominant-baseline': 'central', ...attributes }, text);

// The axes, and the function from [r, z] to pixels. They cover the wall and every curve.
function createAxes(svg, points) {
  const { width, height } = svg.getBoundingClientRect(), { left, right, top, bottom } = SECTION_MARGIN;
  const corners = [...data.limits, ...points];
  const [[rMin, zMin], [rMax, zMax]] = [Math.min, Math.max].map(
    (select) => [0, 1].map((axis) => select(...corners.map((point) => point[axis]))));
  const scale = Math.min((width - left - right) / (rMax - rMin), (height - top - bottom) / (zMax - zMin));
  const x0 = (left + width - right - scale * (rMax - rMin)) / 2, x1 = x0 + scale * (rMax - rMin);
  const y1 = top + scale * (zMax - zMin);
  const toPixels = ([r, z]) => [x0 + scale * (r - rMin), y1 - scale * (z - zMin)];
  const elements = [
    createText('R (m)', (x0 + x1) / 2, y1 + 27),
    createText('Z (m)', 0, 0, { transform: `translate(${x0 - 39} ${(top + y1) / 2}) rotate(-90)` }),
  ];
  for (const r of listTicks(rMin, rMax, scale)) {
    const [x] = toPixels([r, 0]);
    elements.push(createPath(`M${x} ${top}V${y1}`, '#eee', 1), createText(r, x, y1 + 10, { class: 'r-tick' }));
  }
  for (const z of listTicks(zMin, zMax, scale)) {
    const [, y] = toPixels([0, z]);
    elements.push(createPath(`M${x0} ${y}H${x1}`, '#eee', 1), createText(z, x0 - 4, y, { class: 'z-tick', 'text-anchor': 'end' }));
  }
  return { elements, toPixels, scale };
}

// The text stands beside a long gap, and inside the plasma at a short one.
function createGap(text, ends, centre) {
  const [[wallX, wallY], [x, y]] = ends, [dx, dy] = [centre[0] - x, centre[1] - y];
  const isLong = Math.hypot(x - wallX, y - wallY) > MIN_LABELLED_GAP, isBeside = Math.abs(dx) > Math.abs(dy);
  const [middleX, middleY] = [(wallX + x) / 2, (wallY + y) / 2];
  const onGap = isBeside ? [middleX, middleY - 10, 'middle'] : [middleX + 6, middleY, 'start'];
  const inPlasma = isBeside ? [x + 8 * Math.sign(dx), y, dx > 0 ? 'start' : 'end'] : [x, y + 22 * Math.sign(dy), 'middle'];
  const [textX, textY, anchor] = isLong ? onGap : inPlasma;
  return [
    createPath(formatPath(ends), colours.GAP, 2.5, { class: 'gap', 'stroke-linecap': 'round' }),
    createText(text, textX, textY, { class: 'gap-text', fill: colours.GAP, 'text-anchor': anchor }),
  ];
}

// Moves each text down until it overlaps none above it.
function separateTexts(texts) {
  const boxes = [];
  for (const [text, box] of texts.map((text) => [text, text.getBBox()]).sort(([, a], [, b]) => a.y - b.y)) {
    const top = box.y;
    for (const other of boxes) {
      if (box.x < other.x + other.width && other.x < box.x + box.width) box.y = Math.max(box.y, other.y + other.height);
    }
    text.setAttribute('dy', box.y - top);
    boxes.push(box);
  }
}

function drawCrossSection({ prediction, label, halfWidths, gapEnds }, state, gapTexts) {
  const svg = getElement('cross-section');
  const { elements, toPixels, scale } = createAxes(svg, [...prediction.outline, ...label.outline]);
  const formatCurve = (points) => formatPath(points.map(toPixels), true);
  const colour = state.category === 'flagged' ? colours.FLAGGED : colours.PREDICTION;
  elements.push(createPath(formatCurve(wall), colours.WALL, 2, { id: 'wall' }));
  if (halfWidths.length) {
    elements.push(createBand(prediction.outline.map(toPixels), halfWidths.map((halfWidth) => scale * halfWidth), colour));
  }
  for (const [{ outline, xPoints }, id, stroke, width, style] of [
    [prediction, 'predicted-outline', colour, 1.8, {}],
    [label, 'labelled-outline', colours.LABEL, 1.2, DASHED],
  ]) {
    elements.push(createPath(formatCurve(outline), stroke, width, { id, ...style }));
    for (const [x, y] of xPoints.map(toPixels)) {
      const arms = [CROSS_RADIUS, -CROSS_RADIUS].map((rise) => formatPath([[x - CROSS_RADIUS, y - rise], [x + CROSS_RADIUS, y + rise]]));
      elements.push(createPath(arms.join(''), stroke, width, { class: 'x-point' }));
    }
  }
  const computeMean = (axis) => prediction.outline.reduce((sum, point) => sum + point[axis], 0) / prediction.outline.length;
  gapTexts.forEach((text, index) => {
    const ends = gapEnds.slice(2 * index, 2 * index + 2);
    if (ends.length && !ends.flat().includes(null)) elements.push(...createGap(text, ends.map(toPixels), toPixels([0, 1].map(computeMean))));
  });
  svg.replaceChildren(...elements);
  separateTexts([...svg.querySelectorAll('.gap-text')]);
}

// Its axis is the frame index, like the slider's. The stroke keeps a single frame visible.
function drawTimeline(shot) {
  const svg = getElement('timeline'), lastFrame = Math.max(shot.times.length - 1, 1);
  svg.setAttribute('viewBox', `0 0 ${lastFrame} 1`);
  svg.replaceChildren(...['dark', 'flagged', 'silent'].map((category) => {
    const boxes = shot.runs.filter((run) => run.state.category === category).map(
      ({ first, last }) => `M${Math.max(first - 0.5, 0)} 0H${Math.min(last + 0.5, lastFrame)}V1H${Math.max(first - 0.5, 0)}Z`);
    return createPath(boxes.join(''), 'currentColor', 1.5, { class: category, fill: 'currentColor' });
  }));
}
