// The viewer's state: a shot and a frame. The URL's fragment stores it, as #shot=NAME&t=SECONDS.
// Browsers limit the rate of history updates.
const HISTORY_DELAY_MS = 200;
const MAX_FRAME_HEIGHT = 520;

// `requested` is set at once. `shown` follows when its data are decoded, and all of it is drawn together.
let requested = null, shown = null, historyTimer = null, navigationCount = 0;
const tracePlots = new TracePlots((frame) => selectFrame(frame));

const buildFragment = (shot, frame) => `#${new URLSearchParams({ shot: shot.name, t: shot.formatTime(frame) })}`;

function flushHistory() {
  if (historyTimer === null) return;
  clearTimeout(historyTimer);
  historyTimer = null;
  history.replaceState(null, '', buildFragment(requested.shot, requested.frame));
}

// A step in time replaces the history entry; only `navigate` adds one.
function selectFrame(frame) {
  if (frame === undefined) return;
  clearTimeout(historyTimer);
  historyTimer = setTimeout(flushHistory, HISTORY_DELAY_MS);
  showFrame(requested.shot, frame);
}

function navigate(fragment) {
  flushHistory();
  if (fragment !== location.hash) history.pushState(null, '', fragment);
  return showLocation();
}

async function showLocation() {
  clearTimeout(historyTimer);
  historyTimer = null;
  const parameters = new URLSearchParams(location.hash.slice(1)), navigation = ++navigationCount;
  const name = parameters.get('shot'), time = parseFloat(parameters.get('t'));
  const linkedEntry = data.shots.find((entry) => entry.name === name), entry = linkedEntry ?? data.shots[data.firstShot];
  const shot = requested?.shot.name === entry.name ? requested.shot : await decodeShot(entry);
  if (navigation !== navigationCount) return;
  Object.assign(getElement('link-notice'), { hidden: Boolean(linkedEntry) || name === null, textContent: `This report has no shot ${name}.` });
  await showFrame(shot, linkedEntry && Number.isFinite(time) ? findNearestFrame(shot, time) : shot.defaultFrame);
}

async function showFrame(shot, frame) {
  const snapshot = findNearest(shot.snapshots, ({ row }) => shot.times[row] - shot.times[frame]);
  const selection = requested = { shot, frame, snapshot };
  Object.assign(getElement('slider'), { max: shot.times.length - 1, value: frame });
  getElement('viewer').ariaBusy = 'true';
  selection.geometry = await decodeGeometry(snapshot);
  if (selection !== requested) return;
  if (shot !== shown?.shot) drawShot(shot, frame);
  shown = selection;
  drawStatus(selection);
  drawSnapshot(selection);
  drawReadout(selection);
  tracePlots.showFrame(frame);
  getElement('viewer').ariaBusy = 'false';
}

function drawShot(shot, frame) {
  getElement('shot-select').value = shot.name;
  for (const element of document.querySelectorAll('.shot-name')) element.textContent = shot.name;
  for (const row of getElement('shots').tBodies[0].rows) {
    row.ariaCurrent = new URLSearchParams(row.querySelector('a').hash.slice(1)).get('shot') === shot.name ? 'true' : null;
  }
  const faults = shot.runs.filter(({ state }) => isFault(state));
  getElement('worst-frame').disabled = shot.worstFrame === null;
  getElement('worst-good-frame').disabled = shot.worstGoodFrame === null;
  getElement('next-fault').disabled = getElement('event-list').hidden = !faults.length;
  getElement('no-events').hidden = faults.length > 0;
  for (const heading of getElement('events').tHead.rows[0].cells) heading.ariaSort = null;
  setChildren(getElement('events').tBodies[0], faults.map(({ state, first, last }) => createRow([
    createElement('a', { href: buildFragment(shot, first) }, shot.formatTime(first)),
    shot.formatTime(last), last - first + 1, state.title, state.explanation,
  ], [3, 4])));
  const frameCount = shot.states.filter((state) => state.category !== 'dark').length;
  getElement('trace-notice').textContent = shot.rowByFrame.size < frameCount
    ? `The numbers of ${shot.rowByFrame.size} of ${frameCount} frames with a plasma are stored, with every extreme; all flags are shown. A report made with --shot stores more.` : '';
  drawTimeline(shot);
  tracePlots.showShot(shot, frame);
}

