// Rates and quantiles between two readings of a rule's figures. NaN means unknown.

export const sum = (counts = {}) => Object.values(counts).reduce((a, b) => a + b, 0);

// quantile interpolates within a bucket, as Prometheus does.
function quantile(q, bounds, counts) {
  const rank = q * counts.at(-1);
  if (!(rank > 0)) return NaN;
  const i = counts.findIndex((count) => count >= rank);
  if (i === bounds.length) return bounds.at(-1);
  const [from, below] = [bounds[i - 1] ?? 0, counts[i - 1] ?? 0];
  return from + ((bounds[i] - from) * (rank - below)) / (counts[i] - below);
}

export function between(then, now) {
  const seconds = (now.time - then.time) / 1000;
  const rate = (pick) => (pick(now.counters) - pick(then.counters)) / seconds;
  const outcomes = (...names) => rate((c) => sum(names.map((name) => c.reads_total?.[name] ?? 0)));
  const [before, after] = [then, now].map((r) => r.histograms.miss_duration_seconds ?? { bounds: [], counts: [0] });
  const misses = after.counts.map((count, i) => count - before.counts[i]);
  return {
    time: now.time,
    hits: outcomes("hit", "local"),
    loaded: outcomes("loaded"),
    absent: outcomes("absent"),
    rejected: outcomes("rejected"),
    errors: outcomes("error"),
    reads: rate((c) => sum(c.reads_total)),
    statements: rate((c) => sum(c.sql_statements_total)),
    p50: quantile(0.5, after.bounds, misses),
    p99: quantile(0.99, after.bounds, misses),
  };
}
