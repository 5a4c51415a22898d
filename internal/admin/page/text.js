// Elements and numbers. Strings enter the page only as text nodes.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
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

export const fact = (term, text, { tone, note } = {}) =>
  element("div", "", element("dt", "", term), element("dd", tone, text), ...(note ? [element("dd", "note", note)] : []));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const known = (format) => (n) => (Number.isFinite(n) ? format(n) : "–");

export const count = known((n) => compact.format(n));
export const percent = known((n) => `${Math.floor(n * 1000) / 10}%`);
export const duration = known((s) => (s > 0 && s < 1 ? `${count(s * 1000)} ms` : `${count(s)} s`));
export const bytes = known((n) => (n < 2 ** 20 ? `${count(n / 2 ** 10)} KiB` : `${count(n / 2 ** 20)} MiB`));

// clock gives the date too, unless it is today's.
export function clock(time) {
  const at = new Date(time);
  return at.toDateString() === new Date().toDateString() ? at.toLocaleTimeString("en-GB") : at.toLocaleString("sv-SE");
}