function drawStatus({ shot, frame, snapshot }) {
  const state = shot.states[frame], time = shot.formatTime(frame);
  const explanation = state.category === 'good' ? '' : `: ${state.explanation}`;
  getElement('status').replaceChildren(
    createElement('b', {}, `Shot ${shot.name}, ${time} s`), `, frame ${frame + 1} of ${shot.times.length} `,
    createElement('i', { class: `swatch ${state.category}` }), createElement('b', {}, state.title), explanation);
  getElement('status').title = getElement('status').textContent;
  getElement('slider').ariaValueText = `${time} seconds, ${state.title}`;
  getElement('time-input').value = time;
  getElement('frame-link').href = buildFragment(shot, frame);
  const notices = [];
  if (!shot.rowByFrame.has(frame) && state.category !== 'dark') notices.push("This frame's numbers are not stored. ");
  if (snapshot.row !== frame) {
    notices.push("This frame's image is not stored, so the image and the cross-section are of ",
      createElement('a', { href: buildFragment(shot, snapshot.row), class: 'number' }, `${shot.formatTime(snapshot.row)} s`), '.');
  } else if (snapshot.image === null) notices.push('The movie has no frame at the time of this record.');
  getElement('frame-notice').replaceChildren(...notices);
}

function drawSnapshot({ shot, frame, snapshot, geometry }) {
  const state = shot.states[snapshot.row], time = `${shot.formatTime(snapshot.row)}\u00a0s`;
  const prefix = snapshot.row === frame ? '' : 'Nearest stored: ';
  const image = getElement('frame');
  image.hidden = snapshot.image === null;
  if (!image.hidden) Object.assign(image, { src: snapshot.image, alt: `Camera frame of shot ${shot.name} at ${time}, ${state.title}` });
  getElement('frame-caption').textContent = `${prefix}${prefix ? 'frame' : 'Frame'} at ${time}.`;
  getElement('cross-section-caption').textContent = `${prefix}${prefix ? 'cross' : 'Cross'}-section at ${time}.`;
  const gapTexts = data.gapNames.map((name) => {
    const { value } = shot.getSample(data.traces.findIndex((trace) => trace.name === `gap_${name}_cm`), snapshot.row);
    return `${name} ${value?.toFixed(1) ?? ''}`;
  });
  drawLimbs(geometry, state);
  drawCrossSection(geometry, state, gapTexts);
  getElement('cross-section').ariaLabel = `Cross-section of shot ${shot.name} at ${time}. The table that follows has its values.`;
}

function drawReadout({ shot, frame }) {
  const rows = data.traces.map((trace, column) => {
    const { value, label, halfWidth, error } = shot.getSample(column, frame);
    const [text, ...others] = [value, halfWidth, label].map((number) => formatValue(trace, number));
    if (trace.isError) return createRow([trace.title, '', '', '', text], [0]);
    const row = createRow([trace.title, text, ...others, formatError(trace, error)], [0]);
    if (shot.states[frame].quality === 'out_of_range' && value !== null && trace.trainingRange) {
      const [min, max] = trace.trainingRange;
      if (value < min || value > max) {
        const note = `trained on ${formatValue(trace, min)} to ${formatValue(trace, max)}`;
        row.cells[0].append(createElement('div', { class: 'note' }, createElement('i', { class: 'swatch flagged' }), note));
      }
    }
    return row;
  });
  getElement('readout').tBodies[0].replaceChildren(...rows.filter((_, column) => tracePlots.isShown(column)));
}

