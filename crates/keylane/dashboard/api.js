// The client of the app's HTTP API. Paths are relative, so that the page works under any prefix.

/** @import { Cause, Listener, Overview } from "./types.d.ts" */

import { showNotice } from "./dom.js";

const STATUS_TIMEOUT_MS = 5000;
/** The status of a replay that needs `allow_duplicates`. */
const PRECONDITION_REQUIRED = 428;

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function fetchJson(path, options) {
  // `fetch` rejects a URL with credentials, which a relative path would inherit from user:password@host.
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch(() => {
    throw new Error("The connection failed");
  });
  if (!response.ok) throw new Error((await response.text()).trim() || response.statusText, { cause: response.status });
  return response.json();
}

/** @param {unknown} error */
export const describeError = (error) => (error instanceof Error ? error.message : String(error));

/** @returns {Promise<Overview>} */
export const fetchOverview = () => fetchJson("api/status", { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) });

/**
 * @param {Listener} listener
 * @returns {Promise<Cause[]>}
 */
export const fetchCauses = ({ name, group }) =>
  fetchJson(`api/dead-letters?${new URLSearchParams({ listener: name, group })}`);

/**
 * Posts an action, and shows its result as a notice.
 *
 * @param {Listener} listener
 * @param {{ action: string } & Record<string, unknown>} action
 * @param {(response: { replayed?: number }) => string} formatSuccess
 * @param {(reason: string) => Promise<void>} [onDuplicateRisk]
 */
export async function sendAction({ name, group }, action, formatSuccess, onDuplicateRisk) {
  const body = JSON.stringify({ listener: name, group, ...action });
  try {
    const response = await fetchJson("api/actions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
    });
    showNotice(formatSuccess(response), "good");
  } catch (error) {
    if (onDuplicateRisk && error instanceof Error && error.cause === PRECONDITION_REQUIRED)
      return onDuplicateRisk(error.message);
    showNotice(`The action failed: ${describeError(error)}`, "critical");
  }
  dispatchEvent(new Event("actionsent"));
}
