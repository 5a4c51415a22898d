// A chart of a History, whose legend reads out the point under the pointer, or else the latest.

import { clock } from "./text.js";

const height = 170, leastSpan = 60; // pixels, and seconds

// colour resolves one of the style sheet's, for the canvas.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export class Chart {
  #plot;
  #lines;

  // A line is {label, tone, value(point)}.
  constructor(parent, format, lines) {
    const [muted, grid] = [colour("muted"), { stroke: colour("line"), width: 1 }];
    const axis = { stroke: muted, grid, ticks: { show: false }, font: "11px system-ui" };
    const readOut = (show) => (plot, value, series, index) => show(index === null ? plot.data[series].at(-1) : value);
    this.#lines = lines;
    this.#plot = new uPlot({
      width: parent.clientWidth,
      height,
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - leastSpan), last] },
        y: { range: (_, __, top) => [0, top * 1.1 || 1] },
      },
      axes: [
        { ...axis, size: 24, space: 90, values: (_, times) => times.map((s) => new Date(s * 1000).toLocaleTimeString("en-GB")) },
        { ...axis, size: 54, values: (_, values) => values.map(format) },
      ],
      series: [
        { label: "At", value: readOut((s) => (s ? clock(s * 1000) : "–")) },
        ...lines.map(({ label, tone }) => ({ label, stroke: colour(tone), width: 1.75, points: { show: false }, value: readOut(format) })),
      ],
    }, this.#columns([]), parent);
    new ResizeObserver(() => requestAnimationFrame(() => this.#plot.setSize({ width: parent.clientWidth, height }))).observe(parent);
  }

  #columns(points) {
    return [points.map((p) => p.time / 1000), ...this.#lines.map(({ value }) => points.map(value))];
  }

  draw(history) {
    this.#plot.setData(this.#columns(history.points));
  }
}
