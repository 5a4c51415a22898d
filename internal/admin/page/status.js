// Polls status.json and draws a card for each rule. The history lives in this tab.

import { bytes, chart, count, duration, element, percent, show } from "./draw.js";
import { between, sum } from "./rates.js";

const interval = 1000, timeout = 5000, averaged = 5000, remembered = 120_000; // milliseconds

const line = (label, tone, field) => ({ label, tone, value: (sample) => sample[field] });
const charts = {
  reads: [count, line("Hits", "teal", "hits"), line("Loaded", "blue", "loaded"), line("Absent", "violet", "absent"),
    line("Rejected", "amber", "rejected"), line("Errors", "red", "errors")],
  shield: [count, { label: "Reads served", tone: "teal", value: (s) => s.reads - s.errors }, line("SQL statements", "blue", "statements")],
  latency: [duration, line("Median", "blue", "p50"), line("99th percentile", "violet", "p99")],
};

const fact = (term, text, tone) => element("div", "", element("dt", "", term), element("dd", tone, text));

function health({ gauges: g, counters: c, mode, write }) {
  const { same = 0, differs = 0 } = c.audits_total ?? {};
  const facts = [
    fact("Since start", `${count(sum(c.reads_total))} reads, ${count(sum(c.sql_statements_total))} SQL`),
    g.breaker_open ? fact("Breaker", "open: misses fail at once", "red") : fact("Breaker", "closed"),
    fact("Index", g.index_capacity ? `${count(g.index_ids)} IDs in ${bytes(g.index_bytes)}` : "none in use"),
    fact("Index fill", percent(g.index_ids / g.index_capacity)),
    fact("Binlog invalidations", count(sum(c.invalidations_total))),
    fact("Audited hits", `${count(differs)} of ${count(same + differs)} differed`, differs ? "amber" : ""),
  ];
  if (sum(c.changed_in_place_total)) facts.push(fact("Changed in place", "these keys are no cache", "red"));
  if (write === "behind") {
    facts.push(
      fact("Backlog", g.backlog_writes ? `${count(g.backlog_writes)}, oldest ${duration(g.backlog_age_seconds)}` : "empty"),
      fact("Dead letters", count(g.dead_letters), g.dead_letters ? "red" : ""));
  }
  if (mode === "shadow") {
    facts.push(...Object.entries(c.shadow_misses_total ?? {}).map(([outcome, n]) => fact(`Shadow: ${outcome}`, count(n))));
  }
  return facts;
}

function hottest(keys) {
  if (keys.length === 0) return [element("li", "empty", "No key is read often.")];
  return keys.map(({ key, reads }) => {
    const item = element("li", "", element("code", "", key), element("span", "", count(reads)));
    item.style.setProperty("--share", `${(100 * reads) / keys[0].reads}%`);
    return item;
  });
}

class Card {
  node = document.getElementById("rule").content.firstElementChild.cloneNode(true);
  #readings = [];
  #samples = [];

  update(rule) {
    this.#record(rule);
    const now = this.#samples.at(-1);
    const part = (selector) => this.node.querySelector(selector);
    show(part("header"), [
      element("h2", "", rule.name),
      element("code", "pattern", rule.key),
      element("span", rule.mode === "serve" ? "mode" : "mode amber", `${rule.mode} · write ${rule.write}`),
    ]);
    show(part(".headlines"), [
      fact("Reads a second", count(now.reads)),
      fact("Statements a second", count(now.statements)),
      fact("Hit rate", percent(now.hits / now.reads)),
      fact("Errors a second", count(now.errors), now.errors ? "red" : ""),
    ]);
    for (const [name, [format, ...series]] of Object.entries(charts)) {
      show(part(`.${name} > div`), chart(this.#samples, series, format));
    }
    show(part(".hot ol"), hottest(rule.hot));
    show(part(".health dl"), health(rule));
  }

  #record(rule) {
    const last = this.#readings.at(-1);
    const fell = (name) => sum(rule.counters[name]) < sum(last.counters[name]);
    if (last && (fell("reads_total") || fell("sql_statements_total"))) this.#readings = []; // Levee restarted.
    // After a pause no earlier reading is left, and the charts show a gap.
    this.#readings = [...this.#readings, rule].filter((r) => rule.time - r.time < averaged + interval / 2);
    this.#samples = [...this.#samples, between(this.#readings[0], rule)].filter((s) => rule.time - s.time <= remembered);
  }
}

function showState(text, tone) {
  const state = document.getElementById("state");
  if (state.textContent !== text) state.textContent = text;
  state.className = tone;
}

let cards = new Map();

function draw({ time, ready, instance: { gauges }, rules }) {
  if (!ready) showState("Starting", "amber");
  else if (rules.some((rule) => rule.gauges.breaker_open)) showState("The database is failing", "amber");
  else showState("Ready", "teal");
  show(document.getElementById("instance"), [
    fact("Clients", count(gauges.clients)),
    fact("Binlog", gauges.binlog_following ? `${duration(gauges.binlog_lag_seconds)} behind` : "not followed"),
  ]);

  // A reload can add, remove and reorder rules.
  const names = rules.map((rule) => rule.name);
  if (JSON.stringify(names) !== JSON.stringify([...cards.keys()])) {
    cards = new Map(names.map((name) => [name, cards.get(name) ?? new Card()]));
    document.getElementById("rules").replaceChildren(...[...cards.values()].map((card) => card.node));
  }
  for (const rule of rules) cards.get(rule.name).update({ ...rule, time });
  document.getElementById("no-rules").hidden = rules.length > 0;
}

async function poll() {
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(timeout) });
    if (!response.ok) throw new Error(await response.text());
    draw(await response.json());
  } catch (error) {
    console.error(error);
    showState("No answer from Levee; retrying", "red");
  }
  setTimeout(poll, interval);
}

poll();
