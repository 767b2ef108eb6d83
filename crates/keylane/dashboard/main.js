// Polls the app's status every second, and shows the selected listener.

/** @import { Listener, Overview, Point } from "./types.d.ts" */

import { describeError, fetchOverview } from "./api.js";
import { showCharts } from "./charts.js";
import { DeadLetters } from "./dead-letters.js";
import { createElement, findElement, patchChildren } from "./dom.js";
import { formatAge } from "./format.js";
import { History } from "./history.js";
import { showLanes } from "./lanes.js";
import { showPartitions } from "./partitions.js";
import { showSummary } from "./summary.js";

const POLL_INTERVAL_MS = 1000;
const STOPPED = ["The app has stopped", "Its log says why."];
const STARTING = ["The app is starting", "Its listeners appear once it has connected to Kafka."];

/** @type {Map<string, { history: History, deadLetters: DeadLetters }>} */
const listenerStates = new Map();
/** @type {number | undefined} */
let lastResponseAt;
/** Shows the latest status again. */
let redraw = () => {};

/** @param {Listener} listener */
const getListenerHash = ({ group, name }) => `#${encodeURIComponent(group)}/${encodeURIComponent(name)}`;

/** @param {Listener} listener */
function getListenerState(listener) {
  const state = listenerStates.get(getListenerHash(listener)) ?? {
    history: new History(),
    deadLetters: new DeadLetters(),
  };
  listenerStates.set(getListenerHash(listener), state);
  return state;
}

/**
 * @param {Overview} overview
 * @param {Point[]} points one for each listener
 */
function showOverview({ phase, listeners, findings }, points) {
  const selectedIndex = Math.max(0, listeners.map(getListenerHash).indexOf(location.hash));
  const getFindings = (/** @type {number} */ index) => findings.filter(({ listener }) => listener === index);
  const createTab = (/** @type {Listener} */ listener, /** @type {number} */ index) => {
    const className = getFindings(index)[0]?.severity ?? "good";
    return createElement(
      "a",
      { href: getListenerHash(listener), className, ariaCurrent: String(index === selectedIndex) },
      listener.name,
    );
  };
  patchChildren(findElement("#listeners"), listeners.map(createTab));

  const [listener, point] = [listeners[selectedIndex], points[selectedIndex]];
  findElement("#listener").hidden = !listener;
  findElement("#waiting").hidden = Boolean(listener);
  if (!listener || !point) {
    const [title = "", detail = ""] = phase === "stopped" ? STOPPED : STARTING;
    findElement("#waiting-title").textContent = title;
    findElement("#waiting-detail").textContent = detail;
    return;
  }
  document.title = `${listener.name} · keylane`;
  showSummary(listener, getFindings(selectedIndex), point);
  showCharts(getListenerState(listener).history.points);
  showLanes(listener);
  getListenerState(listener).deadLetters.render(listener);
  showPartitions(listener);
}

/** @param {string} [problem] */
function showConnection(problem) {
  const isLive = problem === undefined;
  const [textContent, tone] = isLive ? ["Live", "good"] : ["Disconnected", "critical"];
  Object.assign(findElement("#connection"), { textContent, className: `badge ${tone}` });
  findElement("#outage").hidden = isLive;
  findElement("#listener").inert = !isLive;
  const since = lastResponseAt === undefined ? "" : ` The data shown is from ${formatAge(lastResponseAt)}.`;
  findElement("#outage-detail").textContent = `${problem}. Retrying every second.${since}`;
}

/** Ends the wait for the next update. */
let pollNow = () => {};
addEventListener("actionsent", () => pollNow());
addEventListener("hashchange", () => redraw());

for (;;) {
  const overview = await fetchOverview().catch(describeError);
  if (typeof overview === "string") {
    for (const { history } of listenerStates.values()) history.addGap();
    showConnection(overview);
  } else {
    lastResponseAt = Date.now();
    const points = overview.listeners.map((listener) =>
      getListenerState(listener).history.addSample(listener, overview.bounds_seconds),
    );
    redraw = () => showOverview(overview, points);
    showConnection();
    redraw();
  }
  await new Promise((resolve) => {
    pollNow = () => resolve(undefined);
    setTimeout(resolve, POLL_INTERVAL_MS);
  });
}
