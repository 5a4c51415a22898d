// Polls status.json, and says first whether anything is wrong.

import { Card } from "./card.js";
import { answered, History } from "./history.js";
import { clock, count, element, fact, percent, show } from "./text.js";

const interval = 1000, timeout = 4000; // milliseconds
const savedOver = 60; // seconds

const tones = { well: "teal", unused: "", degraded: "amber", failed: "red" };
const byId = (id) => document.getElementById(id);

const own = new History();
let cards = new Map();
let lastContact;

function showState(text, tone) {
  const state = byId("state");
  if (state.textContent !== text) state.textContent = text;
  state.className = tone;
  document.title = tone === "teal" ? "Levee" : `⚠ ${text} · Levee`;
}

// summarise names the first few troubles, the worst first.
function summarise({ conditions, whyNotReady }) {
  const [failed, degraded] = ["failed", "degraded"].map((level) => conditions.filter((c) => c.level === level));
  const words = [...failed, ...degraded].map((c) => c.sentence);
  if (whyNotReady) words.push(`Not ready: ${whyNotReady}`);
  if (words.length === 0) return ["Ready", "teal"];
  const more = words.length > 3 ? [`${words.length - 3} more`] : [];
  return [[...words.slice(0, 3), ...more].join(" · "), failed.length > 0 ? "red" : "amber"];
}

function condition({ level, sentence, since, why, cause }) {
  const item = element("li", tones[level], element("b", "", sentence), element("small", "", `since ${clock(since)}`));
  if (why) item.append(element("p", "", why));
  if (cause) item.append(element("code", "", cause));
  return item;
}

// saved takes each read that was answered for one statement that the application would have sent, and each
// value that the application has computed for one that it did send.
function saved(rules) {
  const histories = (chosen) => chosen.map((rule) => cards.get(rule.name).history);
  const total = (all, value) => all.reduce((sum, history) => sum + (history.rate(value, savedOver) || 0), 0);
  const serving = histories(rules.filter((rule) => rule.mode === "serve"));
  const [reads, statements] = [total(serving, answered), total([own, ...serving], (p) => p.statements + p.computed)];
  let note = `In the last minute, ${count(reads)} reads a second cost ${count(statements)} statements a second, background work included.`;
  if (reads === 0) note = serving.length > 0 ? "No read was answered in the last minute." : "No rule serves.";
  return fact("Load kept from the database", reads > 0 ? percent(Math.max(1 - statements / reads, 0)) : "–", { note });
}

function draw(status) {
  const { time, version, conditions, instance, rules } = status;
  showState(...summarise(status));
  show(byId("conditions"), conditions.map(condition));
  show(byId("instance"), [fact("Clients", count(instance.gauges.clients)), fact("Version", version)]);
  own.add(instance.history, time);

  // A reload can add, remove and reorder rules.
  const names = rules.map((rule) => rule.name);
  if (JSON.stringify(names) !== JSON.stringify([...cards.keys()])) {
    cards = new Map(names.map((name) => [name, cards.get(name) ?? new Card()]));
    byId("rules").replaceChildren(...[...cards.values()].map((card) => card.node));
  }
  for (const rule of rules) cards.get(rule.name).update(rule, status);
  show(byId("saved"), [saved(rules)]);
  byId("no-rules").hidden = rules.length > 0;
}

async function fetchStatus() {
  try {
    const response = await fetch(`status.json?after=${own.points.at(-1)?.time ?? 0}`, { signal: AbortSignal.timeout(timeout) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const status = await fetchStatus();
  setTimeout(poll, interval);
  document.body.classList.toggle("outdated", !status);
  if (status) {
    lastContact = Date.now();
    draw(status);
  } else {
    showState(lastContact ? `No answer from Levee since ${clock(lastContact)}` : "No answer from Levee", "red");
  }
}

poll();
