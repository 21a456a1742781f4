// Decodes what encoding.py writes. page.html joins the scripts into one module.
const data = JSON.parse(document.getElementById('data').textContent);

function decompressJson(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate'))).json();
}

function decodeDeltas(deltas, decimals = 0) {
  let sum = 0;
  return deltas.map((delta) => (delta === null ? null : (sum += delta) / 10 ** decimals));
}

function decodePoints(axes) {
  const [xs, ys] = axes.map((deltas) => decodeDeltas(deltas, data.pointDecimals));
  return xs.map((x, index) => [x, ys[index]]);
}

// Consecutive frames in one state; `last` is inclusive.
function findRuns(states) {
  const runs = [];
  states.forEach((state, frame) => {
    if (state === runs.at(-1)?.state) runs.at(-1).last = frame;
    else runs.push({ state, first: frame, last: frame });
  });
  return runs;
}

const isFault = (state) => state.category === 'flagged' || state.category === 'silent';

// `times` and `states` have every frame. `positions` are the frames that the slider stops at:
// those with stored numbers, and all that are not plainly good.
async function decodeShot(entry) {
  const content = await decompressJson(entry.traces);
  const [values, labels, halfWidths] = [content.values, content.labels, content.halfWidths].map(
    (columns) => columns.map((deltas, column) => decodeDeltas(deltas, data.traces[column].decimals)));
  const states = content.states.map((index) => data.states[index]);
  const rowByFrame = new Map(decodeDeltas(content.rows).map((frame, row) => [frame, row]));
  const times = decodeDeltas(content.times, content.timeDecimals);
  return {
    ...entry,
    times,
    states,
    rowByFrame,
    runs: findRuns(states),
    positions: [...states.keys()].filter((frame) => rowByFrame.has(frame) || states[frame].category !== 'good'),
    formatTime: (frame) => times[frame].toFixed(content.timeDecimals),
    hasNumbers: (column) => [values, labels].some((columns) => columns[column].some(Number.isFinite)),
    // Each number is null where it is absent or not stored.
    getSample(column, frame) {
      const row = rowByFrame.get(frame);
      const [value, label, halfWidth] = [values, labels, halfWidths].map((columns) => columns[column][row] ?? null);
      return { value, label, halfWidth, error: value === null || label === null ? null : value - label };
    },
  };
}

async function decodeGeometry(snapshot) {
  const content = await decompressJson(snapshot.geometry);
  const decodeCurves = ({ outline, xPoints, limbs }) => (
    { outline: decodePoints(outline), xPoints: decodePoints(xPoints), limbs: decodePoints(limbs) });
  return {
    prediction: decodeCurves(content.prediction),
    label: decodeCurves(content.label),
    halfWidths: decodeDeltas(content.halfWidths, data.pointDecimals),
    gapEnds: decodePoints(content.gapEnds),
  };
}

function findNearest(items, getDistance) {
  return items.reduce((best, item) => (Math.abs(getDistance(item)) < Math.abs(getDistance(best)) ? item : best));
}

const findNearestFrame = (shot, time) => findNearest(shot.positions, (frame) => shot.times[frame] - time);

function formatValue(trace, value) {
  if (value === null) return '';
  if (trace.categories.length) return trace.categories[value];
  if (trace.decimals >= 0 && trace.decimals <= 6) return value.toFixed(trace.decimals);
  return value.toExponential(Math.max(Math.floor(Math.log10(Math.abs(value))) + trace.decimals, 0));
}

function formatError(trace, error) {
  if (error === null) return '';
  if (trace.categories.length) return error ? 'wrong' : '';
  return (error > 0 ? '+' : '') + formatValue(trace, error);
}
