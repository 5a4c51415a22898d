// The card of one rule.

import { Chart } from "./chart.js";
import { answered, History, reads } from "./history.js";
import { bytes, count, duration, element, fact, percent, show } from "./text.js";

const averaged = 10; // seconds

const sum = (counts = {}) => Object.values(counts).reduce((a, b) => a + b, 0);
const line = (label, tone, field) => ({ label, tone, value: (point) => point[field] });

const charts = {
  reads: [count, [line("Hits", "teal", "hits"), line("Loaded", "blue", "loaded"), line("Absent", "violet", "absent"),
    line("Rejected", "amber", "rejected"), line("Errors", "red", "errors")]],
  shield: [count, [{ label: "Reads", tone: "teal", value: answered }, line("SQL statements", "blue", "statements")]],
  latency: [duration, [line("Median", "blue", "p50"), line("99th percentile", "violet", "p99")]],
};

// A shadow's misses count as loaded, whoever would fill them.
const computed = (p) => p.computed + p.loaded;

const clientCharts = {
  ...charts,
  reads: [count, [line("Hits", "teal", "hits"), { label: "Computed", tone: "blue", value: computed }, line("Rejected", "amber", "rejected")]],
};

const notes = {
  serve: "",
  shadow: "This rule changes no reply. The outcomes of misses are those that it would have had.",
  bypass: "This rule is switched off. Its keys go to Redis like any others.",
};

function differing({ counters: { audits_total: { same = 0, differs = 0 } = {} } }, term, note) {
  return fact(term, `${count(differs)} of ${count(same + differs)}`, { tone: differs ? "amber" : "", note });
}

function headlines(rule, history) {
  const rate = (value) => history.rate(value, averaged);
  const [all, errors] = [rate(reads), rate((p) => p.errors)];
  const facts = [fact("Reads a second", count(all)), fact("Hit rate", percent(rate((p) => p.hits) / all))];
  if (rule.fill === "client") {
    return [...facts, fact("Computed, a second", count(rate(computed))), fact("Statements a second", count(rate((p) => p.statements)))];
  }
  if (rule.mode === "shadow") {
    return [...facts, fact("Would load, a second", count(rate((p) => p.loaded))), differing(rule, "Compared values that differ")];
  }
  return [...facts, fact("Statements a second", count(rate((p) => p.statements))), fact("Errors a second", count(errors), { tone: errors ? "red" : "" })];
}

function clientFill({ counters: c }) {
  const { stored = 0, provisional = 0, dropped = 0 } = c.client_sets_total ?? {};
  const { filled = 0, in_vain: inVain = 0 } = c.client_waits_total ?? {};
  return [
    fact("Values stored", count(stored)),
    fact("Stored briefly", count(provisional), { note: "They came within max_lag of a change." }),
    fact("Dropped as overtaken", count(dropped), { note: "The key had changed since a miss that was unanswered." }),
    fact("Waits that got a value", `${count(filled)} of ${count(filled + inVain)}`),
  ];
}

function state(rule) {
  const { gauges: g, counters: c, mode, write } = rule;
  const facts = [
    fact("Since start", `${count(sum(c.reads_total) + sum(c.shadow_misses_total))} reads, ${count(sum(c.sql_statements_total))} SQL`),
    fact("Breaker", g.breaker_open ? "open" : "closed", { tone: g.breaker_open ? "red" : "", note: "Opens while loads keep failing. Misses then fail at once." }),
    fact("Index", g.index_capacity ? `${count(g.index_ids)} IDs in ${bytes(g.index_bytes)}` : "none in use"),
  ];
  if (g.index_capacity) facts.push(fact("Index fill", percent(g.index_ids / g.index_capacity), { note: "Of its room for IDs. At 100% it grows by itself." }));
  if (mode === "shadow") {
    const { loaded = 0, absent = 0, rejected = 0, error = 0, unchecked = 0 } = c.shadow_misses_total ?? {};
    facts.push(fact(rule.fill === "client" ? "Left to the application" : "Would have loaded", count(loaded)), fact("Would have found absent", count(absent)), fact("Would have rejected", count(rejected)));
    if (error + unchecked) facts.push(fact("Misses not looked up", count(error + unchecked)));
    return facts;
  }
  facts.push(fact("Keys deleted for changed rows", count(sum(c.invalidations_total))));
  if (rule.fill === "client") {
    if (g.sweep_owed) facts.push(fact("Sweep", "under way", { note: "Every value is being deleted." }));
    return [...facts, ...clientFill(rule)];
  }
  facts.push(differing(rule, "Sampled hits that differed"));
  if (g.sweep_owed) facts.push(fact("Sweep", "under way", { note: "Keys are compared with their rows before they are read." }));
  if (write === "behind") {
    facts.push(
      fact("Backlog", g.backlog_writes ? `${count(g.backlog_writes)}, oldest ${duration(g.backlog_age_seconds)}` : "empty"),
      fact("Dead letters", count(g.dead_letters), { tone: g.dead_letters ? "red" : "" }));
  }
  return facts;
}

function hottest(keys, isLocal) {
  if (!isLocal) return [element("li", "empty", "Key names are shown only on the machine that Levee runs on.")];
  if (keys.length === 0) return [element("li", "empty", "No key is read often.")];
  return keys.map(({ key, reads, explain }) => {
    const item = element("li", "", element("code", "", key), element("span", "", count(reads)));
    item.style.setProperty("--share", `${(100 * reads) / keys[0].reads}%`);
    if (explain) item.append(Object.assign(element("button", "", "Copy EXPLAIN"), { value: explain, title: explain }));
    return item;
  });
}

async function copy({ target }) {
  if (!target.matches("button")) return;
  await navigator.clipboard.writeText(target.value);
  target.textContent = "Copied";
}

export class Card {
  node = document.getElementById("rule").content.firstElementChild.cloneNode(true);
  history = new History();
  #charts;

  constructor() {
    this.node.querySelector(".hot ol").addEventListener("click", copy);
  }

  // update needs node to be in the page.
  update(rule, { time, local }) {
    const part = (selector) => this.node.querySelector(selector);
    this.history.add(rule.history, time);
    this.node.dataset.mode = rule.mode;
    const traits = [rule.mode, rule.type, rule.consistency, rule.fill === "client" ? "fill client" : `write ${rule.write}`];
    show(part("header"), [
      element("h2", "", rule.name), element("code", "pattern", rule.key), element("span", rule.mode === "serve" ? "mode" : "mode amber", traits.join(" · ")),
    ]);
    part("p.note").textContent = notes[rule.mode];
    if (rule.mode === "bypass") return;

    show(part(".headlines"), headlines(rule, this.history));
    show(part(".health dl"), state(rule));
    this.#charts ??= Object.entries(rule.fill === "client" ? clientCharts : charts).map(([name, [format, lines]]) => new Chart(part(`.${name} > div`), format, lines));
    for (const chart of this.#charts) chart.draw(this.history);
    // The list stands still while someone is at it.
    const list = part(".hot ol"), selection = getSelection();
    if (!list.matches(":hover") && (selection.isCollapsed || !selection.containsNode(list, true))) show(list, hottest(rule.hot, local));
  }
}
