// The table of this instance's assigned partitions, with the member that owns each.

/** @import { Listener, Partition } from "./types.d.ts" */

import { sendAction } from "./api.js";
import {
  createBadge,
  createButton,
  createCell,
  createClippedText,
  createMutedText,
  findElement,
  showRows,
} from "./dom.js";
import { formatCount, formatKey, formatPartition, formatPlural } from "./format.js";
import { hasFailed } from "./lanes.js";

/** @param {Partition} partition */
function renderState({ is_paused, stuck: [oldest], stall, unfinished }) {
  if (is_paused) return createBadge("warning", "Paused");
  if (oldest && hasFailed(oldest))
    return oldest.is_held ? createBadge("critical", "Held") : createBadge("warning", "Retrying");
  if (stall !== null) return createBadge("note", "Backpressure", stall);
  return createBadge("good", unfinished > 0 ? "Working" : "Caught up");
}

/**
 * @param {Listener} listener
 * @param {Partition} partitionStatus
 */
function createRow(listener, partitionStatus) {
  const { topic, partition, stuck } = partitionStatus;
  const name = formatPartition(partitionStatus);
  const [label, action, done] = partitionStatus.is_paused
    ? ["Resume", "resume_partition", "Resumed"]
    : ["Pause", "pause_partition", "Paused"];
  const togglePause = () => sendAction(listener, { action, topic, partition }, () => `${done} ${name}.`);
  const figures = [
    partitionStatus.committed,
    partitionStatus.lag,
    partitionStatus.unfinished,
    partitionStatus.running_lanes,
    partitionStatus.waiting_lanes,
    partitionStatus.parked_lanes,
  ];
  return {
    id: [listener.name, listener.group, name],
    cells: [
      createCell("name", name),
      createCell("", String(partitionStatus.member)),
      createCell("when", renderState(partitionStatus)),
      ...figures.map((figure) => createCell("number", formatCount(figure))),
      createCell("key", stuck[0] ? createClippedText("code", formatKey(stuck[0])) : createMutedText("–")),
      createCell("buttons", createButton(label, togglePause, { disabled: listener.is_paused })),
    ],
  };
}

/** @param {Listener} listener */
export function showPartitions(listener) {
  const { members, connected_members, rebalances, partitions } = listener;
  findElement("#members").textContent =
    `${connected_members} of ${formatPlural(members, "member")} connected · ${formatPlural(rebalances, "rebalance")}`;
  showRows(
    findElement("#partitions"),
    partitions.map((partition) => createRow(listener, partition)),
    ["No partitions", "The group has assigned none to this instance."],
  );
}
