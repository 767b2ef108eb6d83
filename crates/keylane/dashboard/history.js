// Derives rates and quantiles from a listener's counters, and keeps the last few minutes of them.

/** @import { Listener, Partition, Point } from "./types.d.ts" */

const RETENTION_SECONDS = 600;
/** The sliding window over which rates and quantiles are smoothed. */
const WINDOW_SECONDS = 3.5;

/**
 * @param {Listener} listener
 * @param {(partition: Partition) => number} value
 */
export const sumPartitions = ({ partitions }, value) =>
  partitions.reduce((sum, partition) => sum + value(partition), 0);

/**
 * Estimates a quantile of the samples added to a histogram between `before` and `after`, as Prometheus does.
 *
 * @param {number} quantile
 * @param {number[]} bounds
 * @param {{ counts: number[] }} before
 * @param {{ counts: number[] }} after
 */
function estimateQuantile(quantile, bounds, before, after) {
  const counts = after.counts.map((count, index) => count - (before.counts[index] ?? 0));
  let rank = quantile * counts.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of counts.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (count > 0 && rank <= count) return lower + (((bounds[index] ?? lower) - lower) * rank) / count;
    rank -= count;
  }
  return null;
}

/** @param {Listener} listener */
const countFailures = ({ counts }) => counts.retried + counts.dead_lettered + counts.skipped;

/**
 * @param {number} seconds
 * @returns {Point}
 */
function createEmptyPoint(seconds) {
  return { seconds, handled: null, failed: null, lag: null, unfinished: null, median: null, p99: null, age: null };
}

export class History {
  /** @type {Point[]} */
  points = [];
  /** @type {{ seconds: number, listener: Listener }[]} */
  #recentSamples = [];

  /**
   * @param {Listener} listener
   * @param {number[]} bounds
   */
  addSample(listener, bounds) {
    const seconds = Date.now() / 1000;
    // A counter that has decreased means that the app has restarted.
    this.#recentSamples = this.#recentSamples.filter(
      (earlier, index, all) =>
        (seconds - earlier.seconds < WINDOW_SECONDS || index === all.length - 1) &&
        earlier.listener.counts.handled <= listener.counts.handled &&
        countFailures(earlier.listener) <= countFailures(listener),
    );
    const point = createEmptyPoint(seconds);
    // Without partitions the lag is unknown, and 0 would be misleading.
    if (listener.partitions.length > 0) {
      point.lag = sumPartitions(listener, (partition) => partition.lag);
      point.unfinished = sumPartitions(listener, (partition) => partition.unfinished);
    }
    const [first] = this.#recentSamples;
    if (first && first.seconds < seconds) {
      const [before, elapsed] = [first.listener, seconds - first.seconds];
      point.handled = (listener.counts.handled - before.counts.handled) / elapsed;
      point.failed = (countFailures(listener) - countFailures(before)) / elapsed;
      point.median = estimateQuantile(0.5, bounds, before.handler_time, listener.handler_time);
      point.p99 = estimateQuantile(0.99, bounds, before.handler_time, listener.handler_time);
      point.age = estimateQuantile(0.5, bounds, before.record_age, listener.record_age);
    }
    this.#recentSamples.push({ seconds, listener });
    this.#appendPoint(point);
    return point;
  }

  /** Leaves a gap in the charts. */
  addGap() {
    this.#recentSamples = [];
    this.#appendPoint(createEmptyPoint(Date.now() / 1000));
  }

  /** @param {Point} point */
  #appendPoint(point) {
    this.points = [...this.points.filter(({ seconds }) => point.seconds - seconds < RETENTION_SECONDS), point];
  }
}