function downloadTraces() {
  const { shot } = shown, header = ['frame', 'time_s', 'quality', 'silent_error'];
  const getKeys = (trace) => (trace.isError ? ['value'] : trace.categories.length ? ['value', 'label'] : ['value', 'halfWidth', 'label']);
  const suffixes = { value: '', halfWidth: '_half_width_90', label: '_label' };
  header.push(...data.traces.flatMap((trace) => getKeys(trace).map((key) => trace.name + suffixes[key])));
  downloadCsv(shot.name, [header, ...shot.positions.map((frame) => [
    frame + 1, shot.formatTime(frame), shot.states[frame].quality, shot.states[frame].category === 'silent',
    ...data.traces.flatMap((trace, column) => getKeys(trace).map((key) => formatValue(trace, shot.getSample(column, frame)[key]))),
  ])]);
}

const findPositionFrom = (frame, isForward) => (isForward
  ? requested.shot.positions.find((position) => position >= frame)
  : requested.shot.positions.findLast((position) => position <= frame));

function selectSliderFrame({ target }) {
  const frame = Number(target.value), isForward = frame > requested.frame;
  // A key moves the slider by one, and must not fall back to the position that it left.
  const isStep = Math.abs(frame - requested.frame) === 1;
  selectFrame((isStep ? findPositionFrom(frame, isForward) : undefined)
    ?? findNearest(requested.shot.positions, (position) => position - frame));
}

function selectNextFault() {
  const firstFrames = requested.shot.runs.filter(({ state }) => isFault(state)).map(({ first }) => first);
  selectFrame(firstFrames.find((frame) => frame > requested.frame) ?? firstFrames[0]);
}

// Also for a link to the current fragment, which would otherwise do nothing.
async function followLink(event) {
  const link = event.target.closest('a[href^="#shot="]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  await navigate(link.getAttribute('href'));
  getElement('slider').focus({ preventScroll: true });
  if (getElement('panels').getBoundingClientRect().top < 0) getElement('viewer').scrollIntoView();
}

const [imageWidth, imageHeight] = data.imageSize;
Object.assign(getElement('frame-stack').style, {
  aspectRatio: `${imageWidth} / ${imageHeight}`, maxWidth: `${(MAX_FRAME_HEIGHT * imageWidth) / imageHeight}px`,
});
for (const { name, role, isSynthetic } of data.shots) {
  getElement('shot-select').add(new Option(`${name} (${role}${isSynthetic ? ', synthetic' : ''})`, name));
}
await showLocation();

for (const [id, type, listener] of [
  ['shot-select', 'change', ({ target }) => navigate(`#${new URLSearchParams({ shot: target.value })}`)],
  ['time-input', 'change', ({ target }) => target.value && selectFrame(findNearestFrame(requested.shot, target.valueAsNumber))],
  ['slider', 'input', selectSliderFrame],
  ['previous-frame', 'click', () => selectFrame(findPositionFrom(requested.frame - 1, false))],
  ['next-frame', 'click', () => selectFrame(findPositionFrom(requested.frame + 1, true))],
  ['worst-frame', 'click', () => selectFrame(requested.shot.worstFrame)],
  ['worst-good-frame', 'click', () => selectFrame(requested.shot.worstGoodFrame)],
  ['next-fault', 'click', selectNextFault],
  ['zoom-in', 'click', () => tracePlots.zoom(1 / 3)],
  ['zoom-out', 'click', () => tracePlots.zoom(3)],
  ['zoom-reset', 'click', () => tracePlots.setRange(-Infinity, Infinity)],
  ['show-errors', 'change', () => tracePlots.showShot(shown.shot, shown.frame)],
  ['show-limbs', 'change', ({ target }) => getElement('limbs').toggleAttribute('hidden', !target.checked)],
  ['download-traces', 'click', downloadTraces],
]) getElement(id)?.addEventListener(type, listener);
document.addEventListener('click', followLink);
addEventListener('popstate', showLocation);
addEventListener('resize', () => drawSnapshot(shown));
