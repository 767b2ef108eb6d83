// Formats numbers, durations and names for display.

/** @import { Partition, StuckRecord } from "./types.d.ts" */

const NO_VALUE = "–";
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** @type {[number, string][]} */
const TIME_UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
  [1e-3, "ms"],
];

/** @param {number | null} value */
export const formatCount = (value) => (value === null ? NO_VALUE : integerFormat.format(value));

/** @param {number | null} value */
export const formatCompact = (value) => (value === null ? NO_VALUE : compactFormat.format(value));

/**
 * @param {number} value
 * @param {string} noun
 */
export const formatPlural = (value, noun) => `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | null} seconds */
export function formatDuration(seconds) {
  if (seconds === null) return NO_VALUE;
  if (seconds === 0) return "0";
  const [size, unit] = TIME_UNITS.find(([size]) => seconds >= size) ?? [1e-6, "µs"];
  const value = seconds / size;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${unit}`;
}

/** @param {number} bytes */
export const formatBytes = (bytes) =>
  bytes < 2 ** 20 ? `${formatCount(bytes / 2 ** 10)} KiB` : `${formatCount(bytes / 2 ** 20)} MiB`;

/** @param {number} milliseconds since the Unix epoch */
export const formatAge = (milliseconds) =>
  `${formatDuration(Math.max(1, Math.round((Date.now() - milliseconds) / 1000)))} ago`;

/** @param {Partition} partition */
export const formatPartition = ({ topic, partition }) => `${topic}-${partition}`;

/** @param {StuckRecord} record */
export const formatKey = ({ key }) => (key === "" ? "(empty key)" : (key ?? "(null, or not in memory)"));
