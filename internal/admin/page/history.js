// The points that the server has recorded for one rule, or for the instance.

const kept = 15 * 60_000;

export const answered = (p) => p.hits + p.loaded + p.computed + p.absent + p.rejected;
export const reads = (p) => answered(p) + p.errors + p.unchecked;

export class History {
  points = [];

  add(points, now) {
    const last = this.points.at(-1)?.time ?? 0;
    this.points = [...this.points, ...points.filter((p) => p.time > last)].filter((p) => now - p.time <= kept);
  }

  // rate is the mean over the last seconds that have points, or NaN.
  rate(value, seconds) {
    const recent = this.points.filter((p) => this.points.at(-1).time - p.time < seconds * 1000);
    return recent.reduce((sum, p) => sum + value(p), 0) / recent.length;
  }
}
