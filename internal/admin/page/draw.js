// Elements, numbers and charts. Strings enter the page only as text nodes.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// show keeps children that have not changed, so that selected text stays selected.
export function show(parent, children) {
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const known = (format) => (n) => (Number.isFinite(n) ? format(n) : "–");

export const count = known((n) => compact.format(n));
export const percent = known((n) => `${Math.floor(n * 1000) / 10}%`);
export const duration = known((s) => (s > 0 && s < 1 ? `${count(s * 1000)} ms` : `${count(s)} s`));
export const bytes = known((n) => (n < 2 ** 20 ? `${count(n / 2 ** 10)} KiB` : `${count(n / 2 ** 20)} MiB`));

// ceiling returns a round number that is no less than n.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= n) ?? 10);
}

// runs splits points at the moments that have no value.
function runs(points) {
  const all = [[]];
  for (const point of points) {
    if (Number.isFinite(point.y)) all.at(-1).push(point);
    else all.push([]);
  }
  return all.filter((run) => run.length > 0);
}

const minSpan = 15_000; // milliseconds

// chart returns a plot and its legend. A series is {label, tone, value(sample)}.
export function chart(samples, series, format) {
  const now = samples.at(-1).time;
  const span = Math.max(minSpan, now - (samples[1]?.time ?? now));
  const values = series.flatMap((s) => samples.map(s.value)).filter(Number.isFinite);
  const top = ceiling(Math.max(0, ...values) || 1);

  const paths = series.toReversed().flatMap(({ tone, value }) => {
    const points = samples.map((s) => ({ x: 100 - (100 * (now - s.time)) / span, y: 100 - (100 * value(s)) / top }));
    if (!samples.some(value)) return [];
    return runs(points).flatMap((run) => {
      const line = `M${run.map((p) => `${p.x},${p.y}`).join("L")}h0`;
      return [shape("path", { class: `area ${tone}`, d: `${line}V100H${run[0].x}Z` }), shape("path", { class: tone, d: line })];
    });
  });
  const labels = (className, texts) => element("div", className, ...texts.map((text) => element("span", "", text)));
  const grid = shape("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" });
  const entry = (s) => element("li", s.tone, s.label, element("b", "", format(s.value(samples.at(-1)))));
  return [
    element("div", "plot",
      labels("ticks", [format(top), format(top / 2), "0"]),
      shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, grid, ...paths),
      labels("times", [`${Math.round(span / 1000)} s ago`, "now"])),
    element("ul", "legend", ...series.map(entry)),
  ];
}
