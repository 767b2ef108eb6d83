// Tests the operator actions in headless Chromium, against what the handler receives and what the broker stores.

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import test from "node:test";
import { openPage, runCommand, startEndpoint, startKeylane, waitUntil } from "./support.js";

const KEY = `<img src=x onerror="document.title='run'"><b>17</b>`;
const ERROR = "<script>document.title='run'</script><i>no stock</i>";

/**
 * `keylane run` on a topic whose first record fails until `fixHandler` is called, with one more of its key behind it.
 *
 * @param {TestContext} context
 * @param {string} flags
 * @param {Record<string, string>} [env]
 */
async function startStuckApp(context, flags, env) {
  const broker = await startKeylane(context, "broker --listen 0", /(127\.0\.0\.1:\d+)\n/);
  const cluster = `--bootstrap-server ${broker.address}`;
  await runCommand("keylane", `topics --create --topic orders --partitions 1 ${cluster}`);
  const lines = [`${KEY}\tpoison`, `${KEY}\tbehind`, ...Array.from({ length: 48 }, (_, index) => `${index}\tfine`)];
  await runCommand("keylane", `produce --topic orders --property parse.key=true ${cluster}`, lines.join("\n"));
  let isFixed = false;
  const { url, handled } = await startEndpoint(context, (body) => (body === "poison" && !isFixed ? ERROR : undefined));
  const line = `run --topic orders --group shop --http ${url} --status 0 --backoff 1h ${flags} ${cluster}`;
  const app = await startKeylane(context, line, /metrics on (http:\S+\/)/, env);
  const fixHandler = () => {
    isFixed = true;
  };
  return { app, handled, fixHandler, cluster };
}

/**
 * @param {Page} page
 * @param {string} title
 * @param {string} value
 */
const waitForFigure = (page, title, value) =>
  page
    .locator(".figure", { has: page.getByText(title, { exact: true }) })
    .getByText(value, { exact: true })
    .waitFor();

/**
 * @param {Page} page
 * @param {string} section
 * @param {string} name
 */
const clickButton = (page, section, name) => page.locator(section).getByRole("button", { name }).click();

test("a failing key that contains HTML is shown as text, dead-lettered and replayed", async (context) => {
  const { app, handled, fixHandler, cluster } = await startStuckApp(context, "--dead-letter orders.dlq");
  const { page, errors } = await openPage(context, app.address);
  await page.locator("#lanes").getByText(KEY, { exact: true }).waitFor();
  await page.locator("#lanes").getByText(ERROR).waitFor();
  await page.locator("#findings").getByText(KEY).waitFor();
  await waitForFigure(page, "Lag", "50");
  await waitForFigure(page, "Unfinished", "2");

  await clickButton(page, "#lanes", "Dead-letter");
  await page.locator("dialog").getByText(KEY).waitFor();
  assert.equal(await page.locator(":is(main, dialog) :is(img, script, i, td b)").count(), 0);
  await clickButton(page, "dialog", "Dead-letter");
  await waitForFigure(page, "Lag", "0");
  await page.getByText("No lane is stuck").waitFor();
  assert.equal(handled.at(-1), "behind");
  assert.equal(await runCommand("keylane", `consume --topic orders.dlq --until-end ${cluster}`), "poison\n");
  assert.match(app.getOutput(), /an operator requested DeadLetter.*127\.0\.0\.1/);

  fixHandler();
  await page.locator("#dead-letters").getByText(ERROR).waitFor();
  await clickButton(page, "#dead-letters", "Replay 1");
  await clickButton(page, "dialog", "Replay");
  await page.getByRole("button", { name: "Replayed", disabled: true }).waitFor();
  await waitUntil("the replay is handled", () => handled.includes("poison"));
  assert.equal(handled.length, 50);

  assert.equal(await app.stop(), 0);
  await page.getByText("Disconnected", { exact: true }).waitFor();
  assert.equal(await page.title(), "orders · keylane");
  assert.deepEqual(errors, []);
});

test("with a token, retry, cancelled skip, skip, pause and resume work", async (context) => {
  const { app, handled } = await startStuckApp(context, "--max-attempts 9", { KEYLANE_STATUS_TOKEN: "sesame" });
  assert.equal((await fetch(app.address)).status, 401);
  const { page, errors } = await openPage(context, app.address, {
    httpCredentials: { username: "me", password: "sesame" },
  });
  await page.getByRole("button", { name: "Dead-letter", disabled: false }).waitFor();

  await clickButton(page, "#lanes", "Skip");
  await clickButton(page, "dialog", "Cancel");
  await clickButton(page, "#lanes", "Retry now");
  await page.locator("#lanes").getByRole("cell", { name: "2", exact: true }).waitFor();
  await page.locator("#lanes").getByText(/^in /).waitFor();
  assert.ok(!handled.includes("behind"));
  await clickButton(page, "#lanes", "Skip");
  await clickButton(page, "dialog", "Skip");
  await waitUntil("the lane continues", () => handled.includes("behind"));

  for (const section of [".title", "#partitions"]) {
    await clickButton(page, section, "Pause");
    await page.locator("#partitions").getByText("Paused").waitFor();
    await clickButton(page, section, "Resume");
    await page.getByText("Nothing is stuck").waitFor();
  }
  assert.deepEqual(errors, []);
});

test("promtool accepts the metrics, and the alerts and the manual name only metrics that exist", async (context) => {
  const { app, handled } = await startStuckApp(context, "--max-attempts 1");
  await waitUntil("the other keys are handled", () => handled.length === 48);
  const metrics = await (await fetch(`${app.address}metrics`)).text();
  await runCommand("promtool", "check metrics", metrics);

  const served = [...metrics.matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name);
  const listMetricNames = async (/** @type {string} */ path) =>
    (await readFile(new URL(`../../../../${path}`, import.meta.url), "utf8")).match(/\bkeylane_[a-z_]+/g) ?? [];
  for (const name of await listMetricNames("deploy/alerts.yml")) assert.ok(served.includes(name), name);
  assert.deepEqual(new Set(await listMetricNames("docs/operations.md")), new Set(served));
});

test("the demo keeps running with its dashboard until it is stopped", async (context) => {
  const demo = await startKeylane(context, "demo --dashboard", /dashboard: (\S+)\n/);
  const { page, errors } = await openPage(context, demo.address);
  await page.locator("#lanes").getByText("the payment service returned 502").first().waitFor();
  await page.locator("#dead-letters").getByText("UnknownProduct").waitFor();
  await page.getByRole("link", { name: "count-orders" }).click();
  await page.getByText("No dead letters").waitFor();
  assert.equal(await demo.stop(), 0);
  assert.deepEqual(errors, []);
});
