// Dead letters by cause, and their replay. Grouping scans the whole topic, so it runs only when the count has changed.

/** @import { Cause, Listener } from "./types.d.ts" */

import { describeError, fetchCauses, sendAction } from "./api.js";
import {
  createButton,
  createCell,
  createClippedText,
  createMutedText,
  findElement,
  showConfirmDialog,
  showRows,
} from "./dom.js";
import { formatAge, formatCount, formatPlural } from "./format.js";

/** The delay between two reads, as a multiple of the duration of the last one. */
const COOLDOWN_FACTOR = 10;

/** One listener's dead letters. */
export class DeadLetters {
  /** @type {Cause[] | string | undefined} The rows, or why they could not be read. */
  #causes;
  /** The listener's `dead_lettered` count at the last read, or -1 to force a read. */
  #countAtLastRead = -1;
  #cooldownEndsAt = 0;
  #isReading = false;
  #isReplaying = false;

  /** @param {Listener} listener */
  render(listener) {
    const isStale = this.#countAtLastRead !== listener.counts.dead_lettered || typeof this.#causes === "string";
    if (isStale && Date.now() >= this.#cooldownEndsAt) void this.#loadCauses(listener);
    findElement("#dead-letter-topic").textContent = `in ${listener.dead_letter}, by cause`;
    findElement("#reload").onclick = () => this.#loadCauses(listener);
    const rows = Array.isArray(this.#causes) ? this.#causes.map((cause) => this.#createRow(listener, cause)) : [];
    showRows(findElement("#dead-letters"), rows, this.#getEmptyMessage(listener));
  }

  /**
   * @param {Listener} listener
   * @returns {[string, string]}
   */
  #getEmptyMessage({ dead_letter }) {
    if (this.#causes === undefined) return ["Reading", `Grouping the records in ${dead_letter}.`];
    if (typeof this.#causes === "string") return ["The dead letters cannot be read", this.#causes];
    return ["No dead letters", "Records with no attempts remainingCount appear here, ready to be replayed."];
  }

  /** @param {Listener} listener */
  async #loadCauses(listener) {
    if (this.#isReading) return;
    const startedAt = Date.now();
    this.#isReading = true;
    this.#countAtLastRead = listener.counts.dead_lettered;
    this.#causes = await fetchCauses(listener).catch(describeError);
    this.#isReading = false;
    this.#cooldownEndsAt = Date.now() + (Date.now() - startedAt) * COOLDOWN_FACTOR;
  }

  /**
   * @param {Listener} listener
   * @param {Cause} cause
   */
  async #replayCause(listener, { cause, topic, count, replayed }) {
    const prompt = {
      question: `Replay ${formatPlural(count - replayed, "record")}?`,
      subject: cause,
      consequence: `They go to the end of ${topic}, after any newer records of their keys. Other keylane groups skip them.`,
      confirmLabel: "Replay",
    };
    if (!(await showConfirmDialog(prompt))) return;
    this.#isReplaying = true;
    const action = { action: "replay", filter: { exact_cause: cause, topic } };
    const formatSuccess = (/** @type {{ replayed?: number }} */ response) =>
      `Replayed ${formatPlural(response.replayed ?? 0, "record")}.`;
    await sendAction(listener, action, formatSuccess, async (consequence) => {
      const warning = {
        question: "Replay with duplicates?",
        subject: cause,
        consequence,
        confirmLabel: "Replay anyway",
      };
      if (await showConfirmDialog(warning))
        await sendAction(listener, { ...action, allow_duplicates: true }, formatSuccess);
    });
    this.#isReplaying = false;
    this.#countAtLastRead = -1;
    this.#cooldownEndsAt = 0;
  }

  /**
   * @param {Listener} listener
   * @param {Cause} cause
   */
  #createRow(listener, cause) {
    const remainingCount = cause.count - cause.replayed;
    const disabled = this.#isReplaying || remainingCount === 0 || cause.topic === null;
    const replay = createButton(
      remainingCount > 0 ? `Replay ${formatCount(remainingCount)}` : "Replayed",
      () => this.#replayCause(listener, cause),
      {
        disabled,
      },
    );
    return {
      id: [listener.name, listener.group, cause.cause, cause.topic],
      cells: [
        createCell("key", createClippedText("code", cause.cause)),
        createCell("", cause.topic ?? createMutedText("unknown")),
        createCell("error", createClippedText("span", cause.message ?? "")),
        createCell("number", formatCount(cause.count)),
        createCell("number", formatCount(cause.replayed)),
        createCell("when", formatAge(cause.newest)),
        createCell("buttons", replay),
      ],
    };
  }
}
