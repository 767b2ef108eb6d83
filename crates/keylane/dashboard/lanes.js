// The table of lanes whose first record has failed, with the operator actions for each.

/** @import { Listener, Partition, StuckRecord } from "./types.d.ts" */

import { sendAction } from "./api.js";
import {
  createBadge,
  createButton,
  createCell,
  createClippedText,
  createMutedText,
  findElement,
  showConfirmDialog,
  showRows,
} from "./dom.js";
import { formatCount, formatDuration, formatKey, formatPartition } from "./format.js";

/** @param {StuckRecord} record */
export const hasFailed = ({ attempts, error }) => attempts > 0 || error !== null;

/** @param {StuckRecord} record */
function renderNextAttempt({ is_running, is_held, next_try_ms }) {
  if (is_running) return createBadge("note", "Running");
  const wait = next_try_ms === null ? "Queued" : `in ${formatDuration(Math.max(1, Math.ceil(next_try_ms / 1000)))}`;
  return is_held ? createBadge("critical", `Held · ${wait}`, "It has no attempts left") : wait;
}

/**
 * @param {Listener} listener
 * @param {Partition} partitionStatus
 * @param {StuckRecord} record
 */
function createRow(listener, partitionStatus, record) {
  const { topic, partition } = partitionStatus;
  const { offset } = record;
  const position = `${formatPartition(partitionStatus)} @ ${offset}`;
  const subject = `${formatKey(record)}\n${position}`;
  const sendRecordAction = (/** @type {string} */ action, /** @type {string} */ progressLabel) =>
    sendAction(listener, { action, topic, partition, offset }, () => `${progressLabel} ${position}.`);

  const deadLetterRecord = async () => {
    const consequence = `It is written to ${listener.dead_letter}, and the records behind it continue.`;
    const prompt = { question: "Dead-letter this record?", subject, consequence, confirmLabel: "Dead-letter" };
    if (await showConfirmDialog(prompt)) await sendRecordAction("dead_letter", "Dead-lettering");
  };
  const skipRecord = async () => {
    const consequence = "It counts as finished without being handled, and no copy is kept. This cannot be undone.";
    const prompt = { question: "Skip this record?", subject, consequence, confirmLabel: "Skip", isDestructive: true };
    if (await showConfirmDialog(prompt)) await sendRecordAction("skip", "Skipping");
  };

  return {
    id: [listener.name, listener.group, position],
    cells: [
      createCell("key", createClippedText("code", formatKey(record))),
      createCell("", position),
      createCell(
        "error",
        record.error === null
          ? createMutedText("It failed under an earlier owner")
          : createClippedText("span", record.error),
      ),
      createCell("number", formatCount(record.attempts)),
      createCell("number", formatCount(record.waiting_behind)),
      createCell("when", renderNextAttempt(record)),
      createCell(
        "buttons",
        createButton("Retry now", () => sendRecordAction("retry_now", "Retrying")),
        createButton("Dead-letter", deadLetterRecord),
        createButton("Skip", skipRecord),
      ),
    ],
  };
}

/** @param {Listener} listener */
export function showLanes(listener) {
  const rows = listener.partitions.flatMap((partition) =>
    partition.stuck.filter(hasFailed).map((record) => createRow(listener, partition, record)),
  );
  showRows(findElement("#lanes"), rows, [
    "No lane is stuck",
    "A record that fails appears here, with its key and its error.",
  ]);
}
