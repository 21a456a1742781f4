// One uPlot for each trace. They share the shot, the selected frame and the zoom.
const TRACE_HEIGHT = 165, MIN_BAND_WIDTH = 3;
const BAND_COLOURS = { dark: `${colours.NO_PLASMA}44`, flagged: `${colours.FLAGGED}44`, silent: `${colours.SILENT_ERROR}55` };

function describeSample(trace, { value, label, halfWidth }) {
  const parts = [formatValue(trace, value) + (halfWidth === null ? '' : ` ± ${formatValue(trace, halfWidth)}`)];
  if (label !== null) parts.push(`label ${formatValue(trace, label)}`);
  return parts.filter(Boolean).join(', ');
}

class TracePlots {
  constructor(selectFrame) {
    this.selectFrame = selectFrame;
    this.range = [0, 1];
    this.plots = data.traces.map((trace, column) => this.createPlot(trace, column));
  }

  createPlot(trace, column) {
    const caption = createElement('span', {});
    const figure = createElement('figure', {}, createElement('figcaption', {}, createElement('b', {}, trace.title), ' ', caption));
    getElement('traces').append(figure);
    const bound = { stroke: 'transparent', points: { show: false } };
    // A point between two gaps has no line.
    const buildLine = (stroke, size) => ({ stroke, width: 1.3, points: { show: true, size, fill: stroke } });
    const options = {
      width: figure.clientWidth,
      height: TRACE_HEIGHT,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 4 }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => this.range } },
      axes: [
        { size: 24, gap: 2, ticks: { size: 4 }, space: 65, label: 'time (s)', labelSize: 16, labelFont: '12px system-ui, sans-serif', values: formatTicks },
        { size: 58, ticks: { size: 4 }, space: 24, values: formatTicks },
      ],
      series: [
        {}, bound, bound, buildLine(colours.PREDICTION, 2.5), buildLine(colours.FLAGGED, 4),
        { stroke: colours.LABEL, width: 1, dash: [4, 3], points: { show: true, size: 1.5, fill: colours.LABEL } },
      ],
      bands: [{ series: [1, 2], fill: `${colours.PREDICTION}33` }],
      hooks: {
        drawAxes: [(plot) => this.drawStates(plot)],
        draw: [(plot) => this.drawSelection(plot)],
        setCursor: [(plot) => this.updateCaption(column, plot.cursor.left >= 0 ? this.shot?.positions[plot.cursor.idx] : undefined)],
        setSelect: [(plot) => {
          const { left, width } = plot.select;
          if (width > 0) this.setRange(plot.posToVal(left, 'x'), plot.posToVal(left + width, 'x'));
          plot.setSelect({ width: 0, height: 0 }, false);
        }],
      },
    };
    if (trace.isError) options.scales.y = { range: (_, __, max) => uPlot.rangeNum(0, max || 1, 0.1, true) };
    if (trace.categories.length) {
      options.scales.y = { range: [-0.5, trace.categories.length - 0.5] };
      Object.assign(options.axes[1], { splits: () => [...trace.categories.keys()], values: () => trace.categories });
    }
    const plot = new uPlot(options, options.series.map(() => []), figure);
    plot.over.addEventListener('click', ({ clientX }) => {
      this.selectFrame(findNearestFrame(this.shot, plot.posToVal(clientX - plot.over.getBoundingClientRect().left, 'x')));
    });
    plot.over.addEventListener('dblclick', () => this.setRange(-Infinity, Infinity));
    new ResizeObserver(() => {
      if (figure.clientWidth && figure.clientWidth !== plot.width) plot.setSize({ width: figure.clientWidth, height: TRACE_HEIGHT });
    }).observe(figure);
    return { plot, figure, caption };
  }

  // The series are time, upper and lower bound, good values, flagged values and labels. uPlot breaks
  // a line at null, and continues it over undefined.
  buildSeries(column) {
    const { shot } = this, trace = data.traces[column], series = [[], [], [], [], [], []];
    const isRelative = getElement('show-errors').checked && !trace.isError && !trace.categories.length;
    for (const frame of shot.positions) {
      const { value, label, halfWidth, error } = shot.getSample(column, frame), { category } = shot.states[frame];
      const [shown, reference] = isRelative ? [error, label === null ? null : 0] : [value, label];
      const good = category === 'flagged' ? null : shown;
      const [upper, lower] = [1, -1].map((sign) => (good === null || halfWidth === null ? null : good + sign * halfWidth));
      const point = [shot.times[frame], upper, lower, good, category === 'flagged' ? shown : null, reference];
      if (!shot.rowByFrame.has(frame) && category !== 'dark') point.fill(undefined, category === 'silent' ? 1 : 4);
      point.forEach((number, index) => series[index].push(number));
    }
    return series;
  }

  showShot(shot, frame) {
    if (shot !== this.shot) this.range = this.clampRange(shot, -Infinity, Infinity);
    Object.assign(this, { shot, frame });
    this.plots.forEach(({ plot, figure }, column) => {
      const series = this.buildSeries(column), trace = data.traces[column];
      const values = [...series[3], ...series[4]].filter(Number.isFinite);
      // Such as an X-point that the shot never has.
      figure.hidden = !shot.hasNumbers(column);
      plot.setData(series);
      const [min, max] = [Math.min, Math.max].map((select) => values.reduce((a, b) => select(a, b), values[0] ?? null));
      const span = values.length ? `from ${formatValue(trace, min)} to ${formatValue(trace, max)}` : 'no prediction to show';
      const description = `${trace.title} against time in shot ${shot.name}: ${span}. Download CSV gives its numbers.`;
      fillElement(plot.ctx.canvas, { role: 'img', 'aria-label': description }, []);
    });
  }

  isShown(column) {
    return !this.plots[column].figure.hidden;
  }

  showFrame(frame) {
    const [min, max] = this.range, time = this.shot.times[frame];
    this.frame = frame;
    if (time < min || time > max) this.zoom(1);
    this.plots.forEach(({ plot }, column) => {
      plot.redraw(false);
      this.updateCaption(column);
    });
  }

  updateCaption(column, frame = this.frame) {
    if (!this.shot) return;
    const text = describeSample(data.traces[column], this.shot.getSample(column, frame)) || 'no value';
    this.plots[column].caption.textContent = `${text} at ${this.shot.formatTime(frame)} s`;
  }

  clampRange({ times }, min, max) {
    const margin = 0.01 * (times.at(-1) - times[0]) || 0.001, [start, end] = [times[0] - margin, times.at(-1) + margin];
    const width = Math.min(Math.max(max - min, (end - start) * 1e-6), end - start);
    const left = Math.min(Math.max(min, start), end - width);
    return [left, left + width];
  }

  setRange(min, max) {
    this.range = this.clampRange(this.shot, min, max);
    for (const { plot } of this.plots) plot.setScale('x', { min: this.range[0], max: this.range[1] });
  }

  // Multiplies the range by `factor`, around the selected frame.
  zoom(factor) {
    const halfWidth = (factor * (this.range[1] - this.range[0])) / 2, time = this.shot.times[this.frame];
    this.setRange(time - halfWidth, time + halfWidth);
  }

  fillTimeSpan(plot, first, last, minWidth, colour) {
    const { left, top, width, height } = plot.bbox, margin = (minWidth * uPlot.pxRatio) / 2;
    const [start, end] = [first, last].map((frame) => plot.valToPos(this.shot.times[frame], 'x', true));
    const [from, to] = [Math.max(start - margin, left), Math.min(end + margin, left + width)];
    plot.ctx.save();
    plot.ctx.fillStyle = colour;
    if (from < to) plot.ctx.fillRect(from, top, to - from, height);
    plot.ctx.restore();
  }

  drawStates(plot) {
    for (const { state, first, last } of this.shot?.runs ?? []) {
      if (state.category !== 'good') this.fillTimeSpan(plot, first, last, MIN_BAND_WIDTH, BAND_COLOURS[state.category]);
    }
  }

  drawSelection(plot) {
    if (this.shot) this.fillTimeSpan(plot, this.frame, this.frame, 1, colours.LABEL);
  }
}

// uPlot's own format rounds to three decimals, which repeats labels in a deep zoom.
function formatTicks(_, ticks) {
  return ticks.map((tick) => {
    const isExtreme = tick && (Math.abs(tick) >= 1e6 || Math.abs(tick) < 1e-4), rounded = Number(tick.toPrecision(10));
    return isExtreme ? rounded.toExponential() : String(rounded);
  });
}
