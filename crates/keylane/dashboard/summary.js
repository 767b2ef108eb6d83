// The top of the page: the listener's subscription, its diagnostics and its main figures.

/** @import { Finding, Listener, Point } from "./types.d.ts" */

import { sendAction } from "./api.js";
import { createElement, findElement, patchChildren } from "./dom.js";
import { formatBytes, formatCount, formatDuration } from "./format.js";
import { sumPartitions } from "./history.js";

const MAX_LISTED_TOPICS = 4;
const HEALTHY_FINDING = {
  severity: "good",
  title: "Nothing is stuck",
  detail: "No key, limit or outage is delaying this listener.",
};

/**
 * @param {Listener} listener
 * @param {Finding[]} findings
 * @param {Point} now
 */
export function showSummary(listener, findings, now) {
  const { name, group, counts, is_paused } = listener;
  findElement("#name").textContent = name;
  const topics = [...new Set(listener.partitions.map(({ topic }) => topic))];
  const topicSummary = topics.length > MAX_LISTED_TOPICS ? `${topics.length} topics` : topics.join(", ") || "nothing";
  findElement("#facts").textContent =
    `Reads ${topicSummary} in the group ${group} · ${formatBytes(listener.buffer_bytes)} buffered`;

  const [label, action, done] = is_paused ? ["Resume", "resume", "Resumed"] : ["Pause", "pause", "Paused"];
  Object.assign(findElement("#pause"), {
    textContent: label,
    className: is_paused ? "primary" : "",
    onclick: () => sendAction(listener, { action }, () => `${done} the listener.`),
  });

  patchChildren(
    findElement("#findings"),
    (findings.length > 0 ? findings : [HEALTHY_FINDING]).map(({ severity, title, detail }) =>
      createElement(
        "div",
        { className: `finding ${severity}` },
        createElement("strong", {}, title),
        createElement("span", {}, detail),
      ),
    ),
  );

  /** @type {[string, string, string][]} */
  const figures = [
    ["Handled per second", formatCount(now.handled), `${formatCount(counts.handled)} since the start`],
    ["Unfinished", formatCount(now.unfinished), "records not yet finished"],
    ["Lag", formatCount(now.lag), "as lag monitors see it"],
    [
      "Running",
      formatCount(sumPartitions(listener, (partition) => partition.running_lanes)),
      `of ${formatCount(listener.concurrency)} allowed`,
    ],
    ["Record age", formatDuration(now.age), "median, as a call starts"],
    [
      "Dead-lettered",
      formatCount(counts.dead_lettered),
      `${formatCount(counts.retried)} retried, ${formatCount(counts.skipped)} skipped`,
    ],
  ];
  patchChildren(
    findElement("#figures"),
    figures.map(([title, value, note]) =>
      createElement(
        "div",
        { className: "figure" },
        createElement("dt", {}, title),
        createElement("dd", { className: "value" }, value),
        createElement("dd", {}, note),
      ),
    ),
  );
}
